"""What was played, as episodes to store: from a policy's play, or from a replay's ring."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from gymnasium import Space, spaces

from agents import actions
from agents.observations import EnvSpec, Image, Integers
from agents.replay import ring as rings
from agents.specs import Bounded, Discrete
from agents.types import TimeStep, Tree
from envs.config import EnvConfig
from envs.datasets.episodes import Episode, Episodes
from envs.evaluation import OnStep

# Episodes are played side by side, and held until the longest has ended.
_MOST_AT_ONCE, _MOST_BYTES = 16, 5e8


class Tape(NamedTuple):
    """One environment's time steps, [rows, ...], with the fields that a ring has."""

    frame: Tree
    age: np.ndarray
    reward: np.ndarray
    discount: np.ndarray
    first: np.ndarray
    action: np.ndarray

    def spans(self, start: int = 0) -> list[tuple[int, int]]:
        """The first and last row of each episode. One ends wherever a return does."""
        is_move = ~self.first & (np.arange(len(self.first)) > start)
        goes_on = np.append(is_move[1:], False) & (self.discount != 0)
        begins = is_move & ~np.append(False, (is_move & goes_on)[:-1])
        ends = np.flatnonzero(is_move & ~goes_on)
        return list(zip((np.flatnonzero(begins) - 1).tolist(), ends.tolist(), strict=True))

    def episode(self, first: int, last: int, env: EnvSpec) -> Episode:
        rows = np.arange(first, last + 1)
        if env.frame_stack > 1:
            back = np.minimum(np.arange(env.frame_stack)[::-1], self.age[rows, None])
            rows = rows[:, None] - back

        def stacked(spec: Tree, x: np.ndarray) -> np.ndarray:
            return x[rows].reshape(len(rows), *spec.shape).astype(spec.dtype, copy=False)

        seen = jax.tree.map(stacked, env.observation, self.frame)
        taken = actions.as_sent(env.action, self.action[first:last])
        rewards = self.reward[first + 1 : last + 1].astype(np.float64)
        return Episode.ending(seen, taken, rewards, bool(self.discount[last] == 0))


class RingEpisodes(Episodes):
    """Those in the rings of a run's processes, environment by environment, oldest first.

    An environment's oldest lacks its beginning once the ring is full. Its newest is truncated.
    """

    def __init__(self, path: Path, held: list[rings.Ring], env: EnvSpec) -> None:
        self.path, self._env, self._spans = path, env, list[tuple[Tape, int, int]]()
        self.observation_space, self.action_space = spaces_of(env)
        for ring in held:
            for index in range(ring.envs):
                self._add(ring, index)
        self.steps = sum(last - first for _, first, last in self._spans)

    def __len__(self) -> int:
        return len(self._spans)

    def read(self, numbers: Iterable[int]) -> Iterator[Episode]:
        return (Tape.episode(*self._spans[number], self._env) for number in numbers)

    def _add(self, ring: rings.Ring, env: int) -> None:
        count = int(ring.count)
        rows = np.arange(max(0, count - ring.rows), count) % ring.rows
        frames = jax.tree.map(lambda x: _Rotated(x[:, env], rows), ring.frame)
        tape = Tape(frames, *(getattr(ring, name)[rows, env] for name in Tape._fields[1:]))
        # The oldest stacks have lost frames.
        start = (self._env.frame_stack - 1) * (count > ring.rows)
        self._spans += [(tape, *span) for span in tape.spans(start)]


class _Rotated:
    """An array's rows in another order, without a copy of them all."""

    def __init__(self, array: np.ndarray, order: np.ndarray) -> None:
        self._array, self._order = array, order

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self._array[self._order[rows]]


def record(
    config: EnvConfig, play: Callable[[int, OnStep], object], steps: int
) -> Iterator[Episode]:
    """Exactly so many steps of whole episodes, of which the last is cut off.

    They come in the order in which they began, so that short ones are not favoured.

    Args:
        config: The environment.
        play: Plays so many new episodes side by side, and shows their steps to a function.
        steps: How many to record.
    """
    env, at_once, played, rows = config.spec(), 1, 0, 0
    while steps:
        wave = _Wave(config, env, at_once, steps)
        with contextlib.suppress(_Enough):
            play(at_once, wave.add)
        for tape in wave.tapes():
            played, rows = played + 1, rows + len(tape.first)
            size = sum(x[0].nbytes for x in jax.tree.leaves(tape.frame))
            for first, last in tape.spans():
                if length := min(last - first, steps):
                    yield tape.episode(first, first + length, env)
                    steps -= length
        wanted = min(steps, _MOST_BYTES / size) * played / rows
        # Few sizes of batch are compiled.
        at_once = _MOST_AT_ONCE if wanted >= _MOST_AT_ONCE else 4 if wanted >= 4 else 1


class _Enough(Exception):
    """The episodes that began first already have all the steps that are wanted."""


class _Wave:
    def __init__(self, config: EnvConfig, env: EnvSpec, episodes: int, steps: int) -> None:
        self._config, self._env, self._steps = config, env, steps
        self._rows: list[list[Tape]] = [[] for _ in range(episodes)]
        self._moves = np.zeros(episodes, int)

    def add(
        self, playing: np.ndarray, before: TimeStep, action: np.ndarray, step: TimeStep
    ) -> None:
        stack, reward = self._env.frame_stack, self._config.raw_reward(before, step)
        for index, episode in enumerate(playing):
            rows = self._rows[episode]
            if not rows:
                for age, frame in enumerate(self._frames(before, index)):
                    rows.append(Tape(frame, age, 0.0, 1.0, True, action[index]))  # type: ignore[arg-type]
            rows[-1] = rows[-1]._replace(action=action[index])
            facts = reward[index], step.discount[index], step.first[index], action[index]
            rows.append(Tape(self._frames(step, index)[-1], stack - 1, *facts))  # type: ignore[arg-type]
        self._moves[playing] += ~step.first
        if self._moves[: playing[0] + 1].sum() >= self._steps:
            raise _Enough

    def tapes(self) -> Iterator[Tape]:
        while self._rows:
            yield jax.tree.map(lambda *rows: np.array(rows), *self._rows.pop(0))

    def _frames(self, step: TimeStep, index: int) -> list[Tree]:
        if (stack := self._env.frame_stack) == 1:
            return [jax.tree.map(lambda x: np.array(x[index]), step.observation)]
        return list(map(np.array, np.split(step.observation[index], stack)))


def spaces_of(env: EnvSpec) -> tuple[Space, Space]:
    """Gymnasium's, for the observations and the actions as an agent has them."""
    seen, spec = jax.tree.map(_space, env.observation), env.action
    seen = spaces.Dict(seen) if isinstance(seen, dict) else seen
    if isinstance(spec, Bounded):
        return seen, spaces.Box(np.array(spec.low, "float32"), np.array(spec.high, "float32"))
    is_one = isinstance(spec, Discrete)
    return seen, spaces.Discrete(spec.count) if is_one else spaces.MultiDiscrete(spec.counts)


def _space(spec: Tree) -> Space:
    if isinstance(spec, Integers) and not spec.shape:
        return spaces.Discrete(spec.count, start=spec.start)
    if isinstance(spec, Integers):
        counts, starts = (np.full(spec.shape, x) for x in (spec.count, spec.start))
        return spaces.MultiDiscrete(counts, start=starts)
    kind = np.dtype(spec.dtype)
    limits = (-np.inf, np.inf) if kind.kind == "f" else (0, 255 if isinstance(spec, Image) else 1)
    if kind.kind in "iu":
        limits = np.iinfo(kind).min, np.iinfo(kind).max
    return spaces.Box(limits[0], limits[1], spec.shape, kind.type)
