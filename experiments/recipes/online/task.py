"""An agent that learns as it plays, as a task for the shared loop."""

import logging
from typing import Any

import jax
import numpy as np

from agents import usage
from agents.replay import Memory
from agents.replay.memory import RingMemory
from agents.settings import InputError
from agents.types import Tree
from envs.training import TrainingEnvs
from experiments.recipes.online import shapes
from experiments.recipes.online.actor import Actor
from experiments.recipes.online.backend import Backend
from experiments.recipes.online.buffer import Buffer, RingBuffer
from experiments.recipes.online.player import Player, check_range
from experiments.recipes.online.settings import AnyAgent, MakeAgent, OnlineSettings, build
from experiments.runtime import arrays, figures, hosts, sharding
from experiments.runtime.learner import Learner
from experiments.runtime.stopwatch import Stopwatch

# The most updates in one fused call. Their batches are all in memory at once.
_GROUP = 64


class OnlineTask:
    """Each random choice has a key made from the seed and a count, so no key needs saving.

    Attributes:
        unused: The settings that had no effect on the agent.
    """

    def __init__(
        self, settings: OnlineSettings, make_agent: MakeAgent, stopwatch: Stopwatch
    ) -> None:
        self._settings, self._make_agent, self._stopwatch = settings, make_agent, stopwatch
        self._backend = backend = Backend(settings.backend)
        self._env, config = settings.spec(), settings.agent_config()
        self._agent = agent = build(make_agent, config, self._env, backend.compute)
        # Its counts are the whole run's. What this process keeps is its share.
        self._memory = agent.memory()
        if not isinstance(self._memory, Memory):
            raise InputError("The agent's memory() must return one from agents.replay, as Replay.")
        share: Any = self._memory.for_env(self._env, hosts.count())
        own = self._env.num_envs // hosts.count()
        self._shapes = traced = shapes.trace(agent, share, self._env, settings.env.blank_step(own))
        self.unused = usage.unread(config) + usage.unread(backend.compute)

        self._learner = Learner(agent.update, traced.metrics, backend.parallel, backend.fused)
        self._learner.check_state_fits(traced.state)
        is_ring = isinstance(share, RingMemory)
        self.frames = RingBuffer(share, agent, traced, backend) if is_ring else None
        self.buffer = self.frames or Buffer(share, agent, traced, backend)
        self._actor = Actor(agent, traced.carry, own, backend.parallel)
        self._player = Player(settings, agent)
        self._schedules = jax.jit(agent.metrics)
        self._games = TrainingEnvs(
            settings.env,
            settings.run.seed,
            self._env.num_envs,
            share=hosts.share(),
            learning=shapes.learning_on_cpu(traced, self._memory, self._env.num_envs),
        )

    @property
    def step(self) -> int:
        return self.buffer.rows * self._env.num_envs

    @property
    def updates(self) -> int:
        return self._updates_due(self.buffer.rows)

    @property
    def training_envs(self) -> TrainingEnvs:
        return self._games

    def allocate(self) -> None:
        def init(key: jax.Array) -> Tree:
            return self._agent.init(key, self._env.blank())

        self._act_key, key = self._learner.allocate(init, self._settings.run.seed, keys=2)
        key = jax.random.wrap_key_data(sharding.one_copy(jax.random.key_data(key)))
        if not hosts.is_primary():
            key = jax.random.fold_in(key, hosts.index())
        self._sample_key = jax.device_put(key, self._backend.device)
        with hosts.together():
            self._check_update_fits()
        self.buffer.allocate()

    def adopt(self, policy: Tree) -> None:
        self._learner.adopt(arrays.unflatten(self._learner.params(), arrays.flatten(policy)))

    def start(self) -> None:
        total = self._settings.run.total_steps
        if not self._updates_due(-(-total // self._env.num_envs)):
            wait, values = self._memory.wait_setting, self._settings.flat()
            other = f", or lower --{wait}={values[wait]}" if wait in values else ""
            logging.getLogger(__name__).warning(
                f"Nothing will be learned: --total_steps={total} ends before the first update. "
                f"Raise it{other}."
            )
        self._games.start()

    def advance(self) -> None:
        """One action in each game, and the updates that are then due.

        The emulators play while the network learns. Neither waits for the other's timing, so the
        result is the same as if they took turns, which they do under `--profile`.
        """
        time, buffer = self._stopwatch.time, self.buffer
        steps_before, updates_before = self.step, self.updates
        step = time("emulation", self._games.receive)
        time("sampling", buffer.add, step)
        inputs = self._learner.state.agent, self._act_key, buffer.observation(step), step
        decision, carry = time("acting", self._actor.act, *inputs, steps_before)
        buffer.record(decision, carry)
        action = check_range(np.asarray(decision.action), self._env.num_actions)
        if not self._stopwatch.enabled:
            self._games.send(action)
        updates = range(updates_before, self.updates)
        for start in range(0, len(updates), _GROUP):
            self._learn(updates[start : start + _GROUP])
        if self._stopwatch.enabled:
            time("emulation", self._games.send, action)

    def wait(self) -> None:
        jax.block_until_ready(self._learner.state)

    def close(self) -> None:
        self._games.close()

    def metrics(self) -> dict[str, float]:
        state = sharding.one_copy(self._learner.state.agent)
        metrics = {name: float(x) for name, x in self._schedules(state, self.step).items()}
        if self.updates:
            metrics |= self._learner.means()
        own = self._games.recent_scores().tolist(), self._games.finished
        scores, finished = zip(*hosts.gather(own), strict=True)
        if any(finished):
            metrics["train_return"] = float(np.concatenate(scores).astype(np.float32).mean())
        return metrics | {"games": sum(finished)}

    def learning_rate(self, settings: OnlineSettings) -> float | None:
        config = settings.agent_config()
        agent: AnyAgent = build(self._make_agent, config, self._env, self._backend.compute)
        metrics = agent.metrics(sharding.one_copy(self._learner.state.agent), self.step)
        return float(metrics["learning_rate"]) if "learning_rate" in metrics else None

    def evaluate(self) -> dict[str, Any]:
        if not (games := self._settings.play.eval_episodes):
            return {}
        params, seed, tasks = self._learner.params(), self._settings.run.seed, self._agent.tasks()
        scores = {
            name: self._player.play(params, games, seed, task=task)
            for name, task in (tasks or {"": {}}).items()
        }
        counted = list(scores.values())[: None if self._player.has_task_reward else 1]
        by_game = np.mean([each.returns for each in counted], axis=0)
        result = {
            "eval_return": float(by_game.mean()),
            "eval_returns": by_game.tolist(),
            "eval_timeouts": sum(sum(each.timed_out) for each in counted),
            "protocol": self.protocol(),
        }
        if tasks:
            returns = np.array([each.returns for each in scores.values()]).T
            curves = {self._env.name: figures.curve(list(scores), returns)}
            label = ", ".join(next(iter(tasks.values())))
            result["results"] = {name: each.mean for name, each in scores.items()}
            result["figure"] = figures.figure("One policy on each task", label, "score", curves)
        return result

    def protocol(self) -> dict[str, Any]:
        return self._player.protocol()

    def policy(self) -> Tree:
        return arrays.nested(self._learner.params())

    def state(self) -> dict[str, np.ndarray]:
        return arrays.flatten(self._tree())

    def restore(self, state: dict[str, np.ndarray]) -> None:
        tree = arrays.unflatten(self._tree(), state)
        self._learner.restore(tree["learner"])
        self.buffer.restore(tree["memory"])
        self._games.restore(tree["games"])
        self._actor.past = tree["actor"]

    def _tree(self) -> Tree:
        """Its names are part of the checkpoint format."""
        return {
            "learner": self._learner.state,
            "memory": self.buffer.state(),
            "games": self._games.state(),
            "actor": self._actor.past,
        }

    def _updates_due(self, rows: int) -> int:
        return self._memory.updates_due(rows, self._env.num_envs)

    def _learn(self, group: range) -> None:
        """Priorities change after each group of updates, whether it is fused or not."""
        time, step, indices, errors = self._stopwatch.time, self.step, [], []
        for count in [np.array(group, np.int32)] if self._backend.fused else group:
            batch, index = time("sampling", self.buffer.sample, self._sample_key, count, step)
            report = time("learning", self._learner.update, batch, count, step)
            if index is not None:
                indices.append(index)
                errors.append(self._backend.parallel.own(report.errors, np.ndim(count)))
        if indices:
            time("sampling", self.buffer.reprioritize, indices, errors)

    def _check_update_fits(self) -> None:
        backend, count, lead = self._backend, 0, ()
        if backend.fused:
            rows = -(-self._settings.run.total_steps // self._env.num_envs)
            late = range(max(rows - 10_000, 0), rows)
            most = max(self._updates_due(row + 1) - self._updates_due(row) for row in late)
            count = np.zeros(lead := (min(max(most, 1), _GROUP),), np.int32)  # type: ignore[assignment]

        def whole(x: Tree) -> Tree:
            if not x.shape or x.shape[0] * hosts.count() % backend.parallel.size:
                raise InputError(
                    f"A batch of {list(x.shape)} does not divide over {backend.parallel.size} "
                    "devices. Change its size, or use fewer with --num_devices."
                )
            return jax.ShapeDtypeStruct((*lead, x.shape[0] * hosts.count(), *x.shape[1:]), x.dtype)

        # Memory that is allocated but not yet written to still counts as free.
        besides = self.buffer.size if self.buffer.place == backend.device else 0
        self._learner.check_update_fits(jax.tree.map(whole, self._shapes.batch), count, besides)
