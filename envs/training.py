"""Training games that can be saved, although the emulator cannot.

The same seeds and actions give the same steps, so the state of a game is its action log. To keep
that short, a new generation of seeds begins at a fixed period. On Atari each slot of the batch
moves to it when its game ends. Elsewhere all move at once, at a period longer than any game.
"""

import logging
import math
import time
import zlib
from collections.abc import Callable, Sequence

import jax
import numpy as np

from agents.actions import smallest_dtype
from agents.settings import InputError
from agents.types import TimeStep
from envs.atari import AtariConfig
from envs.cartpole import CartPoleConfig
from envs.config import EnvConfig
from envs.generations import Generations
from envs.seeds import training_seeds

Show = Callable[[int, int], None]

_RECENT_GAMES = 32
# Making an Atari emulator costs as much as 200 of its steps, which is 2% of the longest period.
_LONGEST_PERIOD, _SHORTEST_PERIOD = 10_000, 2_000
# So much `learning` takes a CPU at least as long as an Atari step.
_LEARNING_PER_STEP = 2e6


class _TooSlow(Exception):
    pass


class TrainingEnvs:
    """A pool that is stepped by `receive` and `send` in turn, and saved after a `send`.

    Args:
        config: The environment.
        seed: The run's. With several, each has its own games, one after the other in the batch.
        num_envs: The games of one seed, in the whole run.
        period: The number of actions in each slot between two generations.
        share: (i, n), to play the i-th of n equal parts of the `num_envs` games.
        learning: Parameters times the examples that a CPU learns from, for each step. A run that
            spends its time on those can afford a shorter period.

    Attributes:
        finished: For each seed, the games that have.
        actions: For each seed, the time steps that were no reset steps.
    """

    _last: TimeStep

    def __init__(
        self,
        config: EnvConfig,
        seed: int | Sequence[int],
        num_envs: int,
        period: int | None = None,
        share: tuple[int, int] = (0, 1),
        learning: float = 0,
    ) -> None:
        self._config, self._run_seeds, self._num_envs = config, np.ravel(seed).tolist(), num_envs
        seeds = len(self._run_seeds)
        own = seeds * num_envs // share[1]
        self._own = slice(share[0] * own, (share[0] + 1) * own)
        self._is_atari = isinstance(config, AtariConfig)
        self._period = period or _period(config, learning)
        self._action = config.spec().action
        self._action_type = smallest_dtype(self._action)
        # Checkpoints of these two hold the checksum of the newest frame alone.
        newest_only = isinstance(config, AtariConfig | CartPoleConfig)
        self._update_checksum = _newest_frame_checksum if newest_only else _running_checksum
        # `sent` counts from the newest generation's beginning. A slot's log begins at `joined`.
        self._generation = self._sent = self._checksum = 0
        self._actions: list[np.ndarray] = []
        self._joined = np.zeros(own, int)
        self._pools = Generations(config, self._seeds, np.zeros(own, int))
        self._started = False
        self._scores = np.zeros((seeds, _RECENT_GAMES), np.float32)
        self.finished, self.actions = np.zeros((2, seeds), int)

    def start(
        self,
        seconds: float = 0,
        show: Show = lambda done, total: None,
        is_edited: bool = False,
    ) -> str:
        """Starts the emulators, once, and brings them to where a restored state left them.

        If they cannot get there, they begin new games. It then warns, and returns the cause.

        Args:
            seconds: The time that this may take, or 0 for any.
            show: Is told how many steps have been played again, and how many there are.
            is_edited: The user's code has changed. Games that it has changed are then refused.
        """
        if self._started:
            return ""
        self._started = True
        if not self._actions:
            self._last = self._pools.open(self._generation)
            return ""
        remedy, deadline = "", time.monotonic() + (seconds or math.inf)
        try:
            first, error = self._replay(deadline, show)
            if not error and first[-1] == self._checksum:
                return ""
            if error or is_edited:
                self._refuse_if_repeated(first, error, deadline, show)
            cause = (
                f"{self._config.name} plays the saved actions differently this time: it is not "
                "deterministic given its seed, or its version has changed."
            )
        except _TooSlow:
            cause = (
                f"Restoring the environments of {self._config.name} takes more than "
                f"--resume_seconds={seconds:g}."
            )
            remedy = " Without that flag, a resume waits until they are restored exactly."
        logging.getLogger(__name__).warning(
            f"{cause} Training continues with new episodes, so it will differ from an "
            f"uninterrupted run.{remedy}"
        )
        self._generation, self._sent = self._generation + 1, 0
        self._move_all()
        return cause

    def receive(self) -> TimeStep:
        """The next time step. It is a reset step in each slot that joins a new generation."""
        if self._sent >= self._period:
            self._generation, self._sent = self._generation + 1, 0
            if not self._is_atari:
                self._move_all()
        if self._actions:
            before, self._last = self._last, self._pools.receive(self._last)
            if self._is_atari:
                self._move(before.game_over | before.time_limit)
        for slot in np.flatnonzero(self._last.game_over | self._last.time_limit).tolist():
            seed = slot // self._num_envs
            self._scores[seed, self.finished[seed] % _RECENT_GAMES] = self._last.score[slot]
            self.finished[seed] += 1
        self.actions += (~self._last.first).reshape(len(self.actions), -1).sum(axis=1)
        self._checksum = self._update_checksum(self._last, self._checksum if self._actions else 0)
        return self._last

    def send(self, action: np.ndarray) -> None:
        """Starts playing `action`, in other threads where the environment has them."""
        self._actions.append(np.array(action, self._action_type))
        self._sent += 1
        self._pools.send(action)

    def close(self) -> None:
        """Frees the environments. The `state` can still be saved."""
        self._pools.close()

    def recent_scores(self, seed_index: int = 0) -> np.ndarray:
        """Raw scores of the last 32 finished games, or of as many as there are."""
        return self._scores[seed_index, : self.finished[seed_index]]

    def state(self) -> dict[str, np.ndarray]:
        """`actions` has any number of rows."""
        return {
            "actions": self._log(),
            "actions_played": self.actions.squeeze().copy(),
            "scores": self._scores.flatten(),
            "counters": np.array((self._generation, self._sent, self._checksum, *self.finished)),
            "slots": np.stack([self._pools.ages, self._joined]),
        }

    def restore(self, state: dict[str, np.ndarray]) -> None:
        """Takes back a `state`. The emulators follow at `start`."""
        self._generation, self._sent, self._checksum = state["counters"][:3].tolist()
        self.finished[:], self.actions[:] = state["counters"][3:], state["actions_played"]
        self._scores[:] = state["scores"].reshape(self._scores.shape)
        ages, self._joined = state["slots"].copy()
        self._actions = list(state["actions"].copy())
        self._pools = Generations(self._config, self._seeds, ages)

    def _seeds(self, generation: int) -> list[int]:
        each = (training_seeds(seed, self._num_envs, generation) for seed in self._run_seeds)
        return [seed for seeds in each for seed in seeds][self._own]

    def _log(self) -> np.ndarray:
        shape = -1, len(self._joined), *self._action.shape
        return np.array(self._actions, self._action_type).reshape(shape)

    def _move_all(self) -> None:
        self.close()
        self._actions, self._joined = [], np.zeros_like(self._joined)
        ages = np.full_like(self._joined, self._generation)
        self._pools = Generations(self._config, self._seeds, ages)
        self._last = self._pools.open(self._generation)

    def _move(self, ended: np.ndarray) -> None:
        moving = ended & (self._pools.ages < self._generation)
        if moving.any():
            self._last = self._pools.move(self._last, moving, self._generation)
            self._joined[moving] = len(self._actions)
            del self._actions[: self._joined.min()]
            self._joined -= self._joined.min()

    def _refuse_if_repeated(
        self, first: list[int], error: Exception | None, deadline: float, show: Show
    ) -> None:
        """An environment that is not deterministic may go astray, where an action is illegal.

        One that plays the same again is deterministic, so its code has changed or it has failed.
        """
        if any(a != b for a, b in zip(first, self._replay(deadline, show)[0], strict=False)):
            return
        raise error or InputError(
            f"{self._config.name} plays the saved actions differently since its code was edited. "
            "Undo the edit (the run's folder has a copy in code/), or start a new --workdir, where "
            "--init_from can take this run's policy."
        )

    def _replay(self, deadline: float, show: Show) -> tuple[list[int], Exception | None]:
        """Plays the logged actions. Returns the checksum after each, and any error that ended it.

        All slots begin together, which keeps the cores busy, and each waits at the end of its log.
        """
        self.close()
        log, pools, slots = self._log(), self._pools, np.arange(len(self._joined))
        # The step that follows a slot's last action has not been received yet.
        lengths = len(log) - 1 - self._joined
        done, total, ends = 0, int(lengths.sum()), set(lengths.tolist())
        self._last = pools.open(self._generation)
        checksums, playing = [self._update_checksum(self._last, 0)], slots >= 0
        for count in range(lengths.max()):
            if time.monotonic() > deadline:
                raise _TooSlow
            if count in ends:
                pools.select(playing := lengths > count)
            try:
                pools.send(log[self._joined + np.minimum(count, lengths), slots])
                self._last = pools.receive(self._last)
            except Exception as error:
                return checksums, error
            checksums.append(self._update_checksum(self._last, checksums[-1]))
            show(done := done + int(np.count_nonzero(playing)), total)
        if checksums[-1] == self._checksum:
            pools.select(slots >= 0)
            pools.send(log[-1])
        return checksums, None


def _period(config: EnvConfig, learning: float) -> int:
    if not isinstance(config, AtariConfig):
        return max(30_000, config.time_limit() + 1_000)
    return max(_SHORTEST_PERIOD, round(_LONGEST_PERIOD / max(1, learning / _LEARNING_PER_STEP)))


def _newest_frame_checksum(step: TimeStep, before: int) -> int:
    return zlib.crc32(step.observation[:, -1].tobytes())


def _running_checksum(step: TimeStep, before: int) -> int:
    """Covers every step of the generation: a small world often shows the same one by chance."""
    for array in jax.tree.leaves((step.observation, step.reward, step.discount, step.first)):
        before = zlib.crc32(array.tobytes(), before)
    return before
