"""Recorded episodes as the time steps that an environment would have given."""

import dataclasses
import functools
import hashlib
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from agents import actions
from agents.observations import EnvSpec, Image, Integers
from agents.settings import InputError
from agents.specs import Bounded
from agents.types import TimeStep, Tree
from envs import action_spaces, spaces
from envs.config import EnvConfig
from envs.datasets.episodes import Episode, Episodes
from envs.none import NoEnv

# Of an action's range. Float32 and float64 round a bound differently.
_ROUNDING = 1e-4
_REMEDY = "Give the --env that it was recorded in, or none."


class Survey(NamedTuple):
    """What one pass over the data has found.

    Attributes:
        lengths: The steps of each episode.
        returns: The sum of its rewards, as a learner gets them.
        frame_stack: The frames that every observation has, each of them new in turn; or 1.
        digest: Of all that is learned from.
    """

    lengths: np.ndarray
    returns: np.ndarray
    frame_stack: int
    digest: str


class Steps:
    """A data set, for an agent of `env`. With `NoEnv`, the data's own spaces say what it sees.

    Attributes:
        described: The spec of the observations and actions.
    """

    def __init__(self, episodes: Episodes, env: EnvConfig) -> None:
        self._episodes, self._env, name = episodes, env, str(episodes.path)
        self._actions = action_spaces.read(episodes.action_space, name)
        self._layout = spaces.layout(episodes.observation_space, self._actions.spec, name)
        if isinstance(env, NoEnv):
            seen = self._layout.read(env.image_layout, env.observation_spec, name).spec
            action, name = self._actions.spec, episodes.path.name
            self.described = EnvSpec(observation=seen, action=action, name=name)
        else:
            self.described = dataclasses.replace(env.spec(), binary=False)
            self._check_spaces()

    @functools.cached_property
    def survey(self) -> Survey:
        """It refuses any episode that could not be learned from."""
        digest, lengths, returns = hashlib.sha256(), [], []
        seen = self.described.observation
        is_stack = isinstance(seen, Image) and seen.channels_first
        # The channels that a frame may have.
        sizes = [n for n in (1, 3) if is_stack and seen.shape[0] % n == 0 and seen.shape[0] > n]
        for number, stored in enumerate(self._episodes):
            episode = self._converted(number, stored)
            for array in jax.tree.leaves(episode):
                digest.update(np.ascontiguousarray(array).data)
            # What follows a termination is never learned from, and may not have been stored.
            x = episode.observations[: -1 if episode.terminations[-1] else None] if sizes else None
            sizes = [n for n in sizes if np.array_equal(x[1:, :-n], x[:-1, n:])]  # type: ignore[index]
            lengths.append(len(episode.rewards))
            returns.append(self._steps(episode, 1)[0].reward.sum(dtype=float))
        if not lengths:
            raise InputError(f"{self._episodes.path} has no episodes.")
        stack = seen.shape[0] // sizes[0] if sizes else 1
        return Survey(np.array(lengths), np.array(returns), stack, digest.hexdigest())

    def spec(self) -> EnvSpec:
        return dataclasses.replace(self.described, frame_stack=self.survey.frame_stack)

    @property
    def rows(self) -> np.ndarray:
        """The time steps of each episode: one for each frame."""
        return self.survey.lengths + self.survey.frame_stack

    def stream(self, start: int, size: int, endless: bool) -> Iterator[tuple[TimeStep, np.ndarray]]:
        """Time steps and the actions taken at them, `size` at a time, from row `start` on.

        If it is `endless`, each pass has the episodes in another order. Otherwise one pass is
        followed by reset steps. A stack has only its newest frame.
        """
        waiting: list[Tree] = []
        count = 0
        for part in self._parts(start, size, endless):
            waiting, count = [*waiting, part], count + len(part[1])
            if count >= size:
                joined = jax.tree.map(lambda *parts: np.concatenate(parts), *waiting)
                for at in range(0, count - size + 1, size):
                    yield _rows(joined, slice(at, at + size))
                waiting, count = [_rows(joined, slice(count - count % size, None))], count % size

    def episode_start(self, row: int) -> int:
        """The first row of the episode that an endless stream has at `row`."""
        turn, within = divmod(row, int(self.rows.sum()))
        starts = np.append(0, self.rows[self._order(turn)].cumsum())
        return row - within + int(starts[np.searchsorted(starts, within, "right") - 1])

    def _order(self, turn: int) -> np.ndarray:
        # NumPy promises never to change this generator.
        return np.random.RandomState(turn).permutation(len(self.rows))

    def _parts(self, start: int, size: int, endless: bool) -> Iterator[Tree]:
        rows, stack = self.rows, self.survey.frame_stack
        passes, skipped = divmod(start, int(rows.sum())) if endless else (0, start)
        for turn in itertools.count(passes) if endless else [0]:
            order = self._order(turn) if endless else np.arange(len(rows))
            whole = np.searchsorted(rows[order].cumsum(), skipped, "right")
            skipped, order = skipped - rows[order[:whole]].sum(), order[whole:]
            for number, stored in zip(order, self._episodes.read(order), strict=True):
                episode = self._converted(number, stored)
                if len(episode.rewards) != self.survey.lengths[number]:
                    raise InputError(f"{self._episodes.path} has changed while it was being read.")
                yield (part := _rows(self._steps(episode, stack), slice(skipped, None)))
                skipped = 0
        step, action = jax.tree.map(lambda x: np.zeros((size, *x.shape[1:]), x.dtype), part)
        # An agent's statistics see these too, so they show what has really been seen.
        last = _rows(part[0].observation, np.full(size, -1))
        yield from itertools.repeat((step._replace(first=~step.first, observation=last), action))

    def _steps(self, episode: Episode, stack: int) -> tuple[TimeStep, np.ndarray]:
        """The older frames of the first stack come first, as reset steps."""
        seen = episode.observations
        if stack > 1:
            frames = seen[0].reshape(stack, -1, *seen.shape[2:])
            seen = np.concatenate([frames, seen[1:, -frames.shape[1] :]])
        reward, over, cut = (np.pad(x, (stack, 0)) for x in episode[2:])
        row, no = np.arange(len(reward)), np.zeros_like(over)
        flags = row < stack, row == 0, no, over, cut & ~over
        step = TimeStep(seen, reward, np.float32(~over), *flags, reward.cumsum())
        blank = actions.blank(self.described.action, 1)
        return self._env.shape(step), np.concatenate(
            [*[blank] * (stack - 1), episode.actions, blank]
        )

    def _converted(self, number: int, episode: Episode) -> Episode:
        """In the types and shapes of the spec."""
        name, spec = f"{self._episodes.path} (episode {number})", self.described
        picked = {x: y.pick(episode.observations, None) for x, y in self._layout.entries.items()}
        episode = Episode(self._layout.join(picked), *episode[1:])
        steps, over, cut = len(episode.rewards), *(np.ravel(x) != 0 for x in episode[3:])
        for field, values in episode._asdict().items():
            for x in jax.tree.leaves(values):
                if len(x) != (wanted := steps + (field == "observations")):
                    raise InputError(
                        f"{name} has {steps} rewards and {len(x)} {field}, not {wanted}."
                    )
                if x.dtype.kind == "f" and not (np.abs(x) <= np.finfo(np.float32).max).all():
                    raise InputError(
                        f"{name} has {field} that are not finite. Mend or remove that episode."
                    )
        if not steps or not (over | cut)[-1]:
            raise InputError(
                f"{name} has no end marked. Set its last termination if the return ends there, or "
                "else its last truncation."
            )
        seen = jax.tree.map(
            functools.partial(self._observations, name), spec.observation, episode.observations
        )
        rewards = np.ravel(episode.rewards).astype(np.float32)
        return Episode(seen, self._taken(name, episode.actions), rewards, over, cut)

    def _observations(self, name: str, spec: Tree, x: np.ndarray) -> np.ndarray:
        if self._has_single_frames():
            stack, frames = self.described.frame_stack, x.reshape(len(x), -1, *spec.shape[1:])
            x = frames[np.maximum(np.arange(len(x))[:, None] + np.arange(1 - stack, 1), 0)]
        if x[0].size != math.prod(spec.shape):
            raise InputError(
                f"{name} has observations {list(x.shape[1:])}, not {list(spec.shape)}."
            )
        if isinstance(spec, Image) and x.dtype != np.uint8:
            raise InputError(f"{name} has {x.dtype} images. Store them as uint8, from 0 to 255.")
        if isinstance(spec, Integers):
            low, high = spec.start, spec.start + spec.count - 1
            if not ((x >= low) & (x <= high) & (x % 1 == 0)).all():
                raise InputError(
                    f"{name} has observations that are no integers of {low} to {high}."
                )
        return x.reshape(len(x), *spec.shape).astype(spec.dtype, copy=False)

    def _taken(self, name: str, stored: np.ndarray) -> np.ndarray:
        spec = self.described.action
        if stored[0].size != math.prod(spec.shape):
            raise InputError(
                f"{name} has actions {list(stored.shape[1:])}, not {list(spec.shape)}."
            )
        x = (stored - self._actions.start).reshape(len(stored), *spec.shape)
        taken = actions.as_sent(spec, x)
        room = _ROUNDING * np.subtract(spec.high, spec.low) if isinstance(spec, Bounded) else 0
        fits = actions.are_allowed(spec, x) & (abs(x - taken) <= room).reshape(len(x), -1).all(1)
        if not fits.all():
            remedy = "Add --env" if isinstance(self._env, NoEnv) else "Check --env"
            raise InputError(
                f"{name} has the action {stored[~fits][0]}, where actions are "
                f"{_actions_in_words(spec)}. {remedy}, or convert the data's actions."
            )
        return taken

    def _has_single_frames(self) -> bool:
        """Whether the data have each step's newest frame, in place of the environment's stack."""
        spec, own = self.described, self._layout.spec
        if spec.frame_stack == 1 or isinstance(own, dict):
            return False
        channels, *size = spec.observation.shape
        shape = own.shape if len(own.shape) == 3 else (1, *own.shape)
        return shape == (channels // spec.frame_stack, *size)

    def _check_spaces(self) -> None:
        spec, path, own = self.described, self._episodes.path, self._actions.spec
        there, here = (_shapes(each) for each in (self._layout.spec, spec.observation))
        if there != here and not self._has_single_frames():
            raise InputError(
                f"{path} has observations of the shape {there}, and those of {spec.name} are "
                f"{here}. {_REMEDY}"
            )
        if self._episodes.declares_spaces:
            fits = _are_alike(own, spec.action)
        else:
            fits = isinstance(own, Bounded) or not isinstance(spec.action, Bounded)
        if not fits:
            raise InputError(
                f"The actions of {path} are {_actions_in_words(own)}, and those of {spec.name} are "
                f"{_actions_in_words(spec.action)}. {_REMEDY}"
            )


def could_be_from(data: EnvSpec, env: EnvSpec) -> bool:
    """Whether a policy for a data set's own spec can play `env`. It may lack some actions."""
    own, other = data.action, env.action
    if _shapes(data.observation) != _shapes(env.observation) or type(own) is not type(other):
        return False
    if own.shape != other.shape:
        return False
    if isinstance(own, Bounded):
        ends = np.array([own.low, own.high])
        return np.allclose(actions.as_sent(other, ends), ends, _ROUNDING)
    last = np.reshape(vars(own).get("counts") or own.count, (1, *own.shape)) - 1
    return bool(actions.are_allowed(other, last).all())


def _shapes(spec: Tree) -> Tree:
    return jax.tree.map(lambda each: list(each.shape), spec)


def _are_alike(one: actions.ActionSpec, other: actions.ActionSpec) -> bool:
    if isinstance(one, Bounded) and isinstance(other, Bounded) and one.shape == other.shape:
        return np.allclose([one.low, one.high], [other.low, other.high], _ROUNDING)
    return one == other


def _actions_in_words(spec: actions.ActionSpec) -> str:
    if isinstance(spec, Bounded):
        return f"floats {list(spec.shape)} from {np.min(spec.low):g} to {np.max(spec.high):g}"
    counts = vars(spec).get("counts") or [vars(spec)["count"]]
    return f"integers from 0 to {', '.join(str(count - 1) for count in counts)}"


def _rows(tree: Tree, rows: slice | np.ndarray) -> Tree:
    return jax.tree.map(lambda x: x[rows], tree)
