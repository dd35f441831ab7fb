"""A ring of time steps, [rows, envs], from which frame stacks are rebuilt.

Row `t` holds the newest frame of step `t`, the reward and discount that came with it, and the
action then taken. Rows are named by their count since the start, and wrap only when indexed.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from agents.types import Decision, TimeStep, Tree


class Ring(NamedTuple):
    """`age` counts the frames before this one in its game, up to what a stack needs."""

    frame: jax.Array
    age: jax.Array
    reward: jax.Array
    discount: jax.Array
    first: jax.Array
    action: jax.Array
    value: jax.Array | None
    count: jax.Array  # type: ignore[assignment]  # It hides tuple.count.

    @property
    def rows(self) -> int:
        return self.first.shape[0]

    @property
    def envs(self) -> int:
        return self.first.shape[1]


def newest_frame(step: TimeStep, stack: int) -> TimeStep:
    """Drops the frames that earlier steps have shown. With a `stack` of 1 there are none."""
    return step._replace(observation=step.observation[:, -1:]) if stack > 1 else step


def empty(step: TimeStep, rows: int, stack: int, values: bool = False) -> Ring:
    """A ring for time steps like `step`. An environment's reward may be a vector."""
    frame = _frame(step, stack)
    shape = (rows, len(frame))
    return Ring(
        frame=jnp.zeros((rows, *frame.shape), frame.dtype),
        age=jnp.zeros(shape, jnp.uint8),
        reward=jnp.zeros((rows, *jnp.shape(step.reward))),
        discount=jnp.zeros(shape),
        first=jnp.ones(shape, bool),
        action=jnp.zeros(shape, jnp.int32),
        value=jnp.zeros(shape) if values else None,
        count=jnp.zeros((), jnp.int32),
    )


def add(ring: Ring, step: TimeStep, stack: int) -> Ring:
    """Appends a row. Donate `ring` to `jit`, or the whole of it is copied."""
    row = ring.count % ring.rows
    age = jnp.where(step.new_game, 0, jnp.minimum(ring.age[row - 1] + 1, stack - 1))
    return ring._replace(
        frame=_put(ring.frame, row, _frame(step, stack)),
        age=_put(ring.age, row, age),
        reward=_put(ring.reward, row, step.reward),
        discount=_put(ring.discount, row, step.discount),
        first=_put(ring.first, row, step.first),
        count=ring.count + 1,
    )


def record(ring: Ring, decision: Decision) -> Ring:
    """Notes what was decided at the newest row."""
    row = (ring.count - 1) % ring.rows
    value = None if ring.value is None else _put(ring.value, row, decision.value)
    return ring._replace(action=_put(ring.action, row, decision.action), value=value)


def observations(ring: Ring, row: jax.Array, env: jax.Array, stack: int) -> jax.Array:
    """What environments `env` [batch] showed at `row` [batch]. A game's first frame repeats."""
    if stack == 1:
        return ring.frame[row % ring.rows, env]
    back = jnp.minimum(jnp.arange(stack)[None, ::-1], ring.age[row % ring.rows, env][:, None])
    return ring.frame[(row[:, None] - back) % ring.rows, env[:, None]]


def newest_observations(ring: Ring, stack: int) -> jax.Array:
    """What every environment shows now."""
    return observations(ring, jnp.full(ring.envs, ring.count - 1), jnp.arange(ring.envs), stack)


def _frame(step: TimeStep, stack: int) -> jax.Array:
    return step.observation[:, -1] if stack > 1 else step.observation


def _put(array: jax.Array, row: jax.Array, value: Tree) -> jax.Array:
    return jax.lax.dynamic_update_index_in_dim(array, jnp.asarray(value, array.dtype), row, 0)
