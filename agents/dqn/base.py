"""What DQN and PQN share: a network of Q-values, and a step down a loss."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from agents import observations, usage
from agents.agent import Agent
from agents.dqn import losses
from agents.dqn.config import LossConfig, NetworkConfig
from agents.dqn.heads import make_head
from agents.dqn.learning import C, QLearning, State
from agents.dqn.networks import BuiltInNetwork
from agents.networks.augmentation import augment
from agents.networks.modules import AnyNetwork, as_network
from agents.replay import origin
from agents.settings import InputError
from agents.types import Report, Tree


@dataclasses.dataclass(frozen=True)
class LossInputs:
    """What a loss is given. Gradients flow through `params` and what the network made of them.

    Attributes:
        params: The online network's.
        batch: The memory's `Transition`s, or for PQN its `Target`s.
        q_values: Of every action at `batch.observation`, legal or not, [batch, actions].
        q: Of the action that was taken, [batch].
        target: The value that `q` should have, [batch]. It is the mean of a distributional one.
        key: A random key.
        step: How far the run is.
    """

    params: Tree
    batch: Tree
    q_values: Array
    q: Array
    target: Array
    key: Array
    step: Tree
    _default_loss: Callable[[], Array] = dataclasses.field(repr=False)

    @property
    def default_loss(self) -> Array:
        """The built-in loss of each example, [batch]: squared, Huber, categorical or quantile."""
        return self._default_loss()


# Gives each example's loss [batch], alone or with a dictionary of scalars to log.
Loss = Callable[[LossInputs], Array | tuple[Array, dict[str, Array]]]


class QAgent(QLearning[C], Agent):
    # The settings that decide what a batch holds.
    _BATCH_SETTINGS: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        config: C,
        network: AnyNetwork,
        axis_name: str | None = None,
        *,
        optimizer: optax.GradientTransformation | None = None,
        loss: Loss | None = None,
    ) -> None:
        """A setting of the built-in network, optimiser or loss is refused if yours ignores it.

        Args:
            config: The settings.
            network: A Flax module or an (init, apply) pair, from observations to [batch, actions],
                or to [batch, actions, atoms]. With `implicit_quantile` it also takes `levels=`
                [batch, n], and gives [batch, actions, n].
            axis_name: Under `jax.pmap` or `jax.shard_map`, the axis that shares a batch.
            optimizer: Any of optax's, in place of the one that `config` describes.
            loss: From `LossInputs` to each example's loss, or to that and metrics. The agent
                applies the batch's weights. Priorities follow the built-in error.
        """
        super().__init__(config, axis_name, optimizer)
        self._network, self._is_module = as_network(network), isinstance(network, nn.Module)
        self._head = make_head(config)
        self._has_own_loss = loss is not None
        self._loss: Loss = loss or (lambda inputs: inputs.default_loss)

    def init(self, key: Array, observation: Tree) -> State:
        """A new agent for observations like the batch `observation`."""
        params = self._first_params(key, observation)
        if not isinstance(self._network, BuiltInNetwork):
            if observation is not None:
                self._try_network(params, observation, key)
            self._refuse_ignored(NetworkConfig, "network")
        return self._first_state(params)

    def q_values(self, params: Tree, observation: Tree, key: Array | None = None) -> Array:
        """Each action's value, [batch, actions], with −1e9 for an illegal one.

        Without `key`, noisy layers use their means, and IQN's levels are evenly spaced.
        """
        values = self._head.value(self._outputs(params, observation, key))
        return observations.mask_illegal(values, observation)

    def policy(self, params: Tree, observation: Tree) -> dict[str, Array]:
        q = self.q_values(params, observation)
        return {"q_values": q, "action": q.argmax(axis=1)}

    def _outputs(self, params: Tree, observation: Tree, key: Array | None, **inputs: Tree) -> Array:
        """By default the `inputs` are those for Q-values."""
        inputs = inputs or self._inputs(key, observation, "policy_quantiles")
        noise = (key,) if self._is_module or self.config.noisy else ()
        outputs = self._network.apply(params, observation, *noise, **inputs)
        atoms = inputs["levels"].shape[1] if inputs else self.config.atoms
        shape = getattr(outputs, "shape", None)
        examples = jax.tree.leaves(observation)[0].shape[0]
        fits = shape and len(shape) > 1 and shape[0] == examples and (shape[2:] or (1,)) == (atoms,)
        if not fits:
            wanted = f"[batch, actions, {atoms}]" if atoms > 1 else "[batch, actions]"
            found = f"a {type(outputs).__name__}" if shape is None else list(shape)
            raise InputError(
                f"The network must give {wanted}, and for a batch of {examples} it gives {found}."
            )
        return outputs[..., None] if outputs.ndim == 2 else outputs

    def _inputs(self, key: Array | None, observation: Tree, count: str) -> dict[str, Array]:
        """What a network takes besides observations: for IQN, the setting `count` of levels."""
        if not self.config.is_implicit:
            return {}
        shape = jax.tree.leaves(observation)[0].shape[0], getattr(self.config, count)
        if key is None:
            return {"levels": jnp.broadcast_to(losses.midpoints(shape[1]), shape)}
        return {"levels": jax.random.uniform(jax.random.fold_in(key, 2), shape)}

    def _augmented(self, key: Array, batch: Tree, *fields: str) -> Tree:
        """Each of `fields` has draws of its own."""
        config, spec = self.config, getattr(self._network, "observation", None)
        if not config.augment:
            return batch
        keys = jax.random.split(jax.random.fold_in(key, 3), len(fields))
        changed = {
            name: augment(key, getattr(batch, name), config.augment, config.augment_intensity, spec)
            for key, name in zip(keys, fields, strict=True)
        }
        return batch._replace(**changed)

    def _descend(
        self, state: State, key: Array, batch: Tree, atoms: Array, masses: Array, step: Tree
    ) -> tuple[State, Report]:
        """Moves the batch's actions towards targets of `masses` at `atoms`, [batch, m]."""
        self._check_origin(batch)
        head, config = self._head, self.config
        drawn = self._inputs(key, batch.observation, "implicit_quantile")

        def loss_of(params: Tree) -> tuple[Array, Report]:
            outputs = self._outputs(params, batch.observation, key, **drawn)
            taken = outputs[jnp.arange(len(outputs)), batch.action]
            compared = taken, atoms, masses, drawn.get("levels")
            inputs = LossInputs(
                params=params,
                batch=batch,
                q_values=head.value(outputs),
                q=head.value(taken),
                target=(atoms * masses).sum(axis=1),
                key=jax.random.fold_in(key, 1),
                step=step,
                _default_loss=lambda: config.loss_scale * jax.vmap(head.loss)(*compared),
            )
            each, metrics = _checked_loss(self._loss(inputs), len(outputs))
            own = {"loss": jnp.mean(batch.weight * each), "q": inputs.q.mean()}
            metrics = self._shared(own | jax.tree.map(jnp.mean, metrics))
            return metrics["loss"], Report(metrics, jax.vmap(head.error)(taken, atoms, masses))

        gradients, report = jax.grad(loss_of, has_aux=True)(state.params)
        if self._has_own_loss:
            self._refuse_ignored(LossConfig, "loss")
        return self._step(state, gradients, step, self._network.observe, batch.observation), report

    def _first_params(self, key: Array, observation: Tree) -> Tree:
        inputs = self._inputs(None, observation, "policy_quantiles")
        try:
            return self._network.init(key, observation, **inputs)
        except TypeError as error:
            if not inputs or "unexpected keyword argument 'levels'" not in str(error):
                raise
            raise InputError(
                "With implicit_quantile, the network must take levels [batch, n] after the "
                "observation, and give [batch, actions, n]. Add it, or --noimplicit_quantile."
            ) from error

    def _try_network(self, params: Tree, observation: Tree, key: Array) -> None:
        try:
            jax.eval_shape(self._outputs, params, observation, key)
        except TypeError as error:
            if self._is_module or not self.config.noisy:
                raise
            inputs = self._inputs(None, observation, "policy_quantiles")
            jax.eval_shape(self._network.apply, params, observation, **inputs)
            raise InputError(
                "With noisy, the network's apply must take a key after the observation. Add one, "
                "or turn it off with --nonoisy."
            ) from error

    def _check_origin(self, batch: Tree) -> None:
        """These settings act through the memory, so a batch from another would override them."""
        config, made_with, remedy = self.config, origin.made_with(batch), "Use agent.memory()."
        for name in sorted({*self._BATCH_SETTINGS} & {*usage.chosen(config)}):
            if made_with.get(name, value := vars(config)[name]) != value:
                raise InputError(
                    f"The config has {name}={value}, and this batch is from a memory with "
                    f"{made_with[name]}. {remedy}"
                )
            if name not in made_with and name in {*usage.unread(config)} & {*usage.changed(config)}:
                message = f"{name}={value} does not change a batch that was made by hand. {remedy}"
                warnings.warn(message, stacklevel=4)


def _checked_loss(result: Tree, examples: int) -> tuple[Array, dict[str, Array]]:
    each, metrics = result if isinstance(result, tuple) else (result, {})
    if jnp.shape(each) != (examples,):
        raise InputError(
            f"The loss must give one value for each example, [{examples}], and it gives "
            f"{list(jnp.shape(each))}. Do not take the mean: the agent weights the examples first."
        )
    if taken := sorted({"loss", "q"} & metrics.keys()):
        raise InputError(f"The agent logs {taken[0]!r} itself. Give your metric another name.")
    return each, metrics
