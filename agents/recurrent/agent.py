"""R2D2 (Kapturowski et al., 2019) and recurrent PQN (Gallici et al., 2024)."""

import abc
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from agents import observations
from agents.agent import RecurrentAgent
from agents.dqn.config import PQNConfig
from agents.dqn.learning import C, QLearning, State, move_target, update_step, with_target
from agents.dqn.losses import rescale, td_loss, unscale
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


class _RecurrentQAgent(QLearning[C], RecurrentAgent):
    def __init__(
        self,
        config: C,
        network: RecurrentNetwork,
        axis_name: str | None = None,
        *,
        optimizer: optax.GradientTransformation | None = None,
    ) -> None:
        """The arguments are as `DQN`'s, but for `network`."""
        super().__init__(config, axis_name, optimizer)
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
        return self._first_state(self._network.init(key, *inputs))

    def policy(self, params: Tree, observation: Tree, context: Context) -> tuple[Tree, Tree]:
        outputs, carry = self._network.apply(params, *_one_step(observation, context))
        q = observations.mask_illegal(self._value(outputs.squeeze(0)), observation)
        return {"q_values": q, "action": q.argmax(axis=1)}, carry

    def act(
        self, state: State, key: Array, observation: Tree, step: Tree, context: Context
    ) -> tuple[Decision, Tree]:
        """ε-greedy actions, `step` steps into the run, and the next carry."""
        greedy, carry = self.policy(state.params, observation, context)
        explores, random = self._explore(key, greedy["q_values"], observation, step)
        return Decision(jnp.where(explores, random, greedy["action"])), carry

    def update(
        self, state: State, key: Array, batch: Trajectory, step: Tree = 0
    ) -> tuple[State, Report]:
        """One gradient step. `step` matters only to a learning rate that anneals."""

        def loss_of(params: Tree) -> tuple[Array, Report]:
            each, report = self._loss(params, state, batch)
            loss = self.config.loss_scale * jnp.mean(batch.weight * each)
            metrics = self._shared({"loss": loss} | report.metrics)
            return metrics["loss"], Report(metrics, report.errors)

        gradients, report = jax.grad(loss_of, has_aux=True)(state.params)
        seen = jax.tree.map(lambda x: x[:, 0], batch.observation)
        return self._step(state, gradients, step, self._network.observe, seen), report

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


class R2D2(_RecurrentQAgent[R2D2Config]):
    """Learns n-step returns from replayed sequences, against a target network.

    Both networks begin at a sequence's stored state, and bring it up to date over the burn-in.
    No gradient flows into that. The loss is summed over the other steps.
    """

    _CONFIG = R2D2Config

    def memory(self) -> Sequences:
        return make_replay(self.config)

    def init(self, key: Array, observation: Tree) -> State:
        return with_target(super().init(key, observation))

    def update(
        self, state: State, key: Array, batch: Trajectory, step: Tree = None
    ) -> tuple[State, Report]:
        """One gradient step, which the target network follows as in `DQN.update`."""
        step = update_step(state, self.config, step)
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


class RecurrentPQN(_RecurrentQAgent[PQNConfig]):
    """Unrolls whole rollouts from their stored states, and takes Q(λ) targets from that pass.

    A batch is `batch_size / rollout_length` environments. The loss is averaged over their steps.
    """

    _CONFIG = PQNConfig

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
    anneals = config.prioritized and config.anneal_importance
    return Sequences(
        capacity=config.replay_capacity,
        batch_size=config.batch_size,
        length=config.sequence_length,
        period=config.sequence_period or -(-config.trained_steps // 2),
        priority_exponent=config.prioritized,
        importance_exponent=config.importance_exponent if config.prioritized else 1.0,
        anneal_steps=config.anneal_steps if anneals else 0,
        learning_starts=config.learning_starts,
        update_period=config.update_period,
    )


def _one_step(observation: Tree, context: Context) -> tuple[Tree, Context]:
    """With a time axis."""
    seen, *past = jax.tree.map(lambda x: jnp.asarray(x)[None], (observation, *context[1:]))
    return seen, Context(context.carry, *past)


def _pick(outputs: Array, action: Array) -> Array:
    """The gradient of a sum is cheaper than that of a look-up."""
    chosen = action[..., None] == jnp.arange(outputs.shape[2])[None, None]
    return jnp.where(chosen, outputs, 0).sum(axis=2)
