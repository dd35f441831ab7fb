"""Greedy play with given parameters."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from agents.types import Tree
from envs import evaluation
from experiments.recipes.dqn.backend import Backend
from experiments.recipes.dqn.methods import make_method
from experiments.recipes.dqn.settings import QSettings

# Evaluation's batch shrinks as games end. It is padded to one of two sizes, to compile twice.
_SMALL_BATCH = 4


class Player:
    def __init__(self, settings: QSettings, policy: Callable[..., Tree] | None = None) -> None:
        """`policy(params, observations)` plays in place of the agent that `settings` describe."""
        self._settings = settings
        backend = Backend(settings.backend)
        q_values = make_method(settings, **backend.network_options).agent.q_values
        self._greedy = jax.jit(policy or (lambda *both: q_values(*both).argmax(axis=1)))

    def protocol(self) -> dict[str, Any]:
        return self._settings.env.protocol() | {"epsilon": self._settings.play.eval_epsilon}

    def play(
        self,
        params: Tree,
        games: int,
        seed: int,
        on_screen: Callable[[np.ndarray], object] | None = None,
    ) -> evaluation.Scores:
        policy = functools.partial(self._act, params, min(games, evaluation.GAMES_AT_ONCE))
        epsilon = self._settings.play.eval_epsilon
        return evaluation.evaluate(self._settings.env, policy, games, seed, epsilon, on_screen)

    def _act(self, params: Tree, largest: int, observation: np.ndarray) -> np.ndarray:
        size = largest if len(observation) > _SMALL_BATCH else min(largest, _SMALL_BATCH)
        padded = np.resize(observation, (size, *observation.shape[1:]))
        return np.asarray(self._greedy(params, padded))[: len(observation)]
