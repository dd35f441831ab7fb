"""Whether playing an action log again will fit into the time that a resume may take."""

import contextlib
import math
import os
import time
from collections.abc import Callable

import numpy as np

from envs.config import EnvConfig

# An estimate follows every hiccup of the machine until play has taken this share of the limit.
# After half as much play it must be twice the limit to count, and so on, up to `_MOST_DOUBT`.
_TRUSTED_SHARE, _MOST_DOUBT = 0.2, 5
_TRIAL_GAMES_PER_CORE, _TRIAL_DOUBT = 4, 1.5


class TooSlow(Exception):
    def __init__(self, seconds: float) -> None:
        super().__init__(seconds)
        self.seconds = seconds


class Deadline:
    """Raises `TooSlow` as soon as `steps` are seen to need more than `seconds`. 0 is no limit.

    It never does when starting new games would take longer than the rest.
    """

    def __init__(self, seconds: float, steps: int, show: Callable[[int, int], None]) -> None:
        self._seconds, self._steps, self._show = seconds or math.inf, steps, show
        self._trusted = _TRUSTED_SHARE * self._seconds
        self._began = self._playing = time.monotonic()
        self._making, self._played = 0.0, 0

    def try_a_few(self, config: EnvConfig, seeds: list[int], actions: np.ndarray) -> None:
        """For games that are slow to make: times a few, before all of them are made in vain."""
        few = _TRIAL_GAMES_PER_CORE * (os.cpu_count() or 1)
        if self._seconds == math.inf or len(seeds) < 4 * few:
            return
        with contextlib.closing(config.make(seeds[:few])) as pool:
            pool.reset()
            made, played = time.monotonic(), 0
            for action in actions[:, :few]:
                pool.step(action)
                played += few
                if time.monotonic() - made > self._trusted / _MOST_DOUBT:
                    break
        making = (made - self._began) * len(seeds) / few
        if (rest := (time.monotonic() - made) * self._steps / played) > making:
            self._judge(making + rest, _TRIAL_DOUBT)
        self._playing = time.monotonic()

    def made(self) -> None:
        """The games have been made, and play begins."""
        self._making, self._playing = time.monotonic() - self._playing, time.monotonic()

    def played(self, steps: int) -> None:
        self._played += steps
        self._show(self._played, self._steps)
        seconds = time.monotonic() - self._playing
        rest = seconds * (self._steps - self._played) / self._played
        if seconds > self._trusted / _MOST_DOUBT and rest > self._making:
            self._judge(rest, max(1, self._trusted / seconds))

    def _judge(self, rest: float, doubt: float) -> None:
        if (total := time.monotonic() - self._began + rest) > doubt * self._seconds:
            raise TooSlow(total)
