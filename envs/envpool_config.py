"""Any task of EnvPool that has one player, besides Atari."""

import dataclasses
import functools
import re
from typing import Any

import envpool
import numpy as np

from agents.observations import EnvSpec
from agents.settings import InputError, setting
from agents.types import TimeStep, Tree
from envs import action_spaces, arguments, atari_games, envpool_specs, minigrid, names, spaces
from envs.config import DEFAULT_TIME_LIMIT, RegisteredConfig
from envs.pool import PoolConfig

_NO_LIMIT = 2**31 - 1
# The families whose games end at their own limit, whatever EnvPool is told.
_FIXED_LIMIT = ("highway", "jumanji")
_MASKS_IN_INFO = ("action_mask", "legal_action_mask")
# Before this version of EnvPool, these tasks play one and the same episode for every seed.
_SEEDED_FROM = (1, 2, 7)
_UNSEEDED = (
    *("Exit-v0", "Intersection-v0", "Roundabout-v0", "TwoWay-v0", "UTurn-v0"),
    *("Intersection-v1", "LaneKeeping-v0", "Racetrack-v0", "RacetrackLarge-v0", "RacetrackOval-v0"),
    *("CVRP-v1", "PacMan-v1", "SearchAndRescue-v0", "Sokoban-v0"),
    *(f"myo{kind}LegRoughTerrainWalk-v0" for kind in ("", "Fati", "Sarc")),
)
# ViZDoom's maps for several players, which EnvPool declares as having one.
_MULTIPLAYER = ("Cig-v1", "MultiDuel-v1")


@dataclasses.dataclass(frozen=True, kw_only=True)
class EnvPoolConfig(RegisteredConfig, PoolConfig):
    """An EnvPool task, by its id.

    >>> EnvPoolConfig(env="catch", env_args="width=7").spec().observation
    Array(shape=(10, 7), dtype='float32')
    """

    env: str = setting(
        "CartPole-v1",
        "An EnvPool id (Acrobot-v1), an Atari game (Pong), gymnax:ID, gymnasium:ID or "
        "gymnasium:FILE.py:ID.",
    )

    def check(self) -> None:
        task_id = names.envpool_id(self.env)
        if task_id is None and atari_games.find_game(self.env):
            raise InputError(f"{self.env} is an Atari game, whose settings are an AtariConfig.")
        if task_id is None:
            raise InputError(f"There is no environment {self.env!r}. {names.advice(self.env)}")
        object.__setattr__(self, "env", task_id)
        object.__setattr__(self, "env_args", arguments.canonical(self.env_args))
        given = arguments.parse(self.env_args)
        envpool_specs.check_arguments(task_id, given)
        # EnvPool takes any size, and then reads outside its two maps.
        if task_id.startswith("FrozenLake") and given.get("size", 4) not in (4, 8):
            raise InputError(
                f"--env_args: {task_id} has maps of size 4 and 8 only. For another map, use "
                "--env=gymnasium:FrozenLake-v1 with --env_args=desc=[SFF,FHF,FFG]."
            )
        own = self._task.time_limit
        if envpool_specs.family(task_id) in _FIXED_LIMIT and self.max_episode_steps > own:
            raise InputError(
                f"{task_id} ends its episodes after {own} steps, so "
                f"--max_episode_steps={self.max_episode_steps} would have no effect. Leave it out, "
                "or lower it."
            )

    def protocol(self) -> dict[str, Any]:
        limit = self.max_episode_steps or self._task.time_limit
        return super().protocol() | {"max_episode_steps": limit}

    def spec(self, num_envs: int = 1) -> EnvSpec:
        seen, action = self._layout.spec, self._task.actions.spec
        return EnvSpec(observation=seen, action=action, num_envs=num_envs, name=self.name)

    def as_played(self, action: Tree) -> Tree:
        """EnvPool numbers a single discrete action from 0."""
        actions = self._task.actions
        return actions.as_played(action) if actions.spec.shape else super().as_played(action)

    def shape(self, step: TimeStep) -> TimeStep:
        """dm_control gives a reward for a reset."""
        if not self._task.actions.spec.shape:
            return step
        return step._replace(reward=np.where(step.first, np.float32(0), step.reward))

    @property
    def preprocessing(self) -> str:
        return self._layout.describe()

    def time_limit(self) -> int:
        return self.max_episode_steps or self._task.time_limit or DEFAULT_TIME_LIMIT

    def envpool_arguments(self) -> dict[str, Any]:
        limit = {"max_episode_steps": self.max_episode_steps} if self.max_episode_steps else {}
        return {"task_id": self.env, **_options(self.env, self.env_args), **limit}

    def observation(self, raw: Tree, info: dict[str, Any]) -> Tree:
        layout = self._layout
        arrays = {}
        for key, entry in layout.entries.items():
            array = np.asarray(entry.pick(raw, info), entry.spec.dtype)
            arrays[key] = array.reshape(len(array), *entry.spec.shape)
        return layout.join(arrays)

    @property
    def _task(self) -> "_Task":
        return _describe(self.env, self.env_args)

    @property
    def _layout(self) -> spaces.Layout:
        return _layout(self.env, self.env_args, self.image_layout, self.observation_spec)


@dataclasses.dataclass(frozen=True)
class _Task:
    """`time_limit` is 0 where each game has its own, as in BabyAI."""

    actions: action_spaces.Actions
    time_limit: int


def _options(task_id: str, env_args: str) -> dict[str, Any]:
    # ViZDoom takes a vector of buttons unless it is told to number their combinations.
    implied = {"use_combined_action": True} if envpool_specs.family(task_id) == "vizdoom" else {}
    return implied | arguments.parse(env_args)


@functools.cache
def _describe(task_id: str, env_args: str) -> _Task:
    spec = envpool_specs.make_spec(task_id, **_options(task_id, env_args))
    options = spec.config
    actions = action_spaces.read(envpool_specs.read_spaces(spec)[1], task_id)
    if options.max_num_players > 1 or task_id in _MULTIPLAYER:
        raise InputError(
            f"{task_id} has several players, and the agents here play alone. "
            "Wrap it in a Gymnasium environment that plays the others."
        )
    limit = options.max_episode_steps
    if envpool_specs.family(task_id) == "highway":
        limit = options.duration * options.policy_frequency
    return _Task(actions, DEFAULT_TIME_LIMIT if limit == _NO_LIMIT else limit)


@functools.cache
def _layout(task_id: str, env_args: str, image_layout: str, observation_spec: str) -> spaces.Layout:
    version = tuple(map(int, re.findall(r"\d+", envpool.__version__)))
    # A stored run goes on with the one episode that it was trained on.
    if task_id in _UNSEEDED and version < _SEEDED_FROM and not observation_spec:
        raise InputError(
            f"{task_id} ignores its seed in EnvPool {envpool.__version__}, so every episode is the "
            "same. Use EnvPool 1.2.7 or later, which needs Python 3.12."
        )
    spec = envpool_specs.make_spec(task_id, **_options(task_id, env_args))
    space = envpool_specs.read_spaces(spec)[0]
    if envpool_specs.family(task_id) == "minigrid":
        space = minigrid.envpool_space(space, task_id)
    mask = next((key for key in _MASKS_IN_INFO if f"info:{key}" in spec.state_array_spec), "")
    layout = spaces.layout(space, _describe(task_id, env_args).actions.spec, task_id, mask)
    return layout.read(image_layout, observation_spec, task_id)
