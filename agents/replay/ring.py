"""A ring of time steps, [rows, envs], from which frame stacks are rebuilt.

Row `t` holds the newest frame of step `t`, the reward and discount that came with it, and the
action then taken. Rows are named by their count since the start, and wrap only when indexed.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from agents.settings import InputError
from agents.types import TimeStep, Tree


class Stack(NamedTuple):
    """An observation's first axis holds `frames` frames of `channels` entries, oldest first.

    A `binary` observation's floats are kept as booleans.
    """

    frames: int = 1
    channels: int = 1
    binary: bool = False


class Ring(NamedTuple):
    """`age` counts the frames before this one in its game, up to what a stack needs.

    `frame` is a dictionary if observations are. What a memory does not keep is None.
    """

    frame: Tree
    age: jax.Array
    reward: jax.Array
    discount: jax.Array
    first: jax.Array
    action: jax.Array
    value: jax.Array | None
    count: jax.Array  # type: ignore[assignment]  # It hides tuple.count.
    decision: Tree = None
    carry: Tree = None

    @property
    def rows(self) -> int:
        return self.first.shape[0]

    @property
    def envs(self) -> int:
        return self.first.shape[1]


def newest_frame(step: TimeStep, stack: Stack) -> TimeStep:
    """Drops the frames that earlier steps have shown."""
    if stack.frames == 1:
        return step
    return step._replace(observation=step.observation[:, -stack.channels :])


def empty(
    step: TimeStep,
    rows: int,
    stack: Stack,
    decision: Tree = None,
    extras: bool = False,
    values: bool = False,
    carry: Tree = None,
) -> Ring:
    """A ring for time steps like `step`. An environment's reward may be a vector.

    It keeps the action of decisions like `decision`, and with `extras` the whole of them.
    """

    def rows_of(tree: Tree) -> Tree:
        return jax.tree.map(lambda x: jnp.zeros((rows, *x.shape), jnp.result_type(x.dtype)), tree)

    shape = (rows, len(step.first))
    action = np.zeros(shape[1:], np.int32) if decision is None else decision.action
    kind = jnp.float32 if jnp.issubdtype(action.dtype, jnp.floating) else jnp.int32
    return Ring(
        frame=rows_of(_frame(step, stack)),
        age=jnp.zeros(shape, jnp.uint8),
        reward=jnp.zeros((rows, *jnp.shape(step.reward))),
        discount=jnp.zeros(shape),
        first=jnp.ones(shape, bool),
        action=jnp.zeros((rows, *action.shape), kind),
        value=jnp.zeros(shape) if values else None,
        count=jnp.zeros((), jnp.int32),
        decision=rows_of(decision) if extras else None,
        carry=rows_of(carry),
    )


def add(ring: Ring, step: TimeStep, stack: Stack) -> Ring:
    """Appends a row. Donate `ring` to `jit`, or the whole of it is copied."""
    row = ring.count % ring.rows
    age = jnp.where(step.new_game, 0, jnp.minimum(ring.age[row - 1] + 1, stack.frames - 1))
    return ring._replace(
        frame=put(ring.frame, row, _frame(step, stack)),
        age=put(ring.age, row, age),
        reward=put(ring.reward, row, step.reward),
        discount=put(ring.discount, row, step.discount),
        first=put(ring.first, row, step.first),
        count=ring.count + 1,
    )


def record(ring: Ring, decision: Tree, carry: Tree = None) -> Ring:
    """Notes what was decided at the newest row, and with which recurrent state."""
    row = (ring.count - 1) % ring.rows
    return ring._replace(
        action=put(ring.action, row, decision.action),
        value=put(ring.value, row, getattr(decision, "value", None)),
        decision=put(ring.decision, row, decision),
        carry=put(ring.carry, row, carry),
    )


def take(ring: Ring, tree: Tree, row: jax.Array, env: jax.Array) -> Tree:
    """From a field of `ring`."""
    return jax.tree.map(lambda x: x[row % ring.rows, env], tree)


def observations(ring: Ring, row: jax.Array, env: jax.Array, stack: Stack) -> Tree:
    """What environments `env` [batch] showed at `row` [batch]. A game's first frame repeats."""
    if stack.frames == 1:
        frames = take(ring, ring.frame, row, env)
        return frames.astype(jnp.float32) if stack.binary else frames
    age = ring.age[row % ring.rows, env]
    back = jnp.minimum(jnp.arange(stack.frames)[None, ::-1], age[:, None])
    frames = take(ring, ring.frame, row[:, None] - back, env[:, None])
    return frames.reshape(len(row), -1, *frames.shape[3:]) if stack.channels > 1 else frames


def observations_at(ring: Ring, back: int, stack: Stack) -> Tree:
    """What every environment showed so many rows from the end. The newest is 1."""
    return observations(ring, jnp.full(ring.envs, ring.count - back), jnp.arange(ring.envs), stack)


def _frame(step: TimeStep, stack: Stack) -> Tree:
    newest = newest_frame(step, stack).observation
    if stack.binary:
        return newest != 0
    return newest[:, 0] if stack.frames > 1 and stack.channels == 1 else newest


def put(tree: Tree, row: jax.Array, values: Tree) -> Tree:
    """Into a field of a ring, if it is kept."""

    def put_one(array: jax.Array, value: Tree) -> jax.Array:
        value = jnp.asarray(value)
        rounds = [jnp.issubdtype(x.dtype, jnp.floating) for x in (array, value)] == [False, True]
        if rounds or value.shape != array.shape[1:]:
            raise InputError(
                f"The memory was made for {array.dtype} {list(array.shape[1:])}, and cannot store "
                f"{value.dtype} {list(value.shape)}. Give its init a time step and a decision like "
                "those that it will store."
            )
        return jax.lax.dynamic_update_index_in_dim(array, value.astype(array.dtype), row, 0)

    return None if tree is None else jax.tree.map(put_one, tree, values)
