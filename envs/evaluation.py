"""The evaluation protocol: fresh whole games and raw scores."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from envs.pool import Pool, PoolConfig, evaluation_seeds

GAMES_AT_ONCE = 64


class Scores(NamedTuple):
    """Each game's raw score and length in steps, and whether the time limit cut it off."""

    returns: list[float]
    lengths: list[int]
    timed_out: list[bool]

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


def evaluate(
    config: PoolConfig,
    policy: Callable[[np.ndarray], np.ndarray],
    games: int,
    seed: int = 0,
    epsilon: float = 0.0,
    on_screen: Callable[[np.ndarray], object] | None = None,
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
        epsilon: The chance of a random action at each step.
        on_screen: Called with each screen of the first game.
    """
    seeds = evaluation_seeds(seed, games)
    results = []
    for start in range(0, games, GAMES_AT_ONCE):
        wave = seeds[start : start + GAMES_AT_ONCE]
        results += _play(config, policy, wave, epsilon, None if start else on_screen)
    returns, lengths, timed_out = zip(*results, strict=True)
    return Scores(list(returns), list(lengths), list(timed_out))


def _play(
    config: PoolConfig,
    policy: Callable[[np.ndarray], np.ndarray],
    seeds: list[int],
    epsilon: float,
    on_screen: Callable[[np.ndarray], object] | None,
) -> list[tuple[float, int, bool]]:
    pool = Pool(config, seeds, render=on_screen is not None)
    num_actions = len(config.action_meanings())
    rng = [np.random.default_rng(seed) for seed in seeds]
    playing, lengths = np.arange(len(seeds)), np.zeros(len(seeds), int)
    results = {}
    if isinstance(policy, Remembers):
        policy.begin(len(seeds))
    step = pool.reset()
    observation, score = step.observation, step.score
    while len(playing):
        if on_screen and playing[0] == 0:
            on_screen(pool.render())
        action = np.array(policy(observation))
        for index, game in enumerate(playing):
            if epsilon and rng[game].random() < epsilon:
                action[index] = rng[game].integers(num_actions)
        step = pool.step(action)
        lengths[playing] += ~step.first
        # A game that ends during the no-ops after a lost life shows only as a new game.
        ended = step.game_over | step.time_limit | step.new_game
        observation, score = step.observation, np.where(step.new_game, score, step.score)
        if ended.any():
            for index, game in zip(np.flatnonzero(ended).tolist(), playing[ended], strict=True):
                results[int(game)] = (
                    float(score[index]),
                    int(lengths[game]),
                    bool(step.time_limit[index]),
                )
            pool.keep(~ended)
            if isinstance(policy, Remembers):
                policy.keep(~ended)
            playing, observation, score = playing[~ended], observation[~ended], score[~ended]
    return [results[game] for game in range(len(seeds))]
