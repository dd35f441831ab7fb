"""Evaluation: an agent's own policy plays whole games, with given parameters."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from agents import actions, checks
from agents.agent import AnyAgent, RecurrentAgent, outputs
from agents.networks.convolution import for_backend
from agents.types import TimeStep, Tree
from envs import evaluation
from experiments.hardware import kernels
from experiments.training.agent_settings import AgentSettings
from experiments.training.signals import Interrupted

# Evaluation's batch shrinks as games end. It is padded to one of two sizes, to compile twice.
_SMALL_BATCH = 4


def protocol(settings: AgentSettings, agent: AnyAgent) -> dict[str, Any]:
    own = {"reward": "the agent's task_reward"} if checks.has_task_reward(agent) else {}
    return settings.protocol() | own


def choose(agent: AnyAgent, params: Tree, task: Tree, observation: Tree, past: Tree) -> Tree:
    """The policy's actions and its next carry. `past` has the arguments of `agent.context`."""
    inputs: Any = checks.batched_task(agent, observation, task)
    policy = for_backend(functools.partial(agent.policy, **inputs))
    if not isinstance(agent, RecurrentAgent):
        return outputs(policy(params, observation))["action"], None
    chosen, carry = policy(params, observation, agent.context(*past))
    return outputs(chosen)["action"], carry


class Evaluator:
    def __init__(self, settings: AgentSettings, agent: AnyAgent) -> None:
        self._settings, self._agent = settings, agent
        self._choose = kernels.jit(functools.partial(choose, agent))
        self._task_reward = jax.jit(self._agents_reward)
        self._has_task_reward = checks.has_task_reward(agent)

    def play_tasks(
        self, params: Tree, seed: int, abandoned: threading.Event
    ) -> dict[str, evaluation.Scores]:
        """A run's own evaluation."""
        games, tasks = self._settings.play.eval_episodes, self._agent.tasks() or {"": {}}
        return {
            name: self.play(params, games, seed, None, x, abandoned) for name, x in tasks.items()
        }

    def play(
        self,
        params: Tree,
        games: int,
        seed: int,
        on_screen: Callable[[np.ndarray], object] | None = None,
        task: dict[str, Tree] | None = None,
        abandoned: threading.Event | None = None,
        on_step: evaluation.OnStep | None = None,
        noise: Callable[[np.ndarray], np.ndarray] = lambda action: action,
    ) -> evaluation.Scores:
        """`task` is an entry of the agent's `tasks`: by default, the first."""
        agent, env = self._agent, self._settings.env
        task = {name: np.asarray(value) for name, value in (task or {}).items()}
        largest = min(games, evaluation.GAMES_AT_ONCE)
        spec, choose = env.spec().action, functools.partial(self._choose, params, task)

        def act(*inputs: Tree) -> tuple[np.ndarray, Tree]:
            if abandoned and abandoned.is_set():
                raise Interrupted
            action, carry = _padded(choose, largest, *inputs)
            return actions.checked(spec, noise(action)), carry

        policy: Any = lambda observation: act(observation, None)[0]  # noqa: E731
        if isinstance(agent, RecurrentAgent):
            policy = _Recurrent(agent, act)
        epsilon = self._settings.play.eval_epsilon
        reward = functools.partial(_padded, functools.partial(self._task_reward, task), largest)
        own = reward if self._has_task_reward else None
        return evaluation.evaluate(env, policy, games, seed, epsilon, on_screen, own, on_step)

    def _agents_reward(self, task: Tree, observation: Tree, action: Tree, step: TimeStep) -> Tree:
        inputs = checks.batched_task(self._agent, observation, task)
        return self._agent.task_reward(observation, action, step, **inputs)


def _padded(function: Callable[..., Tree], largest: int, *inputs: Tree) -> Tree:
    games = len(jax.tree.leaves(inputs)[0])
    size = largest if games > _SMALL_BATCH else min(largest, _SMALL_BATCH)
    padded = jax.tree.map(lambda x: np.resize(x, (size, *x.shape[1:])), inputs)
    return jax.tree.map(lambda x: np.asarray(x)[:games], function(*padded))


class _Recurrent:
    """Holds the carry of each game that is still playing."""

    def __init__(self, agent: RecurrentAgent, act: Callable[..., tuple[np.ndarray, Tree]]) -> None:
        self._agent, self._act = agent, act

    def begin(self, games: int) -> None:
        self._carry = jax.device_get(self._agent.initial_carry(games))

    def keep(self, games: np.ndarray) -> None:
        self._carry = jax.tree.map(lambda x: x[games], self._carry)

    def observe(self, step: TimeStep, action: np.ndarray) -> None:
        self._past = step.first, action, step.reward

    def __call__(self, observation: Tree) -> np.ndarray:
        action, self._carry = self._act(observation, (self._carry, *self._past))
        return action
