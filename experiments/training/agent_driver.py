"""What the drivers of an agent share: on the host, on the device, or from a data set."""

import logging
import threading
from pathlib import Path
from typing import Any

import jax
import numpy as np

from agents import checks
from agents.replay import ring
from agents.replay.memory import RingMemory
from agents.settings import MAX_COUNT, InputError
from agents.types import TimeStep, Tree
from envs.evaluation import Scores
from envs.pool import PoolConfig
from experiments.formats import figures
from experiments.hardware import hosts
from experiments.storage import arrays, members
from experiments.storage.run_folder import saved_steps
from experiments.training import duration, evaluator
from experiments.training.agent_settings import AgentSettings, MakeAgent
from experiments.training.backend import Backend
from experiments.training.driver import Driver
from experiments.training.probes import Probe
from experiments.training.stopwatch import Stopwatch


class AgentDriver(Driver):
    """`step` is the state's own count, kept here too so that nothing is read back for it."""

    def __init__(
        self, settings: AgentSettings, make_agent: MakeAgent, stopwatch: Stopwatch
    ) -> None:
        self._settings, self._make_agent, self._time = settings, make_agent, stopwatch.time
        self._backend, self.step = Backend(settings.backend), 0
        self._env = self._backend.computing(settings.spec())
        self._agent = settings.build(make_agent, self._env)
        self.training = settings.training(self._agent, self._env)
        self._probes: dict[Any, Probe] = {}
        # A Gymnasium environment may share state between its copies, such as NumPy's generator.
        is_safe = isinstance(settings.env, PoolConfig) and settings.play.eval_episodes > 0
        self.evaluates_meanwhile = self._backend.for_accelerator and is_safe
        if (updates := self._total_updates()) > MAX_COUNT:
            raise InputError(f"{updates:,} updates are more than a run can count. Shorten it.")

    @property
    def updates(self) -> int:
        return self.training.schedule.due(self.step)

    def attach(self, folder: Path) -> None:
        if not saved_steps(folder):
            duration.warn_of_days(self.training, self._total_updates() * self.members)

    def start(self) -> None:
        if not self._total_updates():
            wait, values = self.training.memory.wait_setting, self._settings.flat()
            other = f", or lower --{wait}={values[wait]}" if wait in values else ""
            logging.getLogger(__name__).warning(
                f"Nothing will be learned: --total_steps={values['total_steps']} ends before the "
                f"first update. Raise it{other}."
            )

    def evaluate(self) -> dict[str, Any]:
        return self.evaluation(threading.Event())()

    def protocol(self) -> dict[str, Any]:
        return evaluator.protocol(self._settings, self._agent)

    def outputs(self) -> dict[str, np.ndarray]:
        """Of each member's agent as a loader makes it, which computes in the same way anywhere."""
        listed, policy, each = self._settings.members(), self.policy(), []
        like, env = self.training.shapes.state.params, self._settings.spec()
        for index, own in enumerate(listed):
            varied = tuple(item for item in own.items() if item[0] != "seed")
            if varied not in self._probes:
                agent = self._settings.replace(**dict(varied)).build(self._make_agent, env)
                self._probes[varied] = Probe(agent, env)
            named = arrays.flatten(members.pick(policy, index) if listed[1:] else policy)
            each.append(self._probes[varied](arrays.unflatten(like, named)))
        return jax.tree.map(lambda *parts: np.stack(parts), *each)

    def _total_updates(self) -> int:
        total = self._settings.schedule().total_steps
        return self.training.schedule.due(total + -total % self._env.num_envs)

    def _form(self, updates: range) -> tuple[int, bool]:
        """What `learn` is compiled for: so many updates, or 0 for any, and whether they share."""
        if not self._backend.for_accelerator:
            return 0, False
        return len(updates), self.training.can_share(updates)

    def _usual_updates(self) -> range:
        """Some that one call makes after the warm-up."""
        count = self.training.cycle[1] if self.training.cycle else self.training.group
        return range(1, 1 + count)

    def _newest(self, step: TimeStep) -> TimeStep:
        memory = self.training.memory
        return ring.newest_frame(step, memory.stack) if isinstance(memory, RingMemory) else step

    def _learning_on_cpu(self) -> float:
        """Parameters times examples, for each step once updates have begun. 0 on an accelerator."""
        shapes, due = self.training.shapes, self.training.schedule.due
        steps = 100_000 * self._env.num_envs
        parameters = sum(leaf.size for leaf in jax.tree.leaves(shapes.state.params))
        examples = sum(jax.tree.leaves(shapes.batch)[0].shape[:1]) // hosts.count()
        return self._backend.is_cpu * parameters * examples * (due(2 * steps) - due(steps)) / steps

    def _rate(self, settings: AgentSettings, state: Tree) -> float | None:
        agent = settings.build(self._make_agent, self._env)
        metrics = agent.metrics(state, self.step)
        return float(metrics["learning_rate"]) if "learning_rate" in metrics else None

    def _counted(self, by_task: dict[str, Tree]) -> list[Tree]:
        """The results that `eval_return` is the mean of."""
        return list(by_task.values())[: None if checks.has_task_reward(self._agent) else 1]

    def _evaluation(self, scores: dict[str, Scores]) -> dict[str, Any]:
        """What is logged of the scores on each of the agent's tasks."""
        by_game = np.mean([each.returns for each in self._counted(scores)], axis=0)
        result = {
            "eval_return": float(by_game.mean()),
            "eval_returns": by_game.tolist(),
            "eval_timeouts": sum(sum(each.timed_out) for each in self._counted(scores)),
            "protocol": self.protocol(),
        }
        if len(tasks := self._agent.tasks()) > 1:
            returns = np.array([each.returns for each in scores.values()]).T
            curves = {self._env.name: figures.curve(list(scores), returns)}
            label = ", ".join(next(iter(tasks.values())))
            result["results"] = {name: each.mean for name, each in scores.items()}
            result["figure"] = figures.figure("One policy on each task", label, "score", curves)
        return result
