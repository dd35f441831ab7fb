"""R2D2 (Kapturowski et al., 2019) and recurrent PQN (Gallici et al., 2024)."""

import abc
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from agents import observations
from agents.agent import RecurrentAgent
from agents.dqn import exploration
from agents.dqn.agent import State, move_target, step_of_update, with_online_params, with_target
from agents.dqn.config import PQNConfig
from agents.dqn.losses import rescale, td_loss, unscale
from agents.dqn.optimizer import Optimizer
from agents.networks.modules import weights_of, with_weights
from agents.recurrent import losses
from agents.recurrent.config import R2D2Config
from agents.recurrent.networks import RecurrentNetwork
from agents.replay import Sequences, Trajectories, Trajectory
from agents.replay.rollouts import q_lambda_returns
from agents.settings import InputError
from agents.types import Context, Decision, Report, Tree


class _Steps(NamedTuple):
    """A `Trajectory`'s steps with time first, [time, batch, ...]."""

    observation: Tree
    first: Array
    previous_action: Array
    reward: Array
    discount: Array

    @classmethod
    def of(cls, batch: Trajectory) -> "_Steps":
        steps = cls(*(getattr(batch, name) for name in cls._fields))
        return jax.tree.map(lambda x: jnp.swapaxes(x, 0, 1), steps)

    def part(self, time: slice) -> "_Steps":
        return jax.tree.map(lambda x: x[time], self)


class _RecurrentQAgent(RecurrentAgent):
    config_class: ClassVar[type]

    def __init__(
        self,
        config: Any,
        network: RecurrentNetwork,
        axis_name: str | None = None,
        *,
        optimizer: optax.GradientTransformation | None = None,
    ) -> None:
        """The arguments are as `DQN`'s, but for `network`."""
        self.config = config.checked_as(self.config_class, type(self).__name__)
        self._optimizer = Optimizer(config, optimizer, axis_name)
        if not isinstance(network, RecurrentNetwork):
            raise InputError(
                f"{type(self).__name__} needs a RecurrentNetwork, such as "
                "agents.recurrent.make_network(config, env) gives."
            )
        self._network = network

    @abc.abstractmethod
    def _loss(self, params: Tree, state: State, batch: Trajectory) -> tuple[Array, Report]:
        """The loss of each trajectory, [batch]."""

    def initial_carry(self, batch_size: int) -> Tree:
        return self._network.initial_carry(batch_size)

    def init(self, key: Array, observation: Tree) -> State:
        size = len(jax.tree.leaves(observation)[0])
        past = jnp.ones(size, bool), jnp.zeros(size, jnp.int32), jnp.zeros(size)
        inputs = _one_step(observation, Context(self.initial_carry(size), *past))
        params = self._network.init(key, *inputs)
        return State(params, None, self._optimizer.init(params), jnp.int32(0))

    def with_params(self, state: Tree, params: Tree) -> Tree:
        return with_online_params(state, params, self._optimizer)

    def metrics(self, state: State, step: Tree) -> dict[str, Tree]:
        epsilon = exploration.epsilon(self.config, step)
        return {"epsilon": epsilon} | self._optimizer.metrics(step, state.updates)

    def policy(self, params: Tree, observation: Tree, context: Context) -> tuple[Tree, Tree]:
        outputs, carry = self._network.apply(params, *_one_step(observation, context))
        q = observations.mask_illegal(self._value(outputs.squeeze(0)), observation)
        return {"q_values": q, "action": q.argmax(axis=1)}, carry

    def act(
        self, state: State, key: Array, observation: Tree, step: Tree, context: Context
    ) -> tuple[Decision, Tree]:
        """ε-greedy actions, `step` steps into the run, and the next carry."""
        greedy, carry = self.policy(state.params, observation, context)
        q = greedy["q_values"]
        epsilon = exploration.epsilon(self.config, step)
        action = exploration.epsilon_greedy(self.config, key, q, observation, epsilon)
        return Decision(action), carry

    def update(
        self, state: State, key: Array, batch: Trajectory, step: Tree = 0
    ) -> tuple[State, Report]:
        """One gradient step. `step` matters only to a learning rate that anneals."""

        def loss_of(weights: Tree) -> tuple[Array, Report]:
            each, report = self._loss(with_weights(state.params, weights), state, batch)
            loss = self.config.loss_scale * jnp.mean(batch.weight * each)
            metrics = self._optimizer.mean({"loss": loss} | report.metrics)
            return metrics["loss"], Report(metrics, report.errors)

        gradients, report = jax.grad(loss_of, has_aux=True)(weights_of(state.params))
        seen = jax.tree.map(lambda x: x[:, 0], batch.observation)
        observe = self._network.observe
        return self._optimizer.step(state, gradients, step, state.params, observe, seen), report

    def _unroll(self, params: Tree, steps: _Steps, carry: Tree) -> tuple[Array, Tree]:
        context = Context(carry, steps.first, steps.previous_action, steps.reward)
        return self._network.apply(params, steps.observation, context)

    def _value(self, outputs: Array) -> Array:
        """In the units of the rewards."""
        return unscale(outputs) if self.config.rescale_values else outputs

    def _best(self, choosing: Array, valuing: Array, steps: _Steps) -> Array:
        """What `valuing` makes of the legal action that `choosing` prefers, [time, batch]."""
        action = jax.vmap(observations.mask_illegal)(choosing, steps.observation).argmax(axis=2)
        return self._value(_pick(valuing, action))

    def _transitions(self, steps: _Steps) -> tuple[Array, Array, Array]:
        """The rewards, discounts and resets that follow each step but the last."""
        return steps.reward[1:], self.config.discount * steps.discount[1:], steps.first[1:]

    def _compare(
        self, outputs: Array, returns: Array, batch: Trajectory
    ) -> tuple[Array, Array, dict[str, Array]]:
        """The errors of the batch's last steps, which of those count, and metrics.

        The action before a reset step was ignored, so its error is 0.
        """
        time = len(returns)
        taken = _pick(outputs[:-1], batch.decision.action.T[-time - 1 : -1])
        target, valid = jax.lax.stop_gradient(returns), ~batch.first.T[-time:]
        errors = (rescale(target) if self.config.rescale_values else target) - taken
        return jnp.where(valid, errors, 0), valid, {"q": self._value(taken).mean()}


class R2D2(_RecurrentQAgent):
    """Learns n-step returns from replayed sequences, against a target network.

    Both networks begin at a sequence's stored state, and bring it up to date over the burn-in.
    No gradient flows into that. The loss is summed over the other steps.
    """

    config_class = R2D2Config

    def memory(self) -> Sequences:
        return make_replay(self.config)

    def init(self, key: Array, observation: Tree) -> State:
        return with_target(super().init(key, observation))

    def update(
        self, state: State, key: Array, batch: Trajectory, step: Tree = None
    ) -> tuple[State, Report]:
        """One gradient step, which the target network follows as in `DQN.update`."""
        step = step_of_update(state, self.config, step)
        state, report = super().update(state, key, batch, step)
        return move_target(state, self.config, step), report

    def _loss(self, params: Tree, state: State, batch: Trajectory) -> tuple[Array, Report]:
        config, whole, carry = self.config, _Steps.of(batch), batch.carry
        if burn_in := config.burn_in if config.recurrent else 0:
            carry = self._unroll(state.params, whole.part(slice(burn_in)), carry)[1]
        steps = whole.part(slice(burn_in, None))
        outputs = self._unroll(params, steps, carry)[0]
        target = self._unroll(state.target_params, whole, batch.carry)[0][burn_in:]
        v = self._best(outputs if config.double else target, target, steps)
        returns = losses.n_step_returns(*self._transitions(steps), v, config.n_step)
        errors, valid, metrics = self._compare(outputs, returns, batch)
        priority = None
        if config.prioritized:
            priority = losses.sequence_error(errors, valid, config.max_error_weight)
        return td_loss(errors, config.huber).sum(axis=0), Report(metrics, priority)


class RecurrentPQN(_RecurrentQAgent):
    """Unrolls whole rollouts from their stored states, and takes Q(λ) targets from that pass.

    A batch is `batch_size / rollout_length` environments. The loss is averaged over their steps.
    """

    config_class = PQNConfig

    def memory(self) -> Trajectories:
        config = self.config
        if not config.recurrent:
            raise InputError("RecurrentPQN needs recurrent=True in its config. Set it, or use PQN.")
        return Trajectories(
            length=config.rollout_length,
            epochs=config.epochs,
            batch_size=config.batch_size // config.rollout_length,
            overlap=config.overlap,
        )

    def _loss(self, params: Tree, state: State, batch: Trajectory) -> tuple[Array, Report]:
        steps = _Steps.of(batch)
        outputs = self._unroll(params, steps, batch.carry)[0]
        fixed = jax.lax.stop_gradient(outputs)
        v = self._best(fixed, fixed, steps)
        returns = q_lambda_returns(*self._transitions(steps), v, self.config.td_lambda)
        errors, _, metrics = self._compare(outputs, returns, batch)
        return td_loss(errors, self.config.huber).mean(axis=0), Report(metrics)


def make_replay(config: R2D2Config) -> Sequences:
    """The replay that `config` describes."""
    period = config.sequence_period or -(-config.trained_steps // 2)
    return Sequences(**config.replay_arguments(), length=config.sequence_length, period=period)


def _one_step(observation: Tree, context: Context) -> tuple[Tree, Context]:
    """With a time axis."""
    seen, *past = jax.tree.map(lambda x: jnp.asarray(x)[None], (observation, *context[1:]))
    return seen, Context(context.carry, *past)


def _pick(outputs: Array, action: Array) -> Array:
    """The gradient of a sum is cheaper than that of a look-up."""
    chosen = action[..., None] == jnp.arange(outputs.shape[2])[None, None]
    return jnp.where(chosen, outputs, 0).sum(axis=2)
