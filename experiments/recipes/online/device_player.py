"""Evaluation in one compiled loop, for environments on the device."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from agents import observations
from agents.agent import RecurrentAgent
from agents.types import Tree
from envs.device import Game, check_fault, fault
from envs.evaluation import Scores
from envs.seeds import evaluation_seeds
from experiments.recipes.online import shapes, steps
from experiments.recipes.online.player import check_range, choose
from experiments.recipes.online.settings import AnyAgent, OnlineSettings
from experiments.runtime import kernels


class Result(NamedTuple):
    """Each field is [games]. `wrong` is an action that was out of range, or else 0.

    `fault` is as `envs.device.fault` gives it.
    """

    score: Array
    length: Array
    timed_out: Array
    wrong: Array
    fault: Array

    def scores(self, env: observations.EnvSpec) -> Scores:
        check_fault(self.fault, env.name)
        check_range(np.asarray(self.wrong), env.num_actions)
        return Scores(*(np.asarray(field).tolist() for field in self[:3]))


class _Playing(NamedTuple):
    count: Array  # type: ignore[assignment]  # It hides tuple.count.
    keys: Array
    games: Game
    past: steps.Past | None
    playing: Array
    result: Result


class DevicePlayer:
    """As with `Player`, a game's course depends on the seed and its place in the list alone."""

    def __init__(self, settings: OnlineSettings, agent: AnyAgent) -> None:
        self._agent, self._epsilon = agent, settings.play.eval_epsilon
        self._env, self._limit = settings.env.functions(), settings.env.time_limit()
        self._spec, self._num_actions = settings.spec(), settings.spec().num_actions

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
        if on_screen and self._env.draw:
            now, step = jit(self._begin)(seeds), jit(self._step)
            while now.playing[0] and now.count < self._limit:
                on_screen(self._env.draw(np.asarray(now.games.step.observation)[0]))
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
        zeros, past = jnp.zeros(len(seeds), jnp.int32), None
        if isinstance(self._agent, RecurrentAgent):
            past = steps.Past(self._agent.initial_carry(len(seeds)), zeros)
        result = Result(zeros.astype(jnp.float32), zeros, zeros > 0, zeros, zeros)
        return _Playing(jnp.int32(0), *self._env.begin(seeds), past, zeros == 0, result)

    def _step(self, params: Tree, task: dict[str, Tree], now: _Playing) -> _Playing:
        step, past = now.games.step, now.past
        recent = past and (past.carry, step.first, past.action, step.reward)
        action, carry = choose(self._agent, params, task, step.observation, recent)
        action = action.astype(jnp.int32)
        wrong = jnp.where((action < 0) | (action >= self._num_actions), action, now.result.wrong)
        if self._epsilon:
            # The environments' own keys count up from 0, and these count down.
            keys = jax.vmap(jax.random.fold_in, (0, None))(now.keys, ~now.count)
            uniform = jax.vmap(lambda key: jax.random.uniform(key, (2,)))(keys)
            legal = observations.action_mask(step.observation)
            choices = self._num_actions if legal is None else legal
            random = observations.random_action(uniform[:, 1], choices)
            action = jnp.where(uniform[:, 0] < self._epsilon, random, action)
        games = self._env.advance(now.keys, now.count, now.games, action)
        before, step = step.observation, games.step
        score = step.score
        if shapes.has_task_reward(self._agent):
            inputs = shapes.batched_task(self._agent, before, task)
            score = now.result.score + self._agent.task_reward(before, action, step, **inputs)
        faults = jnp.stack([now.result.fault, fault(now.games.step), fault(step)]).max(axis=0)
        new = Result(score, now.result.length + 1, step.time_limit, wrong, faults)
        return _Playing(
            now.count + 1,
            now.keys,
            games,
            past and steps.Past(carry, action),
            now.playing & ~(step.game_over | step.time_limit),
            jax.tree.map(lambda x, old: jnp.where(now.playing, x, old), new, now.result),
        )
