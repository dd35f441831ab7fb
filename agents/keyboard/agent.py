"""The keyboard: successor features of a few base policies, as pure functions of their state."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from agents.keyboard.gpi import gpe, gpi_actions
from agents.observations import mask_illegal
from agents.replay import Transition
from agents.settings import Config, InputError, setting
from agents.types import Network, Report, Tree


@dataclasses.dataclass(frozen=True, kw_only=True)
class KeyboardConfig(Config):
    """Learning successor features, or Q-values, by TD. The defaults are Barreto et al.'s (2020)."""

    topic: ClassVar[str] = "Learning successor features or Q-values (every study but phi)"

    discount: float = setting(0.9, "The discount factor.", at_least=0, at_most=1)
    learning_rate: float = setting(3e-4, "Adam's step size.", above=0)
    batch_size: int = setting(10, "Steps in each batch.", at_least=1, at_most=65_536)
    epsilon: float = setting(0.1, "Chance of a random action.", at_least=0, at_most=1)


class State(NamedTuple):
    params: Tree
    optimizer: Tree
    updates: Array


class Keyboard:
    """Base policy `i` is greedy for the task `policy_weights[i]`.

    Its successor features ψᵢ(s, a) are the discounted sums of the cumulants that it goes on to
    meet. With the reward as the one cumulant and `policy_weights=[[1]]`, this is Q-learning.

    >>> import numpy as np
    >>> from agents.keyboard import mlp_features
    >>> agent = Keyboard(KeyboardConfig(), mlp_features(2, 4, 2), policy_weights=np.eye(2))
    >>> key, seen = jax.random.key(0), np.ones((3, 5))
    >>> state = jax.jit(agent.init)(key, seen)
    >>> action = jax.jit(agent.act)(state.params, seen, w=(1, -1))
    >>> batch = Transition(seen, action, np.ones((3, 2)), np.full(3, 0.9), seen)
    >>> state, report = jax.jit(agent.update)(state, batch, policy=np.array([0, 1, 1]))
    >>> jax.jit(agent.features)(state.params, seen).shape
    (3, 2, 4, 2)
    """

    def __init__(
        self,
        config: KeyboardConfig,
        network: Network | tuple[Callable, Callable],
        policy_weights: Tree,
        optimizer: optax.GradientTransformation | None = None,
    ) -> None:
        """`network` maps observations to [batch, policies, actions, cumulants].

        `policy_weights` is [policies, cumulants]. The optimiser is Adam unless one is given.
        """
        self.config, self.policy_weights = config, jnp.asarray(policy_weights, jnp.float32)
        self.network = Network(*network)
        self._optimizer = optimizer or optax.adam(config.learning_rate)

    def init(self, key: Array, observation: Tree) -> State:
        """A new keyboard for observations like the batch `observation`."""
        params = self.network.init(key, observation)
        shape = jax.eval_shape(self.features, params, observation).shape
        if len(shape) != 4 or shape[1::2] != self.policy_weights.shape:
            raise InputError(
                f"The network gives [batch, policies, actions, cumulants] = {list(shape)}, which "
                f"does not fit policy weights of {list(self.policy_weights.shape)}."
            )
        return State(params, self._optimizer.init(params), jnp.zeros((), jnp.int32))

    def features(self, params: Tree, observation: Tree) -> Array:
        """ψ, [batch, policies, actions, cumulants]."""
        return self.network.apply(params, observation)

    def act(self, params: Tree, observation: Tree, w: Tree) -> Array:
        """The GPI actions for a batch of observations on the task `w`, [cumulants]."""
        return gpi_actions(self.features(params, observation), w, observation)

    def follow(self, params: Tree, observation: Tree, policy: Array) -> Array:
        """The greedy actions of the base policies `policy`, [batch]."""
        psi = self.features(params, observation)
        values = jax.vmap(lambda psi, i: gpe(psi, self.policy_weights[i])[i])(psi, policy)
        return mask_illegal(values, observation).argmax(axis=1)

    def update(
        self, state: State, batch: Transition, policy: Array, target_params: Tree = None
    ) -> tuple[State, Report]:
        """One gradient step on the summed ½ TD² of the base policies `policy`, [batch].

        `batch.reward` holds the cumulants, [batch, cumulants]. The target is those, plus the
        discounted ψ of the policy's own greedy action: by `target_params`, if there are any.
        """
        rows = jnp.arange(len(policy))
        a_t = self.follow(state.params, batch.next_observation, policy)
        bootstrap_params = state.params if target_params is None else target_params
        psi_t = self.features(bootstrap_params, batch.next_observation)[rows, policy, a_t]
        target = batch.reward + batch.discount[:, None] * psi_t

        def loss_of(params: Tree) -> tuple[Array, Report]:
            psi_tm1 = self.features(params, batch.observation)[rows, policy, batch.action]
            error = target - psi_tm1
            loss = (batch.weight * optax.l2_loss(error).sum(axis=1)).sum()
            q = (psi_tm1 * self.policy_weights[policy]).sum(axis=1).mean()
            return loss, Report({"loss": loss, "q": q}, jnp.abs(error).sum(axis=1))

        gradients, report = jax.grad(loss_of, has_aux=True)(state.params)
        change, optimizer = self._optimizer.update(gradients, state.optimizer, state.params)
        params = optax.apply_updates(state.params, change)
        if self.network.observe:
            params = self.network.observe(params, batch.observation)
        return State(params, optimizer, state.updates + 1), report
