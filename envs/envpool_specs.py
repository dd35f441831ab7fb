"""What EnvPool says of a task before it is started, with its refusals as messages."""

import warnings
from collections.abc import Mapping
from typing import Any

import envpool
import numpy as np
from gymnasium import Space, spaces

from agents.settings import InputError
from envs import arguments

# Every task has these options. They belong to the pool, and some are set by a flag.
_POOL_OPTIONS = {
    *("base_path", "batch_size", "env_seed", "gym_reset_return_info", "max_episode_steps"),
    *("max_num_players", "num_envs", "num_threads", "reward_threshold", "seed"),
    "thread_affinity_offset",
}
_FLAGS = {"max_episode_steps": "max_episode_steps", "num_envs": "num_envs", "seed": "seed"}
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def make_spec(task_id: str, **options: Any) -> Any:
    try:
        return envpool.make_spec(task_id, **options)
    except ImportError as error:
        raise InputError(f"{task_id} cannot be loaded. {' '.join(str(error).split())}") from error
    except (TypeError, ValueError, RuntimeError) as error:
        reason = "a value does not fit its type" if isinstance(error, TypeError) else str(error)
        raise InputError(f"EnvPool refuses {task_id} with {options}: {reason}.") from error


def check_arguments(task_id: str, given: Mapping[str, Any], flags: Mapping[str, str] = {}) -> None:
    """Refuses arguments that the task does not have, that `flags` set, or of the wrong type."""
    if not given:
        return
    arguments.refuse_flags(given, {**_FLAGS, **flags})
    defaults = make_spec(task_id).config._asdict()
    own = [name for name in defaults if name not in _POOL_OPTIONS and name not in flags]
    arguments.refuse_unknown(given, own, task_id)
    for name, value in given.items():
        kind = type(defaults[name])
        if kind in _KINDS and type(value) is not kind and (kind, type(value)) != (float, int):
            raise InputError(f"--env_args: {name} must be {_KINDS[kind]}, not {value!r}.")


def family(task_id: str) -> str:
    """The package of EnvPool that holds the task: minigrid, jumanji, toy_text, ..."""
    return envpool.registration.registry.specs[task_id][0].split(".")[1]


def read_spaces(spec: Any) -> tuple[Space, Space]:
    """The spaces of the task's observations and of its actions."""
    with warnings.catch_warnings():
        # Some tasks give float64 bounds for float32 observations.
        warnings.filterwarnings("ignore", ".*precision lowered")
        return _with_bools(spec.observation_space), spec.action_space


def _with_bools(space: Space) -> Space:
    """EnvPool declares arrays of bool as MultiBinary, whose type is int8."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict({key: _with_bools(part) for key, part in space.items()})
    if isinstance(space, spaces.MultiBinary):
        return spaces.Box(0, 1, space.shape, np.bool_)  # type: ignore[arg-type]
    return space
