"""Training games that can be saved, although the emulator cannot.

The same seeds and actions give the same steps, so the state of a pool is its action log. The pool
is rebuilt with new seeds at a fixed period, longer than any game, to keep that log short.
"""

import contextlib
import logging
import zlib

import jax
import numpy as np

from agents.types import TimeStep
from envs.atari import AtariConfig
from envs.cartpole import CartPoleConfig
from envs.config import EnvConfig, Envs
from envs.seeds import training_seeds

_RECENT_GAMES = 32


class TrainingEnvs:
    """A pool that is stepped by `receive` and `send` in turn, and saved after a `send`."""

    _last: TimeStep
    _pool: Envs

    def __init__(
        self,
        config: EnvConfig,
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
        period = period or max(30_000, config.time_limit() + 1_000)
        self._actions = np.zeros((period, own), np.min_scalar_type(config.spec().num_actions - 1))
        # Checkpoints of these two hold the checksum of the newest frame alone.
        newest_only = isinstance(config, AtariConfig | CartPoleConfig)
        self._update_checksum = _newest_frame_checksum if newest_only else _running_checksum
        self._open = contextlib.ExitStack()
        self._generation = self._sent = self._checksum = 0
        self._scores = np.zeros(_RECENT_GAMES, np.float32)
        self.finished = 0

    def start(self) -> None:
        """Starts the emulators, and brings them to where a restored state left them."""
        self._rebuild()
        if self._sent and not self._replay():
            logging.getLogger(__name__).warning(
                f"{self._config.name} plays the saved actions differently this time: it is not "
                "deterministic given its seed, or its code or version has changed. Training goes "
                "on with new games, so it is not the same as an unbroken run."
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
        self._checksum = self._update_checksum(self._last, self._checksum if self._sent else 0)
        return self._last

    def send(self, action: np.ndarray) -> None:
        """Starts playing `action`, in other threads where the environment has them."""
        self._actions[self._sent] = action
        self._sent += 1
        self._pool.send(action)

    def close(self) -> None:
        """Frees the environments. The `state` can still be saved."""
        self._open.close()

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

    def _rebuild(self) -> None:
        self.close()
        seeds = training_seeds(self._seed, self._num_envs, self._generation)
        self._pool = self._config.make(seeds[self._own])
        self._open.callback(self._pool.close)
        self._last = self._pool.reset()

    def _replay(self) -> bool:
        """Plays the logged actions, and says whether they led to the same steps as before."""
        checksum = self._update_checksum(self._last, 0)
        try:
            for action in self._actions[: self._sent - 1]:
                checksum = self._update_checksum(self._pool.step(action), checksum)
        except Exception:
            # These actions once ran without an error. In another game they may be illegal.
            return False
        self._pool.send(self._actions[self._sent - 1])
        return checksum == self._checksum


def _newest_frame_checksum(step: TimeStep, before: int) -> int:
    return zlib.crc32(step.observation[:, -1].tobytes())


def _running_checksum(step: TimeStep, before: int) -> int:
    """Covers every step since the rebuild: a small world often shows the same one by chance."""
    for array in jax.tree.leaves((step.observation, step.reward, step.discount, step.first)):
        before = zlib.crc32(array.tobytes(), before)
    return before
