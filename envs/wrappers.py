"""What Gymnasium's wrappers do to scores, to time limits, and to what an evaluation sees."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TimeLimit

from agents import actions
from agents.observations import ACTION_MASK
from agents.settings import InputError
from envs.config import Envs

_EPISODES_OF_HISTORY, _REPEATS = 16, 12
_UNSAVED = "which are not saved with the policy, so evaluation and export would not have them"
_REMEDY = "Remove it, and add --normalize_{}."


class RawRewards:
    """Takes the place of `step` under all of an environment's wrappers, and notes its rewards.

    It is no wrapper itself, since the one above it could then not reach the environment's fields.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        self.rewards: list[Any] = []
        self._step = env.unwrapped.step
        env.unwrapped.step = self  # type: ignore[method-assign]

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        count, result = len(self.rewards), self._step(*arguments, **named)
        # A step that calls itself has already counted those rewards.
        self.rewards[count:] = [result[1] if isinstance(result, tuple | list) else None]
        return result

    def total(self, otherwise: Any) -> Any:
        """The sum over skipped frames. If a wrapper had to make a number of them, `otherwise`."""
        try:
            return sum(map(float, self.rewards)) if self.rewards else otherwise
        except (TypeError, ValueError):
            return otherwise


def layers(env: gymnasium.Env) -> Iterator[Any]:
    """The wrappers from the outside in, and then the environment."""
    yield env
    if isinstance(env, gymnasium.Wrapper):
        yield from layers(env.env)


def package(kind: type) -> str:
    return kind.__module__.partition(".")[0]


def time_limit(env: gymnasium.Env) -> int:
    """The lowest limit of any `TimeLimit`, in the steps of what it wraps, or 0."""
    limits = (each._max_episode_steps for each in layers(env) if isinstance(each, TimeLimit))
    return min(limits, default=0)


def unknown(env: gymnasium.Env) -> list[str]:
    """The names of the wrappers that run a user's code."""
    return [
        type(each).__name__
        for each in list(layers(env))[:-1]
        if package(type(each)) not in ("gymnasium", "minigrid")
        or type(each) is gymnasium.wrappers.TransformObservation
    ]


def refuse_normalizers(env: gymnasium.Env, name: str, of_rewards: bool) -> None:
    """Rewards count too, since a recurrent policy is shown the last one."""
    held = [x for x in vars(env.unwrapped).values() if isinstance(x, gymnasium.Env)]
    for each in (layer for outer in (env, *held) for layer in layers(outer)):
        remedy = ""
        if isinstance(each, NormalizeObservation):
            remedy = _REMEDY.format("observations")
        elif isinstance(each, NormalizeReward) and of_rewards:
            remedy = _REMEDY.format("rewards")
        if remedy and each.update_running_mean:
            raise InputError(
                f"{name}'s wrapper {type(each).__name__} keeps running statistics, {_UNSAVED}. "
                f"{remedy}"
            )


def refuse_memory(
    make: Callable[[], gymnasium.Env],
    pool: Callable[[gymnasium.Env, int], Envs],
    action: actions.ActionSpec,
    name: str,
    suspects: list[str],
) -> None:
    """Refuses wrappers that show one state differently after different earlier episodes.

    Args:
        make: Makes the environment.
        pool: From an environment and a seed to a batch of that one.
        action: The spec of its actions.
        name: Its name.
        suspects: The wrappers to name.
    """

    def start_after(seeds: list[int]) -> tuple[list[Any], Any]:
        """One first observation: several times as the wrappers show it, and then raw."""
        with contextlib.closing(make()) as env:
            for seed in seeds:
                game = pool(env, seed)
                seen, rng = game.reset().observation, np.random.default_rng(seed)
                legal = seen.get(ACTION_MASK) if isinstance(seen, Mapping) else None
                game.step(actions.at_random(action, rng.random((1, actions.width(action))), legal))
            shown = [pool(env, 0).reset().observation for _ in range(_REPEATS)]
            return shown, env.unwrapped.reset(seed=0)[0]

    # The histories are equally long, so that noise from a wrapper's own seed comes out the same.
    dull, varied = [0] * _EPISODES_OF_HISTORY, list(range(_EPISODES_OF_HISTORY))
    (shown, raw), (other_shown, other_raw) = start_after(dull), start_after(varied)
    same = functools.partial(data_equivalence, exact=True)
    differs = same(raw, other_raw) and not any(map(same, shown, other_shown))
    # Noise without a seed also differs after the same history. So do statistics that all copies of
    # the environment share, but those drift one way.
    flat = [np.concatenate(jax.tree.leaves(x), axis=None, dtype=float) for x in shown]
    drifts = (abs(np.sign(np.diff(flat, axis=0)).sum(axis=0)) == _REPEATS - 1).any()
    if differs and (drifts or same(shown, start_after(dull)[0])):
        raise InputError(
            f"{name}'s wrapper {' or '.join(suspects)} changes observations by statistics of "
            f"earlier episodes, {_UNSAVED}. {_REMEDY.format('observations')}"
        )
