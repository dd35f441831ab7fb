"""What a saved keyboard or φ records of the world that it learned in, so that it needs no code."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from agents.keyboard import World
from agents.keyboard.cumulants import Cumulants, count_cumulants, name_of
from agents.keyboard.world_checks import check_world
from agents.keyboard.worlds import WithCumulants, as_dictionary
from agents.observations import EnvSpec, Image
from agents.settings import Config, InputError
from agents.specs import Array
from envs.scavenger import Scavenger
from experiments.recipes.keyboard.settings import ARENA_SETTINGS, ArenaConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class OwnCumulants(ArenaConfig):
    """Scavenger, with the name of a user's cumulant function."""

    cumulants: str = ""


@dataclasses.dataclass(frozen=True, kw_only=True)
class OwnWorld(Config):
    """The names of a user's world and of any cumulant function, and what the networks see."""

    world: str = ""
    cumulants: str = ""
    observation_shape: tuple[int, ...] = ()
    observation_dtype: str = "float32"
    num_actions: int = 1

    def spec(self) -> EnvSpec:
        shape, dtype = self.observation_shape, self.observation_dtype
        arena = Image(shape) if dtype == "uint8" else Array(shape, dtype)
        return EnvSpec(observation=arena, num_actions=self.num_actions, name=self.world)


Origin = ArenaConfig | OwnWorld


def from_values(values: Mapping[str, Any]) -> Origin:
    """From the settings of a run."""
    kind = OwnWorld if "world" in values else OwnCumulants if "cumulants" in values else ArenaConfig
    return kind(**{name: values[name] for name in vars(kind()).keys() & values.keys()})


def prepare(env: World, cumulants: Cumulants | None, has_phi: bool = False) -> tuple[World, Origin]:
    """Checks a user's arguments. Returns the world to learn in, and what to record of it."""
    if cumulants is not None and has_phi:
        raise InputError("phi and cumulants each replace the world's cumulants. Give only one.")
    step = check_world(env, needs_cumulants=cumulants is None and not has_phi)
    if type(env) is Scavenger:
        values = {name: vars(env)[name] for name in ARENA_SETTINGS}
    else:
        arena = as_dictionary(step.observation)["arena"]
        values = {"world": type(env).__name__, "num_actions": env.num_actions}
        values |= {"observation_shape": arena.shape, "observation_dtype": arena.dtype}
    if cumulants is not None:
        count_cumulants(cumulants, step)
        env, values["cumulants"] = WithCumulants(env, cumulants), name_of(cumulants)
    return env, from_values(values)


def check_fits(what: str, there: Origin, here: Origin) -> None:
    """Refuses networks that learned `there`, and would misread the observations `here`."""
    if isinstance(there, ArenaConfig) and isinstance(here, ArenaConfig):
        # The number of objects changes nothing in how an arena is shown.
        for name in ("arena_size", "num_channels", "egocentric"):
            if (old := getattr(there, name)) != (new := getattr(here, name)):
                raise InputError(
                    f"{what} was made for another arena: {name} is {old} there and {new} here."
                )
    elif there.spec() != here.spec():
        raise InputError(f"{what} was made for {_described(there)}, not {_described(here)}.")


def _described(origin: Origin) -> str:
    env = origin.spec()
    shown = f"{env.observation.dtype} {list(env.observation.shape)}"
    return f"the world {env.name} ({env.num_actions} actions, observations {shown})"
