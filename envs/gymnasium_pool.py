"""Gymnasium's conventions, translated once into `TimeStep`."""

import re
import reprlib
from typing import Any

import gymnasium
import numpy as np

from agents.observations import ACTION_MASK, Image, Integers
from agents.settings import InputError
from agents.types import TimeStep
from envs.action_spaces import Actions
from envs.config import Envs
from envs.seeds import next_seeds
from envs.spaces import MASK_METHOD, Entry, Layout
from envs.wrappers import RawRewards

# What `Env.step` gives: observation, reward, terminated, truncated, info. Then the raw reward.
_Outcome = tuple[Any, Any, Any, Any, Any, Any]

_LARGEST = np.float64(np.finfo(np.float32).max)
_RESET = (
    "{}'s reset must take the arguments seed and options, and return (observation, info), as since "
    "Gym 0.26. Update it, in any wrapper too."
)
_STEP = (
    "{}'s step must return five values, as since Gym 0.26: observation, reward, terminated, "
    "truncated, info. Update it, in any wrapper too."
)


def reset(env: gymnasium.Env, seed: int | None, name: str) -> tuple[Any, Any]:
    try:
        result = env.reset(seed=seed)
    except (TypeError, ValueError) as error:
        if re.search("unexpected keyword argument '(seed|options)'", str(error)):
            raise InputError(_RESET.format(name)) from error
        if "unpack" in str(error) and env is not env.unwrapped:
            # A wrapper may have failed on what the environment itself returned.
            reset(env.unwrapped, seed, name)
        raise
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise InputError(_RESET.format(name))
    return result[0], _with_mask(env, result[1])


def _with_mask(env: gymnasium.Env, info: Any) -> Any:
    if not env.has_wrapper_attr("action_masks"):
        return info
    masks = env.get_wrapper_attr("action_masks")
    return {**info, MASK_METHOD: masks() if callable(masks) else masks}


class GymnasiumPool(Envs):
    """A batch of Gymnasium environments, stepped in turn."""

    def __init__(
        self,
        name: str,
        envs: list[gymnasium.Env],
        seeds: list[int],
        layout: Layout,
        actions: Actions,
        strict: bool,
    ) -> None:
        """A `strict` pool stops when something that `layout` leaves out turns out to matter."""
        self._name, self._all, self._envs, self._seeds = name, envs, envs, seeds
        self._layout, self._actions, self._strict = layout, actions, strict
        self._raw = {id(env): RawRewards(env) for env in envs}
        self._texts: dict[str, str] = {}
        mask = layout.entries.get(ACTION_MASK)
        self._asks_mask = mask is not None and mask.source == MASK_METHOD

    def reset(self) -> TimeStep:
        self._envs, seeds, self._seeds = self._all, self._seeds, next_seeds(self._seeds)
        self._ended, self._score = np.ones(len(seeds), bool), np.zeros(len(seeds), np.float32)
        games = zip(self._envs, seeds, strict=True)
        return self._time_step([self._begin(env, int(seed)) for env, seed in games])

    def send(self, action: np.ndarray) -> None:
        space, played = self._actions.space, self._actions.as_played(np.asarray(action))
        is_number = isinstance(space, gymnasium.spaces.Discrete)
        self._sent = played.tolist() if is_number else [np.array(x, space.dtype) for x in played]

    def receive(self) -> TimeStep:
        games = zip(self._envs, self._sent, self._ended.tolist(), strict=True)
        return self._time_step(
            [self._begin(env) if ended else self._play(env, action) for env, action, ended in games]
        )

    def keep(self, games: np.ndarray) -> None:
        self._envs = [env for env, kept in zip(self._envs, games, strict=True) if kept]
        self._ended, self._score = self._ended[games], self._score[games]

    def render(self) -> np.ndarray:
        try:
            screen = np.array(self._all[0].render())
        except gymnasium.error.DependencyNotInstalled as error:
            raise InputError(f"{self._name} cannot be filmed: {error}") from error
        if screen.dtype != np.uint8 or screen.shape[2:] != (3,):
            raise InputError(
                f"{self._name}'s render must return uint8 [height, width, 3] to be filmed, not "
                f"{screen.dtype} {list(screen.shape)}."
            )
        return screen

    def close(self) -> None:
        for env in self._all:
            env.close()
        self._all = self._envs = []

    def _begin(self, env: gymnasium.Env, seed: int | None = None) -> _Outcome:
        observation, info = reset(env, seed, self._name)
        return observation, 0.0, False, False, info, 0.0

    def _play(self, env: gymnasium.Env, action: Any) -> _Outcome:
        raw = self._raw[id(env)]
        raw.rewards.clear()
        try:
            observation, reward, terminated, truncated, info = env.step(action)
        except (TypeError, ValueError) as error:
            # With a reward, the environment's own step has returned, and the error came after.
            if raw.rewards and "unpack" in str(error):
                raise InputError(_STEP.format(self._name)) from error
            raise
        if self._asks_mask and not terminated:
            info = _with_mask(env, info)
        return observation, reward, terminated, truncated, info, raw.total(otherwise=reward)

    def _time_step(self, outcomes: list[_Outcome]) -> TimeStep:
        _, rewards, terminated, truncated, _, raw = zip(*outcomes, strict=True)
        arrays = {key: self._batch(entry, outcomes) for key, entry in self._layout.entries.items()}
        if self._strict:
            self._check_left_out(outcomes)
        reward = self._rewards(rewards)
        first, game_over = self._ended, np.array(terminated, bool).reshape(len(outcomes))
        cut = np.array(truncated, bool).reshape(len(outcomes))
        self._ended = game_over | cut
        self._score = np.where(first, np.float32(0), self._score + self._rewards(raw))
        return TimeStep(
            observation=self._layout.join(arrays),
            reward=reward,
            discount=(~game_over).astype(np.float32),
            first=first,
            new_game=first,
            life_lost=np.zeros(len(first), bool),
            game_over=game_over,
            time_limit=cut & ~game_over,
            score=self._score,
        )

    def _check_left_out(self, outcomes: list[_Outcome]) -> None:
        for outcome in outcomes:
            if ACTION_MASK not in self._layout.entries and ACTION_MASK in (outcome[4] or ()):
                raise InputError(
                    f"{self._name} gives info[{ACTION_MASK!r}] at some steps only. Give it in "
                    "every reset too."
                )
            for entry in self._layout.dropped:
                text = str(self._pick(entry, outcome))
                if text != (before := self._texts.setdefault(entry.source, text)):
                    raise InputError(
                        f"{self._name}'s {entry.source} is text that changes ({before[:40]!r}, "
                        f"{text[:40]!r}), and no network here reads text. Encode it as numbers, as "
                        "MiniGrid's DictObservationSpaceWrapper does, or remove it with "
                        "gymnasium.wrappers.FilterObservation."
                    )

    def _rewards(self, rewards: tuple[Any, ...]) -> np.ndarray:
        array = _numbers(rewards, ())
        if array is None or not (abs(array) <= _LARGEST).all():
            wrong = next(x for x in rewards if _numbers([x], ()) is None or not abs(x) <= _LARGEST)
            raise InputError(
                f"{self._name}'s reward must be one finite number that fits float32, not {wrong!r}."
            )
        return array.astype(np.float32)

    def _batch(self, entry: Entry, outcomes: list[_Outcome]) -> np.ndarray:
        """One entry of every observation, checked against the space that was declared."""
        spec = entry.spec
        values = [self._pick(entry, outcome) for outcome in outcomes]
        array = _numbers(values, spec.shape)
        if array is None:
            wrong = next(x for x in values if _numbers([x], spec.shape) is None)
            has = f"has shape {list(wrong.shape)}" if isinstance(wrong, np.ndarray) else "is"
            raise self._misfit(
                entry, f"numbers of shape {list(spec.shape)}", f"{has}: {reprlib.repr(wrong)}"
            )
        if array.dtype.kind == "f" and not (abs(array) <= _LARGEST).all():
            raise self._misfit(entry, "finite in float32", "has NaN or infinity")
        batch = array.astype(spec.dtype, copy=False)
        if isinstance(spec, Integers) or (isinstance(spec, Image) and array.dtype != np.uint8):
            low = spec.start if isinstance(spec, Integers) else 0
            high = low + spec.count - 1 if isinstance(spec, Integers) else 255
            if array.min() < low or array.max() > high or (batch != array).any():
                found = f"is {array.dtype} from {array.min():g} to {array.max():g}"
                raise self._misfit(entry, f"integers from {low} to {high}", found)
        elif batch is not array and batch.dtype.kind != "f" and (batch != array).any():
            raise self._misfit(entry, spec.dtype, f"has {array[batch != array][0]:g}")
        return batch

    def _pick(self, entry: Entry, outcome: _Outcome) -> Any:
        observation, _, terminated, truncated, info, _ = outcome
        try:
            return entry.pick(observation, info)
        except (KeyError, IndexError, TypeError) as error:
            # No action follows a game's last step, so many environments give no mask there.
            if entry.in_info and (terminated or truncated):
                return np.ones(entry.spec.shape, bool)
            raise self._misfit(entry, "there at every step", "is missing") from error

    def _misfit(self, entry: Entry, wanted: str, found: str) -> InputError:
        remedy = "reset and step" if entry.in_info else "reset and step, or its observation_space"
        return InputError(
            f"{self._name}'s {entry.source} must be {wanted}, and it {found}. Fix its {remedy}."
        )


def _numbers(values: Any, shape: tuple[int, ...]) -> np.ndarray | None:
    """`values` as one array, or None unless each holds numbers and has this shape."""
    try:
        array = np.array(values)
    except ValueError:
        return None
    return array if array.shape[1:] == shape and array.dtype.kind in "biuf" else None
