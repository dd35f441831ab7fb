"""A replay of sequences, each with its first recurrent state (Kapturowski et al., 2019).

Sequence `i` of an environment begins at row `i * period` of the ring, and runs on through the ends
of episodes. So nothing is padded, and a frame is stored once, however many sequences hold it.
"""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp

from agents.observations import EnvSpec
from agents.replay import ring as rings
from agents.replay import sum_tree
from agents.replay.replay import BaseReplay, ReplayState
from agents.replay.rollouts import Trajectory, trajectories
from agents.settings import InputError
from agents.types import TimeStep, Tree
from agents.update_schedule import UpdateSchedule


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sequences(BaseReplay):
    """Its batches are `Trajectory`s, and `batch_size` counts those.

    Carries and priorities have a slot for each sequence that the ring holds. One more slot takes
    the writes of the steps between, so that every step does the same work, in place.

    It has the attributes of `BaseReplay`, and these.

    Attributes:
        length: Steps in a sequence. One more comes with it, to bootstrap from.
        period: Steps from the start of one sequence to that of the next.
    """

    length: int
    period: int

    def for_env(self, env: EnvSpec, processes: int = 1) -> Self:
        self.check_holds(env.num_envs)
        return super().for_env(env, processes)

    def check_holds(self, num_envs: int) -> None:
        """Refuses a capacity that leaves an environment no whole sequence."""
        if self.capacity < (needed := self.length * num_envs):
            raise InputError(
                f"`sequence_length={self.length}` is longer than the replay: `replay_capacity`="
                f"{self.capacity} is {self.capacity // num_envs} steps for each of `num_envs`="
                f"{num_envs}. Raise it to {needed} or more, or shorten the sequence."
            )

    def init(self, step: TimeStep, decision: Tree = None, carry: Tree = None) -> ReplayState:
        """An empty replay for time steps, decisions and recurrent states like these."""
        envs = len(step.first)
        # The newest whole sequence must last until the next one is whole.
        held = max(-(-self.capacity // envs), self.length + self.period)
        slots = -(-(held + self._lead) // self.period)
        ring = rings.empty(step, slots * self.period, self.stack, decision, extras=True)
        carries = jax.tree.map(lambda x: jnp.zeros((slots + 1, *x.shape), x.dtype), carry)
        priorities = sum_tree.empty((slots + 1) * envs)
        return ReplayState(ring._replace(carry=carries), priorities, jnp.ones(()))

    def update_schedule(self, num_envs: int) -> UpdateSchedule:
        rows = max(-(-self.learning_starts // num_envs), self.length)
        return UpdateSchedule(start=rows * num_envs, steps=self.update_period)

    def add(self, state: ReplayState, step: TimeStep) -> ReplayState:
        ring = rings.add(state.ring, step, self.stack)
        newest = ring.count - 1
        completed = self._slot(ring, newest - self.length)
        expired = self._slot(ring, newest - ring.rows + self._lead)
        index = jnp.stack([completed, expired])[:, None] * ring.envs + jnp.arange(ring.envs)[None]
        new = jnp.where(completed < ring.rows // self.period, state.max_priority, 0)
        priority = jnp.concatenate([jnp.full(ring.envs, new), jnp.zeros(ring.envs)])
        priorities = sum_tree.put(state.priorities, index.ravel(), priority)
        return ReplayState(ring, priorities, state.max_priority)

    def record(self, state: ReplayState, decision: Tree, carry: Tree = None) -> ReplayState:
        """Stores what was decided at the newest time step, and `carry` if a sequence begins."""
        slot = self._slot(state.ring, state.ring.count - 1)
        carries = rings.put(state.ring.carry, slot, carry)
        ring = rings.record(state.ring._replace(carry=None), decision)
        return state._replace(ring=ring._replace(carry=carries))

    def sample(
        self, state: ReplayState, key: jax.Array, importance_exponent: Tree = 1.0
    ) -> tuple[Trajectory, jax.Array]:
        """Weights are priority^-β, scaled so that the largest in the batch is 1."""
        index, weight = self._draw(state, key, importance_exponent)
        slot, env = jnp.divmod(index, state.ring.envs)
        rows = slot[:, None] * self.period + jnp.arange(self.length + 1)[None]
        carry = jax.tree.map(lambda x: x[slot, env], state.ring.carry)
        return trajectories(state.ring, rows, env, self.stack, carry, weight), index

    @property
    def _lead(self) -> int:
        """Rows that a sequence needs before its first: for a stack's frames, and an action."""
        return max(self.frame_stack - 1, 1)

    def _slot(self, ring: rings.Ring, row: jax.Array) -> jax.Array:
        """Of the sequence that begins at `row`, or the spare one if none does."""
        begins = (row >= 0) & (row % self.period == 0)
        return jnp.where(begins, row % ring.rows, ring.rows) // self.period
