"""The driver for environments on the host: receive, act, send, and learn while they play."""

import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from agents import actions
from agents.replay.handed import Handed
from agents.replay.memory import RingMemory
from agents.training import TrainingState
from agents.types import TimeStep, Tree
from envs.training import TrainingEnvs
from experiments.hardware import hosts, kernels, sharding
from experiments.settings.entry import RunError
from experiments.storage import arrays
from experiments.training import packing
from experiments.training.agent_driver import AgentDriver
from experiments.training.agent_settings import MakeAgent
from experiments.training.buffer import Buffer
from experiments.training.evaluator import Evaluator
from experiments.training.frames import Frames, with_frames
from experiments.training.learner import Learner, check_fits
from experiments.training.online_settings import OnlineSettings
from experiments.training.stopwatch import Stopwatch


class HostDriver(AgentDriver):
    """`act` and `learn` are two calls. In one, the actions would wait for the updates.

    The memory is part of the state if one device holds both it and the agent. Otherwise it is a
    `Buffer` of this process's, and the state is handed its batches.
    """

    training_envs: TrainingEnvs
    frames: Frames | None

    def __init__(
        self, settings: OnlineSettings, make_agent: MakeAgent, stopwatch: Stopwatch
    ) -> None:
        super().__init__(settings, make_agent, stopwatch)
        training, shapes = self.training, self.training.shapes
        check_fits(training)
        self._buffer = buffer = Buffer(training, self._backend)
        if buffer.is_apart:
            training = training.replace(memory=Handed(shapes.batch, training.group, shapes.indices))
        self._learner = Learner(training, self._backend.parallel)
        if isinstance(buffer.memory, RingMemory):
            self.frames = Frames(self, buffer.shapes.ring)
        self._sent = jax.eval_shape(lambda: self._newest(self._env.blank_step(self._env.num_envs)))
        places = self._learner.places, self._backend.parallel.sharding(0)
        self._act = kernels.jit(self._acted, donate_argnums=0, out_shardings=places)
        self._schedules = jax.jit(self._agent.metrics)
        self._evaluator = Evaluator(settings, self._agent)
        seed, envs = settings.run.seed, self._env.num_envs
        self.training_envs = TrainingEnvs(
            settings.env, seed, envs, share=hosts.share(), learning=self._learning_on_cpu()
        )
        self._is_whole = True

    @property
    def stored(self) -> Tree:
        """The state of this process's memory, wherever that is."""
        return self._buffer.contents if self._buffer.is_apart else self._learner.state.memory

    @stored.setter
    def stored(self, contents: Tree) -> None:
        if self._buffer.is_apart:
            self._buffer.contents = contents
        else:
            self._learner.state = self._learner.state._replace(memory=contents)

    @property
    def memories(self) -> list[Tree]:
        return [self.stored]

    @memories.setter
    def memories(self, memories: list[Tree]) -> None:
        (self.stored,) = memories

    def allocate(self) -> None:
        usual = self._usual_updates()[: self.training.group if self._buffer.is_apart else None]
        self._learner.allocate(self._settings.run.seed, *self._form(usual))
        if self._buffer.is_apart:
            self._buffer.allocate(self._learner.state.keys.batch)
        if self.frames:
            self.frames.check_last_row()

    def adopt(self, policy: Tree) -> None:
        self._learner.adopt(policy)

    def start(self) -> None:
        super().start()
        self.training_envs.start()

    def advance(self) -> None:
        """Neither side waits for the other's timing, so the result is as if they took turns."""
        time_step, made = self._time("emulation", self.training_envs.receive), self.updates
        self._is_whole = False
        action = self._time("acting", self.act, time_step)
        self.training_envs.send(actions.checked(self._env.action, action))
        if self.updates > made:
            self._time("learning", self._learn, range(made, self.updates))
        self._is_whole = True

    def act(self, time_step: TimeStep) -> np.ndarray:
        learner, parallel = self._learner, self._backend.parallel
        self.step += self._env.num_envs
        if not self._buffer.is_apart:
            # A frame is copied to the device once, and a time step is one transfer.
            sent = packing.pack(self._newest(time_step), self._sent)
            learner.state, action = self._act(learner.state, sent)
            return np.asarray(action)
        learner.state, action = self._act(learner.state, parallel.join(time_step, 0))
        latest = learner.state.memory.decision, learner.state.memory.carry
        self._buffer.add(self._newest(time_step), *parallel.own(latest, 0))
        return np.asarray(parallel.own(action, 0))

    def wait(self) -> None:
        jax.block_until_ready(self._learner.state)

    def close(self) -> None:
        self.training_envs.close()

    def metrics(self) -> dict[str, float]:
        state, envs = sharding.one_copy(self._learner.state.agent), self.training_envs
        metrics = {name: float(x) for name, x in self._schedules(state, self.step).items()}
        if self.updates:
            metrics |= self._learner.means()
        own = envs.recent_scores().tolist(), envs.finished.item(), envs.actions.item()
        scores, finished, played = zip(*hosts.gather(own), strict=True)
        if any(finished):
            metrics["train_return"] = float(np.concatenate(scores).astype(np.float32).mean())
        counts = {"games": sum(finished), "actions": sum(played)}
        return metrics | {name: count for name, count in counts.items() if count >= 0}

    def learning_rate(self, settings: OnlineSettings) -> float | None:
        return self._rate(settings, sharding.one_copy(self._learner.state.agent))

    def evaluation(self, abandoned: threading.Event) -> Callable[[], dict[str, Any]]:
        inputs = jax.tree.map(jnp.copy, self._learner.params()), self._settings.run.seed, abandoned
        if not self._settings.play.eval_episodes:
            return dict
        return lambda: self._evaluation(self._evaluator.play_tasks(*inputs))

    def policy(self) -> Tree:
        return arrays.nested(self._learner.params())

    def state(self) -> dict[str, np.ndarray]:
        if not self._is_whole:
            raise RunError("An error has left a step half done.")
        return arrays.flatten(self._tree())

    def restore(self, state: dict[str, np.ndarray]) -> None:
        tree, learner = arrays.unflatten(self._tree(), state), self._learner
        memory = jax.device_put(tree["memory"], self._buffer.place)
        self.stored = (
            with_frames(memory, self.stored.ring.frame) if self.frames else memory["state"]
        )
        self.step = int(memory.ring.count if self.frames else memory["rows"]) * self._env.num_envs
        learner.restore(tree["learner"], self.step)
        past = self._backend.parallel.join(tree["actor"], 0 if self._buffer.is_apart else None)
        learner.state = learner.state._replace(past=past)
        self.training_envs.restore(tree["games"])

    def _tree(self) -> Tree:
        """Its names are part of the checkpoint format."""
        whole = {"state": self.stored, "rows": np.array(self.step // self._env.num_envs)}
        return {
            "learner": self._learner.saved(),
            "memory": with_frames(self.stored, None) if self.frames else whole,
            "games": self.training_envs.state(),
            "actor": self._backend.parallel.own(self._learner.state.past, 0),
        }

    def _acted(self, state: TrainingState, sent: Tree) -> tuple[TrainingState, Array]:
        time_step = sent if self._buffer.is_apart else packing.unpack(sent, self._sent)
        return self._learner.training.act(state, time_step)

    def _learn(self, updates: range) -> TrainingState:
        if not self._buffer.is_apart:
            return self._learner.learn(*self._form(updates))
        for start in range(0, len(updates), size := self.training.group):
            group = updates[start : start + size]
            batches, indices = self._buffer.sample(group, self.step)
            errors = self._learner.learn_from(batches, len(group), *self._form(group))
            self._buffer.reprioritize(indices, errors)
        return self._learner.state
