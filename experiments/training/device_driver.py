"""The driver for environments on the device: a compiled loop of `step`, for one seed or many."""

import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from agents.training import TrainingState
from agents.types import Tree
from envs.seeds import evaluation_seeds
from experiments.hardware import devices
from experiments.storage import members
from experiments.training.agent_settings import AgentSettings, MakeAgent
from experiments.training.device_evaluator import DeviceEvaluator, Result
from experiments.training.online_settings import OnlineSettings
from experiments.training.seeds_driver import SeedsDriver, played
from experiments.training.stopwatch import Stopwatch

# About how long a compiled call should take, so that Ctrl-C is heard.
_SECONDS = 1.0
# The fewest time steps in a call whose loops have known lengths.
_BLOCK = 16


class DeviceDriver(SeedsDriver):
    """A GPU waits for the host at each turn of a loop whose length the compiler does not know.

    So once updates come at regular times, it takes blocks of steps whose loops are all known.
    """

    def __init__(
        self, settings: OnlineSettings, make_agent: MakeAgent, stopwatch: Stopwatch
    ) -> None:
        super().__init__(settings, make_agent, stopwatch)
        self._advance = self._seeds.lift(self._advanced, shared=2, donate=True)
        self._advance_block = self._seeds.lift(self._advanced_block, shared=1, donate=True)
        self._play = self._seeds.lift(self._results, shared=1)
        self._stride, self._block = 16, []
        if self._backend.for_accelerator and (cycle := self.training.cycle):
            self._block = [*[0] * (cycle[0] - 1), cycle[1]] * -(-_BLOCK // cycle[0])

    def allocate(self) -> None:
        shapes = self._init.compile(self._values)
        self._advance.compile(shapes, self._values, np.int32(0), np.int32(0))
        self._states = self._init(self._values)

    def advance(self) -> None:
        """Trains until something is due, or for about a second. That does not affect the result."""
        rows, left, start = 0, -(-self._until_due() // self._env.num_envs), time.perf_counter()
        while not rows or rows < min(left, self._stride):
            rows += self._time("training", self._take, max(1, left - rows))[0]
        self._check_faults()
        fitting = int(rows * _SECONDS / (time.perf_counter() - start))
        self._stride = max(1, min(fitting, 8 * self._stride))

    def evaluate(self) -> dict[str, Any]:
        if not (episodes := self._settings.play.eval_episodes):
            return {}
        params = self._policies()
        drawn = np.array([evaluation_seeds(seed, episodes) for seed in self._own["seed"].tolist()])
        inputs = params, self._values, self._seeds.split(drawn.astype(np.uint32))
        results = {
            name: self._seeds.join(self._play(*inputs, jax.tree.map(np.asarray, task)))
            for name, task in (self._agent.tasks() or {"": {}}).items()
        }

        def scores(index: int) -> Tree:
            return {name: members.pick(x, index).scores(self._env) for name, x in results.items()}

        each = [None if lost else scores(index) for index, lost in enumerate(self.diverged)]
        return self._evaluation_of_all(each)

    def state(self) -> dict[str, np.ndarray]:
        self._check_faults()
        return super().state()

    def _take(self, most: int) -> tuple[int, Tree]:
        """Takes up to so many time steps. Returns their number, and the states."""
        envs, size, inputs = (
            self._env.num_envs,
            len(self._block),
            (self._values, np.int32(self.step)),
        )
        due = [self.training.schedule.due(self.step + row * envs) for row in range(size + 1)]
        if 0 < size <= most and np.diff(due).tolist() == self._block:
            rows, self._states = size, self._advance_block(self._states, *inputs)
        else:
            # The next block may begin after any update.
            first = next((row for row, count in enumerate(due) if count > due[0]), size)
            rows = min(most, first or self._stride)
            self._states = self._advance(self._states, *inputs, np.int32(rows))
        self.step += rows * envs
        return rows, self._states

    def _advanced(self, state: TrainingState, own: Tree, step: Tree, rows: Tree) -> TrainingState:
        training = self._member(own)
        state = training.at(state, step)
        return jax.lax.fori_loop(0, rows, lambda _, x: training.step(x)[0], state)

    def _advanced_block(self, state: TrainingState, own: Tree, step: Tree) -> TrainingState:
        training: Any = self._member(own)
        rows, updates = training.cycle

        def cycle(_: Tree, state: TrainingState) -> TrainingState:
            state = jax.lax.fori_loop(0, rows, lambda _, x: training.step(x, 0)[0], state)
            return training.learn(state, updates)[0]

        return jax.lax.fori_loop(0, len(self._block) // rows, cycle, training.at(state, step))

    def _results(self, params: Tree, own: dict[str, Tree], seeds: Tree, task: Tree) -> Result:
        return DeviceEvaluator(self._settings, self._member(own).agent).results(params, seeds, task)

    def _reason(self, settings: AgentSettings) -> str:
        return f"{settings.env.name} runs on the device"

    def _played(self) -> dict[str, np.ndarray]:
        envs = [state.env for state in self._states]
        scores, *counts = self._seeds.join([(x.scores, x.finished, x.actions_played) for x in envs])
        held = np.minimum(counts[0], scores.shape[1]).astype(np.float32)
        return played(scores.sum(axis=1) / np.where(held, held, np.nan), *counts)

    def _trial(self, own: dict[str, Tree]) -> Tree:
        training = self._member(own)
        state, metrics = training.step(training.init(jax.random.key(0)))
        task = jax.tree.map(jnp.asarray, next(iter(self._agent.tasks().values()), {}))
        seeds = jnp.zeros(self._settings.play.eval_episodes, jnp.uint32)
        return metrics, len(seeds) and self._results(state.agent.params, own, seeds, task)

    def _saved_bytes(self) -> int:
        return devices.size((self.training.shapes.state, self.training.shapes.memory))

    def _check_faults(self) -> None:
        """Those of the members that have not diverged."""
        faults = self._seeds.join([state.env.faults for state in self._states])
        if not faults.part[~self.diverged].any():
            self._give_up(faults.action)
        jax.tree.map(lambda x: x[~self.diverged], faults).check(self._env)
