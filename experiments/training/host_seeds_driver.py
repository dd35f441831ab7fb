"""The host's driver for many seeds: one pool has all their environments."""

import functools

import jax
import numpy as np
from jax import Array

from agents.actions import are_allowed, checked
from agents.replay.memory import RingMemory
from agents.training import TrainingState
from agents.types import TimeStep, Tree
from envs.training import TrainingEnvs
from experiments.hardware import devices
from experiments.settings.entry import RunError
from experiments.storage import arrays
from experiments.training import packing
from experiments.training.agent_settings import MakeAgent
from experiments.training.frames import Frames, with_frames
from experiments.training.online_settings import OnlineSettings
from experiments.training.seeds import Lifted
from experiments.training.seeds_driver import SeedsDriver, played
from experiments.training.stopwatch import Stopwatch


class HostSeedsDriver(SeedsDriver):
    """It makes the two calls of `HostDriver`, each under `vmap`."""

    training_envs: TrainingEnvs
    frames: Frames | None

    def __init__(
        self, settings: OnlineSettings, make_agent: MakeAgent, stopwatch: Stopwatch
    ) -> None:
        super().__init__(settings, make_agent, stopwatch)
        envs, shapes = self._env.num_envs, self.training.shapes
        if isinstance(self.training.memory, RingMemory):
            self.frames = Frames(self, shapes.memory.ring, by_seed=True)
        self._sent = jax.eval_shape(lambda: self._newest(self._env.blank_step(envs)))
        self._act = self._seeds.lift(self._acted, shared=2, donate=True)
        self._learners: dict[tuple[int, bool], Lifted] = {}
        seeds, learning = self._own["seed"].tolist(), self._learning_on_cpu()
        self.training_envs = TrainingEnvs(settings.env, seeds, envs, learning=learning)
        self._is_whole = True

    @property
    def memories(self) -> list[Tree]:
        return [state.memory for state in self._states]

    @memories.setter
    def memories(self, memories: list[Tree]) -> None:
        self._states = [x._replace(memory=y) for x, y in zip(self._states, memories, strict=True)]

    def allocate(self) -> None:
        shapes = self._init.compile(self._values)
        self._learner(self._usual_updates()).compile(shapes, self._values, *[np.int32(0)] * 3)
        self._states = self._init(self._values)
        if self.frames:
            self.frames.check_last_row()

    def start(self) -> None:
        super().start()
        self.training_envs.start()

    def advance(self) -> None:
        time_step, made = self._time("emulation", self.training_envs.receive), self.updates
        self._is_whole = False
        self.training_envs.send(self._checked(self._time("acting", self.act, time_step)))
        if self.updates > made:
            self._time("learning", self._learn, range(made, self.updates))
        self._is_whole = True

    def act(self, time_step: TimeStep) -> np.ndarray:
        sent = self._seeds.slices(packing.pack(self._newest(time_step), self._sent, self.members))
        counts = np.int32(self.step), np.int32(self.updates)
        states, chosen = zip(*self._act(self._states, self._values, sent, *counts), strict=True)
        self._states, self.step = list(states), self.step + self._env.num_envs
        return np.concatenate(chosen).reshape(-1, *self._env.action.shape)

    def close(self) -> None:
        self.training_envs.close()

    def state(self) -> dict[str, np.ndarray]:
        if not self._is_whole:
            raise RunError("An error has left a step half done.")
        return super().state() | arrays.flatten({"games": self.training_envs.state()})

    def restore(self, state: dict[str, np.ndarray]) -> None:
        super().restore(state)
        games = arrays.unflatten({"games": self.training_envs.state()}, state)["games"]
        self.training_envs.restore(games)

    def _checked(self, action: np.ndarray) -> np.ndarray:
        """A seed that has diverged may choose NaN. Its environments go on with a blank action."""
        self._give_up(action)
        action[
            self.diverged.repeat(self._env.num_envs) & ~are_allowed(self._env.action, action)
        ] = 0
        return checked(self._env.action, action)

    def _acted(
        self, state: TrainingState, own: Tree, sent: Array, step: Array, made: Array
    ) -> tuple[TrainingState, Array]:
        training = self._member(own)
        return training.act(training.at(state, step, made), packing.unpack(sent, self._sent))

    def _learn(self, updates: range) -> list[TrainingState]:
        counts = map(np.int32, (self.step, updates.start, len(updates)))
        self._states = self._learner(updates)(self._states, self._values, *counts)
        return self._states

    def _learner(self, updates: range) -> Lifted:
        known, shared = form = self._form(updates)
        if form not in self._learners:
            # A varied setting may decide when a target network changes.
            learn = functools.partial(self._learned, known, shared and len(self._own) == 1)
            self._learners[form] = self._seeds.lift(learn, shared=3, donate=True)
        return self._learners[form]

    def _learned(
        self, known: int, shared: bool, state: TrainingState, own: Tree, *counts: Array
    ) -> TrainingState:
        training, (step, made, updates) = self._member(own), counts
        return training.learn(training.at(state, step, made), known or updates, shared)[0]

    def _played(self) -> dict[str, np.ndarray]:
        envs = self.training_envs
        recent = map(envs.recent_scores, range(self.members))
        scores = np.array([x.mean() if len(x) else np.nan for x in recent], np.float32)
        return played(scores, envs.finished, envs.actions)

    def _trial(self, own: dict[str, Tree]) -> Tree:
        training = self._member(own)
        state = training.init(jax.random.key(0))
        return training.learn(training.act(state, self._env.blank_step(self._env.num_envs))[0], 1)

    def _saved_bytes(self) -> int:
        shapes, is_ring = self.training.shapes, isinstance(self.training.memory, RingMemory)
        memory = with_frames(shapes.memory, None) if is_ring else shapes.memory
        return devices.size((shapes.state, memory))
