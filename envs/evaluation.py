"""The evaluation protocol: fresh whole games and raw scores."""

import contextlib
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import numpy as np

from agents import actions
from agents.observations import ACTION_MASK
from agents.specs import Discrete
from agents.types import TimeStep, Tree
from envs.config import EnvConfig, Envs
from envs.seeds import evaluation_seeds

GAMES_AT_ONCE = 64

Reward = Callable[[Tree, np.ndarray, TimeStep], np.ndarray]
# Is given the numbers of the episodes that go on, their time step, their actions, and the next.
OnStep = Callable[[np.ndarray, TimeStep, np.ndarray, TimeStep], object]


class Scores(NamedTuple):
    """Each game's raw score and length in steps, and whether the time limit cut it off."""

    returns: list[float]
    lengths: list[int]
    timed_out: list[bool]

    @classmethod
    def joined(cls, parts: Sequence["Scores"]) -> "Scores":
        return cls(*([x for part in field for x in part] for field in zip(*parts, strict=True)))

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))

    def describe(self) -> dict[str, object]:
        return {"mean_return": self.mean, **self._asdict(), "timeouts": sum(self.timed_out)}


@runtime_checkable
class Remembers(Protocol):
    """A policy with a memory of each game in its batch."""

    def begin(self, games: int) -> None: ...

    def keep(self, games: np.ndarray) -> None:
        """Drops the games where the mask `games` is false."""

    def observe(self, step: TimeStep, action: np.ndarray) -> None:
        """Called before the policy, with its time step and the actions that led there."""
        return


def evaluate(
    config: EnvConfig,
    policy: Callable[[Tree], np.ndarray],
    games: int,
    seed: int = 0,
    epsilon: float = 0.0,
    on_screen: Callable[[np.ndarray], object] | None = None,
    reward: Reward | None = None,
    on_step: OnStep | None = None,
) -> Scores:
    """Plays `games` games to their ends, each in an environment of its own.

    Taking the first games to finish from a shared pool would favour short ones. A game's course
    depends on `seed` and its place in the list alone, so more games extend the same list.

    Args:
        config: The game and its protocol.
        policy: Observations to actions. The batch shrinks as games end, which one that
            `Remembers` is told.
        games: How many to play.
        seed: No seed shares a game with another, or with training.
        epsilon: The chance of a random legal action at each step.
        on_screen: Called with each screen of the first game.
        reward: To sum in place of the game's own: from observations, actions and the time steps
            that they led to, to [games].
        on_step: Called after each step.
    """
    seeds = evaluation_seeds(seed, games)
    spec, results = config.spec().action, []
    for start in range(0, games, GAMES_AT_ONCE):
        wave = seeds[start : start + GAMES_AT_ONCE]
        film = None if start else on_screen
        with contextlib.closing(config.make(wave, render=film is not None)) as pool:
            results += _play(pool, policy, wave, spec, epsilon, film, reward, on_step)
    returns, lengths, timed_out = zip(*results, strict=True)
    return Scores(list(returns), list(lengths), list(timed_out))


def _play(
    pool: Envs,
    policy: Callable[[Tree], np.ndarray],
    seeds: list[int],
    spec: Any,
    epsilon: float,
    on_screen: Callable[[np.ndarray], object] | None,
    reward: Reward | None,
    on_step: OnStep | None,
) -> list[tuple[float, int, bool]]:
    rng = [np.random.default_rng(seed) for seed in seeds]
    playing, lengths = np.arange(len(seeds)), np.zeros(len(seeds), int)
    results = {}
    if memory := policy if isinstance(policy, Remembers) else None:
        memory.begin(len(seeds))
    step, action = pool.reset(), actions.blank(spec, len(seeds))
    while len(playing):
        if on_screen and playing[0] == 0:
            on_screen(pool.render())
        if memory:
            memory.observe(step, action)
        action = np.array(policy(step.observation))
        for index, game in enumerate(playing):
            if epsilon and rng[game].random() < epsilon:
                action[index] = _random_action(rng[game], step.observation, index, spec)
        before, step = step, pool.step(action)
        score, seen = before.score, before.observation
        if on_step:
            on_step(playing, before, action, step)
        if reward:
            step = step._replace(score=score + np.where(step.first, 0, reward(seen, action, step)))
        lengths[playing] += ~step.first
        # A game that ends during the no-ops after a lost life shows only as a new game.
        ended = step.game_over | step.time_limit | step.new_game
        if ended.any():
            score = np.where(step.new_game, score, step.score)
            for index, game in zip(np.flatnonzero(ended).tolist(), playing[ended], strict=True):
                timed_out = bool(step.time_limit[index])
                results[int(game)] = float(score[index]), int(lengths[game]), timed_out
            pool.keep(~ended)
            if memory:
                memory.keep(~ended)
            left = jax.tree.map(operator.itemgetter(~ended), (playing, step, action))
            playing, step, action = left
    return [results[game] for game in range(len(seeds))]


def _random_action(rng: np.random.Generator, observation: Tree, row: int, spec: Any) -> Tree:
    """A legal action. Where the observation marks none as legal, all are."""
    has_mask = isinstance(observation, Mapping) and ACTION_MASK in observation
    mask = observation[ACTION_MASK][row] if has_mask else None
    if not isinstance(spec, Discrete):
        return actions.at_random(spec, rng.random((1, actions.width(spec))), mask)[0]
    if mask is not None and len(legal := np.flatnonzero(mask > 0)):
        return legal[rng.integers(len(legal))]
    return int(rng.integers(spec.count))
