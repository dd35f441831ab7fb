"""A seed for each environment, such that no two runs or evaluations share a game."""

import numpy as np

_TRAINING, _EVALUATION, _RESET = 0, 1, 2


def training_seeds(seed: int, num_envs: int, generation: int = 0) -> list[int]:
    """A seed for each environment. EnvPool's own `seed + i` would share games between runs."""
    return _seeds(seed, (_TRAINING, generation), num_envs)


def evaluation_seeds(seed: int, games: int) -> list[int]:
    """A seed for each game, apart from those of training. More games extend the same list."""
    return _seeds(seed, (_EVALUATION,), games)


def next_seeds(seeds: list[int]) -> list[int]:
    """The seeds of the new games that another `reset` begins."""
    return [_seeds(int(seed) % 2**32, (_RESET,), 1)[0] for seed in seeds]


def _seeds(seed: int, stream: tuple[int, ...], count: int) -> list[int]:
    return (np.random.SeedSequence(seed, spawn_key=stream).generate_state(count) >> 1).tolist()
