"""A stand-in for experience that is kept outside the training's state."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from agents.replay.memory import Memory
from agents.types import TimeStep, Tree
from agents.update_schedule import UpdateSchedule


class Handover(NamedTuple):
    """What a driver puts in, and takes out.

    Attributes:
        batches: A stack of them, for the updates from number `first` on.
        errors: Of those updates, [updates, batch], if the real memory has priorities.
        decision: The agent's latest, with the `carry` that it was made with.
    """

    batches: Tree
    first: Array
    errors: Tree
    decision: Tree
    carry: Tree


@dataclasses.dataclass(frozen=True)
class Handed(Memory):
    """The driver hands it each batch: from a data set, or from a memory on another device.

    Attributes:
        batch_shapes: Those of one batch.
        count: The batches in a stack.
        indices: The shape of a batch's indices, if the real memory has priorities.
    """

    batch_shapes: Tree
    count: int = 1
    indices: Tree = None

    def update_schedule(self, num_envs: int) -> UpdateSchedule:
        return UpdateSchedule(steps=num_envs)

    def init(self, step: TimeStep, decision: Tree = None, carry: Tree = None) -> Handover:
        def stack(x: Tree) -> Array:
            return jnp.zeros((self.count, *x.shape), x.dtype)

        errors = None if self.indices is None else stack(self.indices).astype(jnp.float32)
        latest = jax.tree.map(jnp.zeros_like, (decision, carry))
        return Handover(jax.tree.map(stack, self.batch_shapes), jnp.int32(0), errors, *latest)

    def add(self, state: Handover, step: TimeStep) -> Handover:
        return state

    def record(self, state: Handover, decision: Tree, carry: Tree = None) -> Handover:
        return state._replace(decision=decision, carry=carry)

    def batch(self, state: Handover, key: Array, update: Tree, step: Tree) -> tuple[Tree, Tree]:
        index = None if self.indices is None else jnp.zeros_like(self.indices)
        return jax.tree.map(lambda x: x[update - state.first], state.batches), index

    def reprioritize(self, state: Handover, index: Array, errors: Array) -> Handover:
        return state._replace(errors=errors.reshape(state.errors.shape))
