"""DQN or PQN on a pool of games, as a task for the shared loop."""

import logging
from typing import Any

import jax
import numpy as np

from agents.dqn import schedules
from agents.types import Tree
from envs.evaluation import Scores
from envs.training import TrainingEnvs
from experiments.recipes.dqn.backend import Backend
from experiments.recipes.dqn.experience import Experience
from experiments.recipes.dqn.learner import Learner
from experiments.recipes.dqn.methods import Method, make_method
from experiments.recipes.dqn.player import Player
from experiments.recipes.dqn.settings import QSettings
from experiments.runtime import arrays, hosts, sharding
from experiments.runtime.stopwatch import Stopwatch


class QLearning:
    def __init__(
        self, settings: QSettings, stopwatch: Stopwatch, method: Method | None = None
    ) -> None:
        """`method` feeds another agent than the one that `settings` describe."""
        backend, envs = Backend(settings.backend), settings.play.num_envs
        self._settings, self._stopwatch = settings, stopwatch
        self._blank = settings.env.blank_step(envs // hosts.count())
        self._method = method or make_method(settings, **backend.network_options)
        self._learner = Learner(self._method.agent, backend, stopwatch)
        self._games = TrainingEnvs(settings.env, settings.run.seed, envs, share=hosts.share())
        self._player = Player(settings)
        self.frames = Experience(self._method, backend, self._blank)

    @property
    def step(self) -> int:
        return self.frames.rows * self._settings.play.num_envs

    @property
    def updates(self) -> int:
        return self._method.updates_due(self.frames.rows)

    def allocate(self) -> None:
        self._learner.allocate(self._settings.run.seed, self._blank.observation)
        self.frames.allocate()

    def adopt(self, policy: Tree) -> None:
        state = jax.device_get(self._learner.state)
        target = None if state.agent.target_params is None else jax.tree.map(np.copy, policy)
        agent = state.agent._replace(params=policy, target_params=target)
        self._learner.restore(state._replace(agent=agent))

    def start(self) -> None:
        settings = self._settings
        if not self._method.updates_due(-(-settings.run.total_steps // settings.play.num_envs)):
            wait = self._method.wait_flag
            logging.getLogger(__name__).warning(
                f"Nothing will be learned: --total_steps={settings.run.total_steps} ends before "
                f"the first update. Raise it, or lower --{wait}={settings.flat()[wait]}."
            )
        self._games.start()

    def advance(self) -> None:
        """One action in each game, and the updates that are then due.

        The emulators play while the network learns. Neither waits for the other's timing, so the
        result is the same as if they took turns, which they do under `--profile`.
        """
        time, experience = self._stopwatch.time, self.frames
        steps_before, updates_before = self.step, self.updates
        step = time("emulation", self._games.receive)
        time("sampling", experience.add, step)
        seen = (
            experience.newest_observations() if experience.serves_observations else step.observation
        )
        decision = time("acting", self._learner.act, seen, steps_before)
        experience.record(decision)
        if not self._stopwatch.enabled:
            self._games.send(np.asarray(decision.action))
        self._learner.learn(experience, range(updates_before, self.updates), self.step)
        if self._stopwatch.enabled:
            time("emulation", self._games.send, np.asarray(decision.action))

    def wait(self) -> None:
        jax.block_until_ready(self._learner.state)

    def metrics(self) -> dict[str, float]:
        metrics = {"epsilon": float(schedules.epsilon(self._settings.agent, self.step))}
        if self.updates:
            metrics |= {name: float(value) for name, value in self._learner.state.metrics.items()}
        own = self._games.recent_scores().tolist(), self._games.finished
        scores, finished = zip(*hosts.gather(own), strict=True)
        if any(finished):
            metrics["train_return"] = float(np.concatenate(scores).astype(np.float32).mean())
        return metrics | {"games": sum(finished)}

    def evaluate(self) -> dict[str, Any]:
        if not (games := self._settings.play.eval_episodes):
            return {}
        return self.describe(self._player.play(self.policy(), games, self._settings.run.seed))

    def describe(self, scores: Scores) -> dict[str, Any]:
        return {
            "eval_return": scores.mean,
            "eval_returns": scores.returns,
            "eval_timeouts": sum(scores.timed_out),
            "protocol": self.protocol(),
        }

    def protocol(self) -> dict[str, Any]:
        return self._player.protocol()

    def policy(self) -> Tree:
        return sharding.one_copy(self._learner.state.agent.params)

    def state(self) -> dict[str, np.ndarray]:
        return arrays.flatten(self._tree())

    def restore(self, state: dict[str, np.ndarray]) -> None:
        tree = arrays.unflatten(self._tree(), state)
        self._learner.restore(tree["learner"])
        self.frames.restore_without_frames(tree["memory"])
        self._games.restore(tree["games"])

    def _tree(self) -> Tree:
        """Its names are part of the checkpoint format."""
        return {
            "learner": self._learner.state,
            "memory": self.frames.without_frames(),
            "games": self._games.state(),
        }
