"""What the drivers share whose agent plays: on the host, or on the device."""

import logging
from typing import Any

import jax
import numpy as np

from agents import checks
from agents.settings import MAX_COUNT, InputError
from agents.training import Training
from agents.types import Tree
from envs.evaluation import Scores
from experiments.formats import figures
from experiments.storage import arrays, members
from experiments.training import evaluator
from experiments.training.backend import Backend
from experiments.training.driver import Driver
from experiments.training.online_settings import MakeAgent, OnlineSettings, build
from experiments.training.probes import Probe
from experiments.training.stopwatch import Stopwatch


class OnlineDriver(Driver):
    """`step` is the state's own count, kept here too so that nothing is read back for it."""

    def __init__(
        self, settings: OnlineSettings, make_agent: MakeAgent, stopwatch: Stopwatch
    ) -> None:
        self._settings, self._make_agent, self._time = settings, make_agent, stopwatch.time
        self._backend, self.step = Backend(settings.backend), 0
        self._env = self._backend.computing(settings.spec())
        self._agent = build(make_agent, settings.agent_config(), self._env)
        env = settings.env.pure() if settings.env.on_device else self._env
        self.training = Training(self._agent, env, self._env.num_envs)
        self._probes: dict[Any, Probe] = {}
        if (updates := self._total_updates()) > MAX_COUNT:
            raise InputError(f"{updates:,} updates are more than a run can count. Shorten it.")

    @property
    def updates(self) -> int:
        return self.training.schedule.due(self.step)

    def start(self) -> None:
        if not self._total_updates():
            wait, values = self.training.memory.wait_setting, self._settings.flat()
            other = f", or lower --{wait}={values[wait]}" if wait in values else ""
            logging.getLogger(__name__).warning(
                f"Nothing will be learned: --total_steps={values['total_steps']} ends before the "
                f"first update. Raise it{other}."
            )

    def protocol(self) -> dict[str, Any]:
        return evaluator.protocol(self._settings, self._agent)

    def outputs(self) -> dict[str, np.ndarray]:
        """Of each member's agent as a loader makes it, which computes in the same way anywhere."""
        listed, policy, each = self._settings.members(), self.policy(), []
        like, env = self.training.shapes.state.params, self._settings.spec()
        for index, own in enumerate(listed):
            varied = tuple(item for item in own.items() if item[0] != "seed")
            if varied not in self._probes:
                config = self._settings.replace(**dict(varied)).agent_config()
                self._probes[varied] = Probe(build(self._make_agent, config, env), env)
            named = arrays.flatten(members.pick(policy, index) if listed[1:] else policy)
            each.append(self._probes[varied](arrays.unflatten(like, named)))
        return jax.tree.map(lambda *parts: np.stack(parts), *each)

    def _total_updates(self) -> int:
        total = self._settings.run.total_steps
        return self.training.schedule.due(total + -total % self._env.num_envs)

    def _rate(self, settings: OnlineSettings, state: Tree) -> float | None:
        agent = build(self._make_agent, settings.agent_config(), self._env)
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
        if tasks := self._agent.tasks():
            returns = np.array([each.returns for each in scores.values()]).T
            curves = {self._env.name: figures.curve(list(scores), returns)}
            label = ", ".join(next(iter(tasks.values())))
            result["results"] = {name: each.mean for name, each in scores.items()}
            result["figure"] = figures.figure("One policy on each task", label, "score", curves)
        return result
