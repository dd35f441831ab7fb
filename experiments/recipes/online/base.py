"""What a task shares, whether its environments run on the host or on the device."""

import logging
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from agents import usage
from agents.networks.compute import Compute
from agents.replay import Memory
from agents.settings import InputError
from agents.types import Tree
from envs.evaluation import Scores
from experiments.recipes.online import player, shapes
from experiments.recipes.online.backend import Backend
from experiments.recipes.online.probes import Probe
from experiments.recipes.online.settings import MakeAgent, OnlineSettings, build
from experiments.runtime import arrays, figures, hosts, members
from experiments.runtime.stopwatch import Stopwatch

# The most updates between two changes of priorities, and the most batches in memory at once.
_GROUP = 64


class AgentTask:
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
        self._agent = build(make_agent, config, self._env, backend.compute)
        # Its counts are the whole run's. What this process keeps is its share.
        self._memory = self._agent.memory()
        if not isinstance(self._memory, Memory):
            raise InputError("The agent's memory() must return one from agents.replay, as Replay.")
        self._share: Any = self._memory.for_env(self._env, hosts.count())
        self._blank = settings.env.blank_step(self._env.num_envs // hosts.count())
        self._shapes = shapes.trace(self._agent, self._share, self._env, self._blank)
        self.unused = usage.unread(config) + usage.unread(backend.compute)
        self._probes: dict[Any, Probe] = {}
        # A late step's, so that the run's length does not change it.
        due = [self._updates_due(2**31 // self._env.num_envs + row) for row in range(10_001)]
        self._group = int(np.clip(np.diff(due).max(), 1, _GROUP))

    @property
    def rows(self) -> int:
        """The steps of each environment so far."""
        raise NotImplementedError

    @property
    def step(self) -> int:
        return self.rows * self._env.num_envs

    @property
    def updates(self) -> int:
        return self._updates_due(self.rows)

    def start(self) -> None:
        total = self._settings.run.total_steps
        if not self._updates_due(-(-total // self._env.num_envs)):
            wait, values = self._memory.wait_setting, self._settings.flat()
            other = f", or lower --{wait}={values[wait]}" if wait in values else ""
            logging.getLogger(__name__).warning(
                f"Nothing will be learned: --total_steps={total} ends before the first update. "
                f"Raise it{other}."
            )

    def protocol(self) -> dict[str, Any]:
        return player.protocol(self._settings, self._agent)

    def policy(self) -> Tree:
        raise NotImplementedError

    def outputs(self) -> dict[str, np.ndarray]:
        """Of each member's agent as a loader makes it, which computes in the same way anywhere."""
        listed, policy, each = self._settings.members(), self.policy(), []
        for index, own in enumerate(listed):
            varied = tuple(item for item in own.items() if item[0] != "seed")
            if varied not in self._probes:
                config = self._settings.replace(**dict(varied)).agent_config()
                agent = build(self._make_agent, config, self._env, Compute())
                self._probes[varied] = Probe(agent, self._env)
            named = arrays.flatten(members.pick(policy, index) if listed[1:] else policy)
            each.append(self._probes[varied](arrays.unflatten(self._shapes.state.params, named)))
        return jax.tree.map(lambda *parts: np.stack(parts), *each)

    def _with_params(self, state: Tree, params: Tree) -> Tree:
        """Each array is a new one, since the same buffer cannot be donated twice."""
        new = self._agent.with_params(state, params)
        shapes.check_same("with_params", "state", state, new)
        return jax.tree.map(jnp.array, new)

    def _updates_due(self, rows: int) -> int:
        return self._memory.updates_due(rows, self._env.num_envs)

    def _groups(self, updates: range, stacked: bool = False) -> Iterator[range]:
        """The parts in which one step's updates are made, if their batches are `stacked` or not."""
        size = self._group if stacked or self._shapes.indices is not None else max(len(updates), 1)
        return (updates[start : start + size] for start in range(0, len(updates), size))

    def _rate(self, settings: OnlineSettings, state: Tree) -> float | None:
        agent = build(self._make_agent, settings.agent_config(), self._env, self._backend.compute)
        metrics = agent.metrics(state, self.step)
        return float(metrics["learning_rate"]) if "learning_rate" in metrics else None

    def _counted(self, by_task: dict[str, Tree]) -> list[Tree]:
        """The results that `eval_return` is the mean of."""
        return list(by_task.values())[: None if shapes.has_task_reward(self._agent) else 1]

    def _evaluation(self, scores: dict[str, Scores]) -> dict[str, Any]:
        """What is logged of the scores on each of the agent's tasks."""
        by_game = np.mean([each.returns for each in self._counted(scores)], axis=0)
        result = {
            "eval_return": float(by_game.mean()),
            "eval_returns": by_game.tolist(),
            "eval_timeouts": sum(sum(each.timed_out) for each in self._counted(scores)),
            "protocol": self.protocol(),
        }
        if tasks := self._agent.tasks():
            returns = np.array([each.returns for each in scores.values()]).T
            curves = {self._env.name: figures.curve(list(scores), returns)}
            label = ", ".join(next(iter(tasks.values())))
            result["results"] = {name: each.mean for name, each in scores.items()}
            result["figure"] = figures.figure("One policy on each task", label, "score", curves)
        return result
