"""What the training loop asks of a memory."""

import abc
import dataclasses
from typing import ClassVar, Self

import jax
from jax import Array

from agents.observations import EnvSpec
from agents.replay import ring as rings
from agents.settings import InputError
from agents.types import TimeStep, Tree
from agents.update_schedule import UpdateSchedule


class Memory(abc.ABC):
    """Pure functions of a state that holds experience.

    At each step, training calls `add` with the time step, `record` with the agent's decision on it,
    and then `batch` for each update that has become due.
    """

    # For messages: the usual names of the settings of its size and its wait before an update.
    size_setting: ClassVar[str] = ""
    wait_setting: ClassVar[str] = ""

    def for_env(self, env: EnvSpec, processes: int = 1) -> Self:
        """This memory as one of `processes` keeps it. Each has an equal share of the environments.

        It is the place to refuse settings that do not fit `env`.
        """
        if processes > 1:
            raise InputError(f"{type(self).__name__} cannot be shared by processes. Run just one.")
        return self

    @abc.abstractmethod
    def init(self, step: TimeStep, decision: Tree = None, carry: Tree = None) -> Tree:
        """An empty memory for time steps, decisions and recurrent states like these."""

    @abc.abstractmethod
    def add(self, state: Tree, step: TimeStep) -> Tree:
        """Stores a time step."""

    @abc.abstractmethod
    def record(self, state: Tree, decision: Tree, carry: Tree = None) -> Tree:
        """Stores what the agent decided at the newest time step, and its carry before that."""

    def update_schedule(self, num_envs: int) -> UpdateSchedule:
        """When it suggests updating, in a run of so many environments. By default at every step."""
        return UpdateSchedule()

    def updates_due(self, rows: int, num_envs: int) -> int:
        """The total of updates once each environment has `rows` steps.

        Override it, in plain Python, for what no `UpdateSchedule` describes.
        """
        return self.update_schedule(num_envs).due(rows * num_envs)

    def observation(self, state: Tree, step: TimeStep) -> Tree:
        """That of `step`, which has just been added, and may have held only its newest frame."""
        return step.observation

    @abc.abstractmethod
    def batch(self, state: Tree, key: Array, update: Tree, step: Tree) -> tuple[Tree, Tree]:
        """The batch for the run's `update`-th update, and indices for `reprioritize` or None.

        Every array of the batch has the batch axis first.
        """

    def prepare(self, state: Tree, run_key: Array, update: Tree) -> Tree:
        """`state`, with any work done once that all the batches of one step share.

        The loop may pass the result to `batch` in place of `state`, for `update` and the others
        that are due with it.
        """
        return state

    def batch_key(self, run_key: Array, update: Tree) -> Array:
        """The key that the loop gives `batch`. By default each update has a new one."""
        return jax.random.fold_in(run_key, update)

    def reprioritize(self, state: Tree, index: Array, errors: Array) -> Tree:
        """Takes the `Report.errors` of the examples that `batch` gave indices for."""
        return state


@dataclasses.dataclass(frozen=True, kw_only=True)
class RingMemory(Memory):
    """A memory whose state has a `ring`. It holds each frame once, and so do its checkpoints.

    Attributes:
        batch_size: Examples in a batch.
        frame_stack: Frames along an observation's first axis; 1 if it is no stack.
        frame_channels: Entries of that axis for each frame: 3 for colour.
        binary: Observations are floats that are all 0 or 1, and are no stack.
    """

    batch_size: int
    frame_stack: int = 1
    frame_channels: int = 1
    binary: bool = False

    @property
    def stack(self) -> rings.Stack:
        return rings.Stack(self.frame_stack, self.frame_channels, self.binary)

    def for_env(self, env: EnvSpec, processes: int = 1) -> Self:
        if self.batch_size % processes:
            raise InputError(f"A batch of {self.batch_size} cannot be split {processes} ways.")
        channels = env.observation.shape[0] // env.frame_stack if env.frame_stack > 1 else 1
        return dataclasses.replace(
            self,
            batch_size=self.batch_size // processes,
            frame_stack=env.frame_stack,
            frame_channels=channels,
            binary=env.binary,
        )

    def add(self, state: Tree, step: TimeStep) -> Tree:
        """Stores a time step. Donate `state` to `jit`, or the whole of it is copied."""
        return state._replace(ring=rings.add(state.ring, step, self.stack))

    def record(self, state: Tree, decision: Tree, carry: Tree = None) -> Tree:
        """Stores what was decided at the newest time step."""
        return state._replace(ring=rings.record(state.ring, decision, carry))

    def observation(self, state: Tree, step: TimeStep) -> Tree:
        is_stack = self.frame_stack > 1
        return rings.observations_at(state.ring, 1, self.stack) if is_stack else step.observation

    def previous(self, state: Tree) -> tuple[Tree, Array]:
        """The observation and the action that led to the newest time step."""
        ring = state.ring
        return rings.observations_at(ring, 2, self.stack), ring.action[(ring.count - 2) % ring.rows]

    def with_reward(self, state: Tree, reward: Array) -> Tree:
        """`state` with another reward for the newest time step."""
        ring = state.ring
        rewards = rings.put(ring.reward, (ring.count - 1) % ring.rows, reward)
        return state._replace(ring=ring._replace(reward=rewards))
