"""The latest rollout, served in minibatches: of shuffled steps, or of whole trajectories."""

import abc
import dataclasses
from typing import ClassVar, NamedTuple, Self

import chex
import jax
import jax.numpy as jnp

from agents.observations import EnvSpec
from agents.replay import ring as rings
from agents.replay.memory import RingMemory
from agents.settings import InputError
from agents.types import TimeStep, Tree
from agents.update_schedule import UpdateSchedule


class Target(NamedTuple):
    """A batch of actions and the values that they should have. A `weight` of 0 leaves one out."""

    observation: Tree
    action: Tree
    value: Tree
    weight: Tree = 1.0


class Trajectory(NamedTuple):
    """Runs of consecutive steps, [batch, length + 1, ...]. The last is there to bootstrap from.

    Attributes:
        observation: What the agent saw.
        decision: What `act` returned for it.
        reward: That came with the observation, and so for the action before.
        discount: 0 where the return ends with that reward, otherwise 1. It has no γ in it.
        first: A reset step: no transition leads here, and a recurrent state starts afresh.
        previous_action: 0 where `first` is true.
        carry: What a recurrent agent was given at the first of the steps, [batch, ...].
        weight: Scales each one's loss, [batch].
    """

    observation: Tree
    decision: Tree
    reward: Tree
    discount: Tree
    first: Tree
    previous_action: Tree
    carry: Tree
    weight: Tree = 1.0


class RolloutState(NamedTuple):
    """`prepare` adds the rollout's `returns`, and its `minibatches` of all epochs in order."""

    ring: rings.Ring
    minibatches: jax.Array | None = None
    returns: jax.Array | None = None


def q_lambda_returns(
    r_t: jax.Array, discount_t: jax.Array, first_t: jax.Array, v: jax.Array, lambda_: float
) -> jax.Array:
    """Peng's Q(λ): G[t] = r[t+1] + γ[t+1] ((1 − λ) v[t+1] + λ G[t+1]), with G[T] = v[T].

    No return reaches across a reset step: the step before one ends its episode with G = v. That
    bootstraps at a time limit; at a true end the discount is 0 anyway.

    Args:
        r_t: Rewards of steps 1 to T, [T, ...].
        discount_t: Their discounts, γ included.
        first_t: Whether they are reset steps.
        v: The greedy action's value at steps 0 to T, [T + 1, ...].
        lambda_: 0 gives one-step targets, 1 the rollout's whole return.
    """
    chex.assert_equal_shape([r_t, discount_t, first_t, v[1:]])

    def back(g_t: jax.Array, step: Tree) -> tuple[jax.Array, jax.Array]:
        r, discount, first, v_tm1, v_t = step
        g_tm1 = jnp.where(first, v_tm1, r + discount * ((1 - lambda_) * v_t + lambda_ * g_t))
        return g_tm1, g_tm1

    return jax.lax.scan(back, v[-1], (r_t, discount_t, first_t, v[:-1], v[1:]), reverse=True)[1]


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Epochs(RingMemory):
    """Rollout `i` can be sampled once `(i + 1) * length + 1` steps are recorded, since its last
    target needs the step after it, and until the next one can.

    Attributes:
        length: Steps of each environment in a rollout.
        epochs: Passes over a rollout.
        overlap: Spread a rollout's updates over the steps of the next, so that no core waits.
    """

    size_setting: ClassVar[str] = "rollout_length"
    wait_setting: ClassVar[str] = "rollout_length"

    length: int
    epochs: int
    overlap: bool = False

    @abc.abstractmethod
    def _examples(self, num_envs: int) -> int:
        """In one rollout."""

    def for_env(self, env: EnvSpec, processes: int = 1) -> Self:
        if (examples := self._examples(env.num_envs)) % self.batch_size:
            raise InputError(
                f"The batch size, {self.batch_size}, must divide the {examples} examples of a "
                f"rollout of {self.length} steps with `num_envs={env.num_envs}`."
            )
        return super().for_env(env, processes)

    def update_schedule(self, num_envs: int) -> UpdateSchedule:
        steps = self.length * num_envs
        return UpdateSchedule(
            updates=self.epochs * self._examples(num_envs) // self.batch_size,
            steps=steps,
            start=steps if self.overlap else num_envs,
            together=not self.overlap,
        )

    def batch_key(self, run_key: jax.Array, update: Tree) -> jax.Array:
        """The minibatches of an epoch share one shuffle."""
        return run_key

    def prepare(self, state: RolloutState, run_key: jax.Array, update: Tree) -> RolloutState:
        size = self._examples(state.ring.envs)
        epochs = self._rollout(state.ring, update) * self.epochs + jnp.arange(self.epochs)
        orders = jax.vmap(lambda epoch: _shuffled(jax.random.fold_in(run_key, epoch), size))(epochs)
        return state._replace(minibatches=orders.reshape(-1, self.batch_size))

    def _rollout(self, ring: rings.Ring, update: Tree) -> Tree:
        return update // (self.epochs * self._examples(ring.envs) // self.batch_size)

    def _rows(self, ring: rings.Ring, update: Tree) -> jax.Array:
        """Of the rollout that `update` learns from, [length + 1]."""
        return (self._rollout(ring, update) * self.length + jnp.arange(self.length + 1)) % ring.rows

    def _minibatch(self, state: RolloutState, key: jax.Array, update: Tree) -> jax.Array:
        """Which of the rollout's examples to take, [batch]."""
        if state.minibatches is not None:
            return state.minibatches[update % len(state.minibatches)]
        size = self._examples(state.ring.envs)
        epoch, minibatch = jnp.divmod(update, size // self.batch_size)
        order = _shuffled(jax.random.fold_in(key, epoch), size)
        return order.reshape(-1, self.batch_size)[minibatch]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rollouts(_Epochs):
    """Shuffled steps with λ-returns. Each decision needs a `value`, which they bootstrap from.

    With a greedy Q-value those are Q(λ)'s targets. With a state's value they are TD(λ)'s, and the
    target minus that value is the generalised advantage estimate.

    Attributes:
        discount: γ.
        lambda_: λ.
        extras: Keep each whole decision. A batch is then a pair: targets, and their decisions.
    """

    discount: float
    lambda_: float
    extras: bool = False

    def _examples(self, num_envs: int) -> int:
        return self.length * num_envs

    def init(self, step: TimeStep, decision: Tree = None, carry: Tree = None) -> RolloutState:
        """An empty memory for time steps like `step`. With `extras`, it needs a `decision` too."""
        if decision is not None and getattr(decision, "value", None) is None:
            raise InputError("Rollouts computes returns from values. Have `act` return a `value`.")
        rows = 2 * self.length + self.frame_stack
        return RolloutState(rings.empty(step, rows, self.stack, decision, self.extras, values=True))

    def batch(
        self, state: RolloutState, key: jax.Array, update: Tree, step: Tree
    ) -> tuple[Tree, None]:
        return self.sample(state, key, update), None

    def sample(self, state: RolloutState, key: jax.Array, update: Tree) -> Tree:
        """The `Target`s of the run's `update`-th update. Pass the same `key` throughout a run."""
        ring = state.ring
        rows, examples = self._rows(ring, update), self._minibatch(state, key, update)
        returns = self._returns(ring, rows) if state.returns is None else state.returns
        time, env = jnp.divmod(examples, ring.envs)
        batch = Target(
            observation=rings.observations(ring, rows[time], env, self.stack),
            action=ring.action[rows[time], env],
            value=returns[time, env],
            weight=1.0 - ring.first[rows[time + 1], env],
        )
        return (batch, rings.take(ring, ring.decision, rows[time], env)) if self.extras else batch

    def prepare(self, state: RolloutState, run_key: jax.Array, update: Tree) -> RolloutState:
        returns = self._returns(state.ring, self._rows(state.ring, update))
        return super().prepare(state, run_key, update)._replace(returns=returns)

    def _returns(self, ring: rings.Ring, rows: jax.Array) -> jax.Array:
        assert ring.value is not None
        after = rows[1:]
        discount = self.discount * ring.discount[after]
        return q_lambda_returns(
            ring.reward[after], discount, ring.first[after], ring.value[rows], self.lambda_
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Trajectories(_Epochs):
    """Each environment's rollout whole and in order. `batch_size` counts environments."""

    def _examples(self, num_envs: int) -> int:
        return num_envs

    def init(self, step: TimeStep, decision: Tree = None, carry: Tree = None) -> RolloutState:
        rows = 2 * self.length + self.frame_stack + 1
        return RolloutState(rings.empty(step, rows, self.stack, decision, extras=True, carry=carry))

    def batch(
        self, state: RolloutState, key: jax.Array, update: Tree, step: Tree
    ) -> tuple[Trajectory, None]:
        ring = state.ring
        rows, env = self._rows(ring, update), self._minibatch(state, key, update)
        carry = rings.take(ring, ring.carry, rows[0], env)
        rows = jnp.broadcast_to(rows[None], (len(env), len(rows)))
        return trajectories(ring, rows, env, self.stack, carry, jnp.ones(len(env))), None


def trajectories(
    ring: rings.Ring, rows: jax.Array, env: jax.Array, stack: rings.Stack, carry: Tree, weight: Tree
) -> Trajectory:
    """What environments `env` [batch] did at consecutive `rows` [batch, time]."""
    seen = rings.observations(ring, rows.ravel(), env.repeat(rows.shape[1]), stack)
    fields = ring.decision, ring.reward, ring.discount, ring.first
    decision, reward, discount, first = rings.take(ring, fields, rows, env[:, None])
    previous = rings.take(ring, ring.action, rows - 1, env[:, None])
    previous = jnp.where(jnp.expand_dims(first, range(2, previous.ndim)), 0, previous)
    seen = jax.tree.map(lambda x: x.reshape(*rows.shape, *x.shape[1:]), seen)
    return Trajectory(seen, decision, reward, discount, first, previous, carry, weight)


def _shuffled(key: jax.Array, size: int) -> jax.Array:
    """0 to `size` - 1, sorted by random bits that are put above their own.

    A CPU sorts one array nine times as fast as `jax.random.permutation` sorts its pairs.
    """
    own = jnp.uint32((1 << (size - 1).bit_length()) - 1)
    tagged = jax.random.bits(key, (size,), jnp.uint32) & ~own | jnp.arange(size, dtype=jnp.uint32)
    return (jnp.sort(tagged) & own).astype(jnp.int32)
