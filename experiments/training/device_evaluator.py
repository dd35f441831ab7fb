"""Evaluation in one compiled loop, for environments on the device."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from agents import actions, checks, device_envs, observations
from agents.agent import AnyAgent, RecurrentAgent
from agents.device_envs import Faults
from agents.training import Past
from agents.types import TimeStep, Tree
from envs.device import episode_keys
from envs.evaluation import Scores
from envs.seeds import evaluation_seeds
from experiments.hardware import kernels
from experiments.training.agent_settings import AgentSettings, MakeAgent
from experiments.training.evaluator import Evaluator, choose


class Result(NamedTuple):
    """Each array is [episodes, ...]."""

    score: Array
    length: Array
    timed_out: Array
    faults: Faults

    def scores(self, env: observations.EnvSpec) -> Scores:
        self.faults.check(env)
        return Scores(*(np.asarray(field).tolist() for field in self[:3]))


class _Playing(NamedTuple):
    count: Array  # type: ignore[assignment]  # It hides tuple.count.
    keys: Array
    state: Tree
    step: TimeStep
    past: Past | None
    playing: Array
    result: Result


class DeviceEvaluator:
    """As with `Evaluator`, a game's course depends on the seed and its place in the list alone."""

    def __init__(self, settings: AgentSettings, agent: AnyAgent) -> None:
        self._agent, self._epsilon = agent, settings.play.eval_epsilon
        self._env, self._limit = settings.env.pure(), settings.env.time_limit()
        self._spec, self._config = settings.env.spec(), settings.env
        self._episodes = settings.play.eval_episodes

    def play_tasks(self, params: Tree, seed: int, abandoned: object) -> dict[str, Scores]:
        """A run's own evaluation."""
        tasks = self._agent.tasks() or {"": {}}
        return {name: self.play(params, self._episodes, seed, None, x) for name, x in tasks.items()}

    def play(
        self,
        params: Tree,
        games: int,
        seed: int,
        on_screen: Callable[[np.ndarray], object] | None = None,
        task: dict[str, Tree] | None = None,
    ) -> Scores:
        """`task` is an entry of the agent's `tasks`: by default, the first."""
        seeds, jit = np.array(evaluation_seeds(seed, games), np.uint32), kernels.jit
        task = {name: np.asarray(value) for name, value in (task or {}).items()}
        if on_screen:
            now, step = jit(self._begin)(seeds), jit(self._step)
            while now.playing[0] and now.count < self._limit:
                on_screen(self._config.draw(np.asarray(now.step.observation)[0]))
                now = step(params, task, now)
        return jit(self.results)(params, seeds, task).scores(self._spec)

    def results(self, params: Tree, seeds: Array, task: dict[str, Tree]) -> Result:
        """A pure function that plays a whole game for each of `seeds`."""
        end = jax.lax.while_loop(
            lambda now: now.playing.any() & (now.count < self._limit),
            lambda now: self._step(params, task, now),
            self._begin(seeds),
        )
        return end.result._replace(timed_out=end.result.timed_out | end.playing)

    def _begin(self, seeds: Array) -> _Playing:
        keys, first_keys = episode_keys(seeds)
        zeros, past = jnp.zeros(len(seeds), jnp.int32), None
        state, step = device_envs.reset(self._env, first_keys)
        faults = device_envs.first_faults(self._env, step)
        if isinstance(self._agent, RecurrentAgent):
            past = Past(self._agent.initial_carry(len(seeds)), faults.action)
        result = Result(zeros.astype(jnp.float32), zeros, zeros > 0, faults)
        return _Playing(jnp.int32(0), keys, state, step, past, zeros == 0, result)

    def _step(self, params: Tree, task: dict[str, Tree], now: _Playing) -> _Playing:
        seen, past, fold_in = now.step, now.past, jax.vmap(jax.random.fold_in, (0, None))
        recent = past and (past.carry, seen.first, past.action, seen.reward)
        chosen, carry = choose(self._agent, params, task, seen.observation, recent)
        action = chosen = chosen.astype(now.result.faults.action.dtype)
        if self._epsilon:
            # The environments' own keys count up from 0, and these count down.
            action = self._explored(fold_in(now.keys, ~now.count), action, seen.observation)
        keys = fold_in(now.keys, now.count)
        state, step = device_envs.step(self._env, keys, now.state, seen, action)
        score = step.score
        if checks.has_task_reward(self._agent):
            inputs = checks.batched_task(self._agent, seen.observation, task)
            reward = self._agent.task_reward(seen.observation, action, step, **inputs)
            score = now.result.score + reward
        faults = device_envs.noted(self._env, now.result.faults, chosen, step)
        new = Result(score, now.result.length + 1, step.time_limit, faults)
        result = device_envs.where(now.playing, new, now.result)
        playing = now.playing & ~(step.game_over | step.time_limit)
        past = past and Past(carry, action)
        return _Playing(now.count + 1, now.keys, state, step, past, playing, result)

    def _explored(self, keys: Array, action: Array, seen: Tree) -> Array:
        spec, count = self._spec.action, self._spec.num_actions
        size = 2 if count else 1 + actions.width(spec)
        uniform = jax.vmap(lambda key: jax.random.uniform(key, (size,)))(keys)
        if count:
            return observations.explored(action, seen, count, uniform.T, self._epsilon)
        random = actions.at_random(spec, uniform[:, 1:], observations.action_mask(seen))
        return device_envs.where(uniform[:, 0] < self._epsilon, random, action)


def evaluator_for(
    settings: AgentSettings, make_agent: MakeAgent, env: observations.EnvSpec
) -> Evaluator | DeviceEvaluator:
    kind = DeviceEvaluator if settings.env.on_device else Evaluator
    return kind(settings, settings.build(make_agent, env))
