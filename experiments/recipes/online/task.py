"""An agent that learns as it plays environments on the host, as a task for the shared loop."""

from typing import Any

import jax
import numpy as np

from agents.replay.memory import RingMemory
from agents.settings import InputError
from agents.types import TimeStep, Tree
from envs.training import TrainingEnvs
from experiments.recipes.online.actor import Actor
from experiments.recipes.online.base import AgentTask
from experiments.recipes.online.buffer import Buffer, RingBuffer
from experiments.recipes.online.fused import FusedStep
from experiments.recipes.online.player import Player, check_range
from experiments.recipes.online.settings import MakeAgent, OnlineSettings
from experiments.recipes.online.shapes import learning_on_cpu
from experiments.recipes.online.steps import Updates
from experiments.runtime import arrays, hosts, sharding
from experiments.runtime.entry import RunError
from experiments.runtime.learner import Learner
from experiments.runtime.stopwatch import Stopwatch


class OnlineTask(AgentTask):
    def __init__(
        self, settings: OnlineSettings, make_agent: MakeAgent, stopwatch: Stopwatch
    ) -> None:
        super().__init__(settings, make_agent, stopwatch)
        agent, share, traced, backend = self._agent, self._share, self._shapes, self._backend
        self._learner = Learner(agent.update, traced.metrics, backend.parallel, backend.stacked)
        self._learner.check_state_fits(traced.state)
        is_ring = isinstance(share, RingMemory)
        self.frames = RingBuffer(share, agent, traced, backend) if is_ring else None
        self.buffer = self.frames or Buffer(share, agent, traced, backend)
        self._actor = Actor(agent, traced.carry, len(self._blank.first), backend)
        self._fused, self._is_whole = None, True
        # An agent's own reward reads the frames before they are written, and XLA would copy them.
        if not (self.buffer.is_apart or self.buffer.has_own_reward or stopwatch.enabled):
            updates = Updates(agent, share, traced.indices, self._group)
            parts = self._learner, self.buffer, self._actor
            self._fused = FusedStep(updates, *parts, self._blank, backend)
        self._player = Player(settings, agent)
        self._schedules = jax.jit(agent.metrics)
        self._games = TrainingEnvs(
            settings.env,
            settings.run.seed,
            self._env.num_envs,
            share=hosts.share(),
            learning=learning_on_cpu(traced, self._memory, self._env.num_envs),
        )

    @property
    def rows(self) -> int:
        return self.buffer.rows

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
        params = arrays.unflatten(self._learner.params(), arrays.flatten(policy))
        self._learner.adopt(params, self._with_params)

    def start(self) -> None:
        super().start()
        self._games.start()

    def advance(self) -> None:
        """One action in each game, and the updates that are then due.

        The emulators play while the network learns. Neither waits for the other's timing, so the
        result is the same as if they took turns, which they do under `--profile`.
        """
        updates = range(self.updates, self._updates_due(self.rows + 1))
        step = self._stopwatch.time("emulation", self._games.receive)
        self._is_whole = False
        if self._fused:
            groups = list(self._groups(updates))
            action = self._fused.act(self._act_key, step, groups[0] if groups else updates)
            self._games.send(check_range(np.asarray(action), self._env.num_actions))
            for index, group in enumerate(groups):
                self._fused.learn(self._sample_key, group if index else None)
        else:
            self._advance_in_parts(step, updates)
        self._is_whole = True

    def wait(self) -> None:
        jax.block_until_ready(self._learner.state)

    def close(self) -> None:
        self._games.close()

    def metrics(self) -> dict[str, float]:
        state = sharding.one_copy(self._learner.state.agent)
        metrics = {name: float(x) for name, x in self._schedules(state, self.step).items()}
        if self.updates:
            metrics |= self._learner.means()
        own = self._games.recent_scores().tolist(), self._games.finished, self._games.actions
        scores, finished, actions = zip(*hosts.gather(own), strict=True)
        if any(finished):
            metrics["train_return"] = float(np.concatenate(scores).astype(np.float32).mean())
        counts = {"games": sum(finished), "actions": sum(actions)}
        return metrics | {name: count for name, count in counts.items() if count >= 0}

    def learning_rate(self, settings: OnlineSettings) -> float | None:
        return self._rate(settings, sharding.one_copy(self._learner.state.agent))

    def evaluate(self) -> dict[str, Any]:
        if not (games := self._settings.play.eval_episodes):
            return {}
        params, seed, tasks = self._learner.params(), self._settings.run.seed, self._agent.tasks()
        scores = {
            name: self._player.play(params, games, seed, task=task)
            for name, task in (tasks or {"": {}}).items()
        }
        return self._evaluation(scores)

    def policy(self) -> Tree:
        return arrays.nested(self._learner.params())

    def state(self) -> dict[str, np.ndarray]:
        if not self._is_whole:
            raise RunError("An error has left a step half done.")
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

    def _advance_in_parts(self, step: TimeStep, updates: range) -> None:
        """With a compiled call for each part, so that each can have its own devices."""
        time, buffer, steps_before = self._stopwatch.time, self.buffer, self.step
        time("sampling", buffer.add, step)
        inputs = self._learner.state.agent, self._act_key, buffer.observation(step), step
        decision, carry = time("acting", self._actor.act, *inputs, steps_before)
        buffer.record(decision, carry)
        action = check_range(np.asarray(decision.action), self._env.num_actions)
        if not self._stopwatch.enabled:
            self._games.send(action)
        for group in self._groups(updates, stacked=True):
            self._learn(group)
        if self._stopwatch.enabled:
            time("emulation", self._games.send, action)

    def _learn(self, group: range) -> None:
        time, step, indices, errors = self._stopwatch.time, self.step, [], []
        for count in [np.array(group, np.int32)] if self._backend.stacked else group:
            batch, index = time("sampling", self.buffer.sample, self._sample_key, count, step)
            due = np.broadcast_to(self._memory.update_step(count, step), np.shape(count))
            report = time("learning", self._learner.update, batch, count, due)
            if index is not None:
                indices.append(index)
                errors.append(self._backend.parallel.own(report.errors, np.ndim(count)))
        if indices:
            time("sampling", self.buffer.reprioritize, indices, errors)

    def _check_update_fits(self) -> None:
        backend = self._backend
        # Memory that is allocated but not yet written to still counts as free.
        besides = self.buffer.size if self.buffer.place == backend.device else 0
        if self._fused:
            scratch = self._fused.scratch_bytes(self._sample_key, self._shapes.memory)
            self._learner.check_scratch_fits(scratch + besides)
            return
        lead = (self._group,) if backend.stacked else ()

        def whole(x: Tree) -> Tree:
            if not x.shape or x.shape[0] * hosts.count() % backend.parallel.size:
                raise InputError(
                    f"A batch of {list(x.shape)} does not divide over {backend.parallel.size} "
                    "devices. Change its size, or use fewer with --num_devices."
                )
            return jax.ShapeDtypeStruct((*lead, x.shape[0] * hosts.count(), *x.shape[1:]), x.dtype)

        count = np.zeros(lead, np.int32) if lead else 0
        self._learner.check_update_fits(jax.tree.map(whole, self._shapes.batch), count, besides)
