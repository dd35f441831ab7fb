"""Training games that can be saved, although the emulator cannot.

The same seeds and actions give the same frames, so the state of a pool is its action log. The pool
is rebuilt with new seeds at a fixed period, longer than any game, to keep that log short.
"""

import logging
import zlib

import numpy as np

from agents.types import TimeStep
from envs.pool import Pool, PoolConfig, training_seeds

_RECENT_GAMES = 32


class TrainingEnvs:
    """A pool that is stepped by `receive` and `send` in turn, and saved after a `send`."""

    _last: TimeStep

    def __init__(
        self,
        config: PoolConfig,
        seed: int,
        num_envs: int,
        period: int | None = None,
        share: tuple[int, int] = (0, 1),
    ) -> None:
        """`period` is the number of actions in each game between two rebuilds.

        `share` is (i, n): play the i-th of n equal parts of the `num_envs` games.
        """
        self._config, self._seed, self._num_envs = config, seed, num_envs
        own = num_envs // share[1]
        self._own = slice(share[0] * own, (share[0] + 1) * own)
        period = period or max(30_000, config.max_episode_steps + 1_000)
        self._actions = np.zeros((period, own), np.uint8)
        self._generation = self._sent = self._checksum = 0
        self._scores = np.zeros(_RECENT_GAMES, np.float32)
        self.finished = 0

    def start(self) -> None:
        """Starts the emulators, and brings them to where a restored state left them."""
        step = self._rebuild()
        for sent, action in enumerate(self._actions[: self._sent]):
            if sent:
                step = self._pool.receive()
            self._pool.send(action)
        if self._sent and _checksum(step) != self._checksum:
            logging.getLogger(__name__).warning(
                "This EnvPool plays the saved actions differently from the one that saved them. "
                "Training goes on with new games, so it is not the same as an unbroken run."
            )
            self._sent = len(self._actions)

    def receive(self) -> TimeStep:
        """The next time step. After a rebuild it is a reset step in every game."""
        if self._sent == len(self._actions):
            self._generation, self._sent = self._generation + 1, 0
            self._rebuild()
        self._last = self._pool.receive() if self._sent else self._last
        for score in self._last.score[self._last.game_over | self._last.time_limit]:
            self._scores[self.finished % _RECENT_GAMES] = score
            self.finished += 1
        self._checksum = _checksum(self._last)
        return self._last

    def send(self, action: np.ndarray) -> None:
        """Starts playing `action` in other threads."""
        self._actions[self._sent] = action
        self._sent += 1
        self._pool.send(action)

    def recent_scores(self) -> np.ndarray:
        """Raw scores of the last 32 finished games, or of as many as there are."""
        return self._scores[: self.finished]

    def state(self) -> dict[str, np.ndarray]:
        counters = (self._generation, self._sent, self._checksum, self.finished)
        return {"actions": self._actions, "scores": self._scores, "counters": np.array(counters)}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        """Takes back a `state`. The emulators follow at `start`."""
        self._actions, self._scores = state["actions"].copy(), state["scores"].copy()
        self._generation, self._sent, self._checksum, self.finished = state["counters"].tolist()

    def _rebuild(self) -> TimeStep:
        seeds = training_seeds(self._seed, self._num_envs, self._generation)
        self._pool = Pool(self._config, seeds[self._own])
        self._last = self._pool.reset()
        return self._last


def _checksum(step: TimeStep) -> int:
    return zlib.crc32(step.observation[:, -1].tobytes())
