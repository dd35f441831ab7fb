"""The latest rollout, served as shuffled minibatches with Q(λ) targets."""

import dataclasses
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from agents.replay import ring as rings
from agents.types import Decision, TimeStep, Tree


class Target(NamedTuple):
    """A batch of actions and the values that they should have. A `weight` of 0 leaves one out."""

    observation: Tree
    action: Tree
    value: Tree
    weight: Tree = 1.0


class RolloutState(NamedTuple):
    ring: rings.Ring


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
class Rollouts:
    """Call `add` with each time step, then `record` with the decision made on it.

    Rollout `i` can be sampled once `(i + 1) * length + 1` steps are recorded, since its last target
    needs the value after it, and until the next one can.

    Attributes:
        length: Steps of each environment in a rollout.
        epochs: Passes over a rollout.
        batch_size: Steps in a minibatch. It must divide a rollout.
        discount: γ.
        lambda_: λ.
        frame_stack: Frames along an observation's first axis; 1 if it is no stack.
    """

    length: int
    epochs: int
    batch_size: int
    discount: float
    lambda_: float
    frame_stack: int = 1

    def init(self, step: TimeStep) -> RolloutState:
        """An empty memory for time steps like `step`."""
        rows = 2 * self.length + self.frame_stack
        return RolloutState(rings.empty(step, rows, self.frame_stack, values=True))

    def add(self, state: RolloutState, step: TimeStep) -> RolloutState:
        return RolloutState(rings.add(state.ring, step, self.frame_stack))

    def record(self, state: RolloutState, decision: Decision) -> RolloutState:
        """Stores the actions taken at the newest time step, and the greedy values there."""
        return RolloutState(rings.record(state.ring, decision))

    def sample(self, state: RolloutState, key: jax.Array, update: Tree) -> Target:
        """The minibatch for the run's `update`-th update. Pass the same `key` throughout a run."""
        ring = state.ring
        assert ring.value is not None
        size = self.length * ring.envs
        epoch, minibatch = jnp.divmod(update, size // self.batch_size)
        rows = (epoch // self.epochs * self.length + jnp.arange(self.length + 1)) % ring.rows
        after = rows[1:]
        returns = q_lambda_returns(
            ring.reward[after],
            self.discount * ring.discount[after],
            ring.first[after],
            ring.value[rows],
            self.lambda_,
        )
        order = _shuffled(jax.random.fold_in(key, epoch), size)
        time, env = jnp.divmod(order.reshape(-1, self.batch_size)[minibatch], ring.envs)
        return Target(
            observation=rings.observations(ring, rows[time], env, self.frame_stack),
            action=ring.action[rows[time], env],
            value=returns[time, env],
            weight=1.0 - ring.first[after[time], env],
        )


def _shuffled(key: jax.Array, size: int) -> jax.Array:
    """0 to `size` - 1, sorted by random bits that are put above their own.

    A CPU sorts one array nine times as fast as `jax.random.permutation` sorts its pairs.
    """
    own = jnp.uint32((1 << (size - 1).bit_length()) - 1)
    tagged = jax.random.bits(key, (size,), jnp.uint32) & ~own | jnp.arange(size, dtype=jnp.uint32)
    return (jnp.sort(tagged) & own).astype(jnp.int32)
