"""The driver for a data set: it fills the agent's replay, or streams through it, and learns."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from agents.offline_training import OfflineTraining
from agents.settings import MAX_COUNT, InputError
from agents.training import TrainingState
from agents.types import Tree
from experiments.hardware import devices
from experiments.settings.display import Wait
from experiments.storage import arrays, members
from experiments.training.agent_settings import AgentSettings, MakeAgent
from experiments.training.offline_settings import OfflineSettings
from experiments.training.seeds_driver import SeedsDriver
from experiments.training.stopwatch import Stopwatch

# About how long a compiled call should take, so that Ctrl-C is heard.
_SECONDS = 1.0
# A stream brings new steps once in so many updates: one for every few examples, as in DQN.
_PERIOD, _USES = 32, 4
_MOST_ROWS, _MOST_BYTES = 8192, 16e6


class DatasetDriver(SeedsDriver):
    """What the replay holds follows from the count of updates, so a checkpoint need not have it."""

    training: OfflineTraining

    def __init__(
        self, settings: OfflineSettings, make_agent: MakeAgent, stopwatch: Stopwatch
    ) -> None:
        super().__init__(settings, make_agent, stopwatch)
        self._data, ring = settings.steps(), self.training.shapes.memory.ring
        self._is_streamed = settings.capacity() < self._data.rows.sum()
        fitting = max(1, int(_MOST_BYTES * ring.rows / devices.size(ring)))
        examples = _PERIOD * jax.tree.leaves(self.training.shapes.batch)[0].shape[0] // _USES
        # The rows that are stored in one call, and that the replay begins with.
        self._size = min(examples if self._is_streamed else _MOST_ROWS, fitting, ring.rows)
        self._held = ring.rows
        self._calls = -(-min(examples, ring.rows // 2) // self._size) * self._is_streamed
        if self._position(settings.run.total_updates) > MAX_COUNT:
            raise InputError("The run would stream more steps than it can count. Shorten it.")
        self._store = self._seeds.lift(self._stored, shared=4, donate=True)
        self._advance = self._seeds.lift(self._advanced, shared=2, donate=True)
        self._stride = 1

    def allocate(self) -> None:
        shapes = self._init.compile(self._values)
        self._advance.compile(shapes, self._values, np.int32(0), np.int32(0))
        self._states = self._init(self._values)

    def start(self) -> None:
        """Fills the replay as it was at this step."""
        survey, stop = self._data.survey, self._position(self.step)
        logging.getLogger(__name__).info(
            f"The data are {survey.lengths.sum():,} steps in {len(survey.lengths):,} episodes, "
            f"whose mean return, as the agent gets it, is {survey.returns.mean():.4g}."
            + (" They are streamed." if self._is_streamed else "")
        )
        total = self._settings.schedule().total_steps
        if (share := self._position(total) / self._data.rows.sum()) < 1:
            unread = self._data.rows.sum() - self._held
            needed = -(-unread // max(1, self._calls * self._size)) * _PERIOD
            logging.getLogger(__name__).warning(
                f"This run will read only {share:.0%} of the data. For all of it, raise "
                f"--data_megabytes, or give --total_updates={needed}."
            )
        kept = self.step and jax.tree.map(jnp.copy, list(map(self._saved, self._states)))
        # A memory may count an episode's steps, so it is shown each from its start.
        first = self._data.episode_start(stop - self._held)
        rows = self._data.stream(first, self._size, self._is_streamed)
        with Wait("Reading the data") as wait:
            for start in range(first, stop, self._size):
                self._put(next(rows), start, min(self._size, stop - start))
                wait.move_to(start - first, stop - first)
        self._new = self._data.stream(stop, self._size, endless=True)
        if kept:
            self._states = list(map(self._with_saved, self._states, kept))

    def advance(self) -> None:
        """Learns until something is due, or for about a second. That does not affect the result."""
        count, start = min(self._stride, self._until_due()), time.perf_counter()
        count = min(count, _PERIOD - self.step % _PERIOD) if self._is_streamed else count
        inputs = self._states, self._values, np.int32(self.step), np.int32(count)
        self._states = self._time("learning", self._advance, *inputs)
        before, self.step = self._position(self.step), self.step + count
        for row in range(before, self._position(self.step), self._size):
            self._put(self._time("reading", next, self._new), row, self._size)
        self.wait()
        fitting = int(count * _SECONDS / (time.perf_counter() - start))
        self._stride = max(1, min(fitting, 8 * self._stride))

    def evaluation(self, abandoned: threading.Event) -> Callable[[], dict[str, Any]]:
        return super().evaluation(abandoned) if self._settings.env.name else dict

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self.step = int(state["rows"][0])
        whole = arrays.unflatten(self._saved(self._states[0]), state)
        self._states = list(map(self._with_saved, self._states, self._seeds.split(whole)))
        learned = arrays.flatten(whole["learner"])
        self.diverged = ~members.finite(list(learned.values()), self.members)

    def _position(self, step: int) -> int:
        """The rows that have been stored by then."""
        return self._held + step // _PERIOD * self._calls * self._size

    def _put(self, rows: Tree, start: int, count: int) -> None:
        span = np.int32(start), np.int32(count)
        self._states = self._store(self._states, self._values, *rows, *span)

    def _stored(self, state: TrainingState, own: Tree, *inputs: Tree) -> TrainingState:
        steps, actions, start, count = inputs
        memory = state.memory._replace(ring=state.memory.ring._replace(count=start))
        training: Any = self._member(own)
        return training.store(state._replace(memory=memory), steps, actions, count)

    def _advanced(self, state: TrainingState, own: Tree, step: Tree, count: Tree) -> TrainingState:
        training = self._member(own)
        return jax.lax.fori_loop(
            0, count, lambda _, x: training.step(x)[0], training.at(state, step)
        )

    def _saved(self, state: TrainingState) -> Tree:
        """Its names are part of the checkpoint format."""
        is_prioritized = self.training.shapes.indices is not None
        memory = state.memory._replace(ring=None) if is_prioritized else None
        return {"learner": {"agent": state.agent, "metrics": state.means}, "memory": memory}

    def _with_saved(self, state: TrainingState, saved: Tree) -> TrainingState:
        memory = saved["memory"] and saved["memory"]._replace(ring=state.memory.ring)
        agent, means = saved["learner"]["agent"], saved["learner"]["metrics"]
        return state._replace(agent=agent, means=means, memory=memory or state.memory)

    def _reason(self, settings: AgentSettings) -> str:
        return "An agent learns from a data set on the device"

    def _played(self) -> dict[str, np.ndarray]:
        return {}

    def _trial(self, own: dict[str, Tree]) -> Tree:
        training = self._member(own)
        return training.step(training.init(jax.random.key(0)))

    def _saved_bytes(self) -> int:
        return devices.size(self.training.shapes.state)

    def _size_setting(self) -> str:
        return "data_megabytes"
