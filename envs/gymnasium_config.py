"""Any Gymnasium environment, a user's own included."""

import contextlib
import dataclasses
import functools
from typing import Any

import gymnasium
import numpy as np

from agents.observations import ACTION_MASK, EnvSpec
from agents.settings import InputError, setting
from agents.types import Tree
from envs import action_spaces, arguments, gymnasium_registry, minigrid, spaces, wrappers
from envs.config import DEFAULT_TIME_LIMIT, RegisteredConfig
from envs.gymnasium_pool import GymnasiumPool, reset
from envs.names import GYMNASIUM, with_prefix

_FLAGS = {"max_episode_steps": "max_episode_steps", "render_mode": "video"}
# `gymnasium.make` would take these for its own.
_RESERVED = ("id", "disable_env_checker")


@dataclasses.dataclass(frozen=True, kw_only=True)
class GymnasiumConfig(RegisteredConfig):
    """A Gymnasium environment, by its id and the module that registers it.

    >>> list(GymnasiumConfig(env="gymnasium:Taxi").spec().observation)
    ['action_mask', 'observation']
    """

    env: str = setting(
        "gymnasium:CartPole-v1",
        "gymnasium:ID, or gymnasium:MODULE:ID with the module or the .py file that registers it.",
    )

    def check(self) -> None:
        object.__setattr__(self, "env", with_prefix(self.env, GYMNASIUM))
        object.__setattr__(self, "env_args", arguments.canonical(self.env_args))
        given = arguments.parse(self.env_args)
        arguments.refuse_flags(given, _FLAGS)
        for name in _RESERVED:
            if name in given:
                raise InputError(f"--env_args cannot set {name}, which gymnasium.make keeps.")

    def spec(self, num_envs: int = 1) -> EnvSpec:
        about = self._about()
        seen, action = about.layout.spec, about.actions.spec
        return EnvSpec(observation=seen, action=action, num_envs=num_envs, name=self.name)

    def as_played(self, action: Tree) -> Tree:
        return self._about().actions.as_played(action)

    def make(self, seeds: list[int], render: bool = False) -> GymnasiumPool:
        about = self._about()
        if render and not about.renders:
            raise InputError(
                f"{self.name} cannot be filmed: it must take render_mode, and list 'rgb_array' in "
                "metadata['render_modes']. Add that, or leave out --video."
            )
        envs = [self._make_one(render and index == 0) for index in range(len(seeds))]
        return self._pool(envs, seeds, about)

    @property
    def preprocessing(self) -> str:
        return self._about().layout.describe()

    @property
    def fps(self) -> float:
        return self._about().fps or super().fps

    def time_limit(self) -> int:
        return self._about().time_limit

    def action_meanings(self) -> list[str]:
        """The environment's own number for each action, which need not begin at 0."""
        return list(map(str, self.as_played(np.arange(self.spec().num_actions))))

    def metadata(self) -> dict[str, Any]:
        made_with = {"id": self._record().id, "max_episode_steps": self.time_limit()}
        made_with |= arguments.parse(self.env_args)
        return super().metadata() | {"gymnasium_arguments": made_with}

    def _record(self) -> gymnasium.envs.registration.EnvSpec:
        return gymnasium_registry.find(self.module, self.name)

    def _make_one(self, render: bool = False) -> gymnasium.Env:
        drawn = {"render_mode": "rgb_array"} if render else {}
        given = arguments.parse(self.env_args)
        limit = self.max_episode_steps or None
        env = gymnasium_registry.make(self._record(), given, max_episode_steps=limit, **drawn)
        if wrappers.time_limit(env):
            return env
        return gymnasium.wrappers.TimeLimit(env, DEFAULT_TIME_LIMIT)

    def _pool(self, envs: list[gymnasium.Env], seeds: list[int], about: "_About") -> GymnasiumPool:
        is_new = not self.observation_spec
        return GymnasiumPool(self.name, envs, seeds, about.layout, about.actions, is_new)

    def _about(self) -> "_About":
        record: Any = self._record()
        return _describe(self, record.entry_point, repr(record))


@dataclasses.dataclass(frozen=True)
class _About:
    layout: spaces.Layout
    actions: action_spaces.Actions
    renders: bool
    fps: float | None
    time_limit: int


@functools.cache
def _describe(config: GymnasiumConfig, *registered: object) -> _About:
    """`registered` renews the cache when a notebook registers another class under the same id."""
    with contextlib.closing(config._make_one()) as env:
        name = config.name
        for space in ("action_space", "observation_space"):
            if not isinstance(getattr(env, space, None), gymnasium.Space):
                raise InputError(f"{name} must set self.{space} to one of gymnasium.spaces.")
        actions = action_spaces.read(env.action_space, name)
        wrappers.refuse_normalizers(env, name, of_rewards=not config.observation_spec)
        info = reset(env, 0, name)[1]
        mask = next((key for key in (spaces.MASK_METHOD, ACTION_MASK) if key in info), "")
        layout = spaces.layout(
            env.observation_space, actions.spec, name, mask, minigrid.correction(env)
        )
        if mask and (entry := layout.entries[ACTION_MASK]).in_info:
            spaces.check_mask(np.shape(info[mask]), actions.spec, f"{name}'s {entry.source}")
        renders = "rgb_array" in env.metadata.get("render_modes", ())
        about = _About(
            layout.read(config.image_layout, config.observation_spec, name),
            actions,
            renders and gymnasium_registry.takes(config._record(), "render_mode"),
            env.metadata.get("render_fps"),
            wrappers.time_limit(env),
        )
        own = wrappers.unknown(env)
    if own:
        pool = lambda env, seed: config._pool([env], [seed], about)  # noqa: E731
        wrappers.refuse_memory(config._make_one, pool, actions.spec, name, own)
    return about
