"""Finds a Gymnasium environment by its id, and makes it."""

import inspect
import re
from collections.abc import Mapping
from typing import Any

import gymnasium
from gymnasium.envs import registration

from agents.settings import InputError, suggest
from envs import arguments, modules, names, secret_names

gymnasium.register("Scavenger-v0", "envs.worlds.scavenger_env:ScavengerEnv", max_episode_steps=50)
gymnasium.register("Trip-v0", "envs.worlds.trip:Trip", max_episode_steps=2)


def find(module: str, id: str) -> registration.EnvSpec:
    """Gymnasium's record of `id`, once `module` is imported. With no version, the latest."""
    if module:
        modules.import_for_env(module, names.GYMNASIUM)
    if id in gymnasium.registry:
        return gymnasium.registry[id]
    registered = gymnasium.registry.values()
    versions = [each for each in registered if each.id == f"{id}-v{each.version or 0}"]
    if versions:
        return max(versions, key=lambda each: each.version or 0)
    raise InputError(_unknown(module, id))


def make(record: registration.EnvSpec, given: Mapping[str, Any], **options: Any) -> gymnasium.Env:
    """One environment, with the user's arguments `given` and the `options` of `gymnasium.make`."""
    try:
        _check_arguments(record, given)
        return gymnasium.make(record, disable_env_checker=True, **options, **given)
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        raise InputError(f"{record.id} needs a package that does not import: {error}") from error
    except TypeError as error:
        if re.match("Gym is incompatible|The environment must inherit", str(error)):
            raise InputError(
                f"{record.id} is no gymnasium.Env. Subclass that, with Gymnasium's reset and step. "
                "For an environment of the older Gym, the package shimmy has an adapter."
            ) from error
        # A constructor that takes **kwargs may hand them on to one that does not.
        unknown = re.search(r"unexpected keyword argument '(\w+)'", str(error))
        if not unknown or unknown[1] not in given:
            raise
        raise InputError(
            f"--env_args has {unknown[1]}, which is no argument of {record.id}. Leave it out."
        ) from error


def takes(record: registration.EnvSpec, name: str) -> bool:
    """Whether the environment's constructor accepts an argument of this name."""
    return any(each.name == name or each.kind is each.VAR_KEYWORD for each in _parameters(record))


def _parameters(record: registration.EnvSpec) -> list[inspect.Parameter]:
    creator: Any = record.entry_point
    if isinstance(creator, str):
        creator = registration.load_env_creator(creator)
    return list(inspect.signature(creator).parameters.values())


def _check_arguments(record: registration.EnvSpec, given: Mapping[str, Any]) -> None:
    named = [
        each
        for each in _parameters(record)
        if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL) and each.name != "render_mode"
    ]
    unknown = [name for name in given if not takes(record, name)]
    arguments.refuse_unknown(unknown, [each.name for each in named], record.id)
    for each in named:
        if each.default is each.empty and each.name not in {**record.kwargs, **given}:
            secret_names.refuse(f"{each.name}=VALUE")
            raise InputError(f"{record.id} needs an argument. Add --env_args={each.name}=VALUE.")


def _unknown(module: str, id: str) -> str:
    added = [
        each.id
        for each in gymnasium.registry.values()
        if not str(each.entry_point).startswith(("gymnasium.", "envs."))
        and not getattr(each.entry_point, "__module__", "").startswith("gymnasium.")
    ]
    if module:
        remedy = f"It must call gymnasium.register({id!r}, entry_point=YourEnv)."
        return f"{module} does not register {id}. {suggest(id, added) if added else remedy}"
    own = f"If a module registers it, name that: --env={names.GYMNASIUM}MODULE:{id}."
    near = [f"--env={each}" for each in names.nearest(id, prefer_gymnasium=True)]
    guess = f"Did you mean {' or '.join(near)}? " if near else ""
    return f"Gymnasium has no environment {id}. {guess}{own}"
