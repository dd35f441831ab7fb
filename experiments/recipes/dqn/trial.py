"""Short games that show whether a policy plays better than chance."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from agents.types import Tree
from envs.atari import AtariConfig
from envs.evaluation import evaluate

GAMES = 4
_RANDOM_GAMES = 8


class Trial(NamedTuple):
    """The policy's mean score, and the mean and the best of random play's."""

    steps: int
    score: float
    random_mean: float
    random_best: float
    one_action: bool

    @property
    def beats_chance(self) -> bool:
        # Half of all useless policies beat the mean. In some games, holding one key beats the best.
        return self.score > self.random_best and not self.one_action


def play(policy: Callable[[Tree, Tree], Tree], params: Tree, env: AtariConfig, steps: int) -> Trial:
    """Plays `policy(params, observations)` in games that are cut off after `steps`."""
    env = dataclasses.replace(env, max_episode_steps=min(steps, env.max_episode_steps))
    policy, params = jax.jit(policy), jax.device_put(params)
    taken: set[int] = set()

    def act(observation: np.ndarray) -> np.ndarray:
        # The batch shrinks as games end, and one size compiles once.
        padded = np.resize(observation, (GAMES, *observation.shape[1:]))
        actions = np.asarray(policy(params, padded))[: len(observation)]
        taken.update(actions.tolist())
        return actions

    score = evaluate(env, act, GAMES).mean
    random = evaluate(env, lambda seen: np.zeros(len(seen), int), _RANDOM_GAMES, epsilon=1.0)
    return Trial(env.max_episode_steps, score, random.mean, max(random.returns), len(taken) == 1)
