"""MiniGrid declares its grid of object codes as pixels. These give the space that it really has."""

import re
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces

from envs import wrappers

# The code of the last kind of object, which is larger than that of any colour or state.
_LARGEST_CODE = 10
# The wrappers of the package minigrid whose image holds codes.
_GIVE_CODES = ("FullyObsWrapper", "OneHotPartialObsWrapper", "ViewSizeWrapper")
# EnvPool's tasks whose goal may be given only in the mission. The others have one possible goal.
_TOLD = re.compile(
    r"MiniGrid-(Fetch|GoToDoor|GoToObject|LockedRoom|PutNear)|BabyAI-(?!BlockedUnlockPickup"
    r"|GoToRedBall(Grey|NoDists)|KeyCorridor|KeyInBox|OneRoom|OpenRed)"
)
_CHARACTERS = 128


def correction(env: gymnasium.Env) -> Callable[[Space], Space]:
    """Narrows the very spaces that MiniGrid's own classes declared for codes, and no other."""
    declared = [
        layer.observation_space["image"]
        for layer in wrappers.layers(env)
        if isinstance(layer.observation_space, spaces.Dict) and _gives_codes(layer)
    ]
    return lambda space: _codes(space) if any(space is each for each in declared) else space


def envpool_space(declared: Any, task_id: str) -> Space:
    """EnvPool gives the mission as the bytes of a sentence."""
    characters = np.full(declared["mission"].shape, _CHARACTERS)
    mission = spaces.MultiDiscrete(characters, np.uint8) if _TOLD.match(task_id) else spaces.Text(1)
    return spaces.Dict({**declared, "image": _codes(declared["image"]), "mission": mission})


def _gives_codes(layer: Any) -> bool:
    kinds = {kind.__name__ for kind in type(layer).__mro__ if wrappers.package(kind) == "minigrid"}
    if "MiniGridEnv" not in kinds:
        return not kinds.isdisjoint(_GIVE_CODES)
    # A subclass may have declared an image of its own.
    shape = layer.agent_view_size, layer.agent_view_size, 3
    return layer.observation_space.spaces.get("image") == spaces.Box(0, 255, shape, np.uint8)


def _codes(declared: Space) -> Space:
    return spaces.Box(0, _LARGEST_CODE, declared.shape, np.uint8)
