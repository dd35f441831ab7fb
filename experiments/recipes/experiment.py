"""A researcher's own agent as a program, with flags, checkpoints, evaluation, export and sweeps."""

import dataclasses
import inspect
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from agents import usage
from agents.settings import Config, InputError, suggest
from envs.atari import AtariConfig
from experiments.recipes.catalog import BUILT_IN, LOADED_AS
from experiments.recipes.dqn import presets as built_in
from experiments.recipes.online.program import OnlineProgram
from experiments.recipes.online.settings import AnyEnv, MakeAgent, OnlineSettings
from experiments.runtime import config as runtime_config
from experiments.runtime.requests import Invocation

_RESERVED = {*vars(Invocation()), "experiment", "preset", "format_version", "checksum", "help"}


class AnyEnvProgram(OnlineProgram):
    """Its default preset suits the observation."""

    def default_preset(self, values: Mapping[str, Any]) -> str:
        form = runtime_config.form_for(next(iter(self.presets.values())), values)
        kind = "atari"
        if not isinstance(form.env, AtariConfig):
            own = {name: values[name] for name in values.keys() & vars(form.env).keys()}
            observation = dataclasses.replace(form.env, **own).spec().observation
            kind = built_in.kind_of(observation, form.env.on_device)
        suitable = [name for name in built_in.DEFAULTS[kind] if name in self.presets]
        return [*suitable, *self.presets][0]


class Experiment(AnyEnvProgram):
    """An agent of your own. Name it `EXPERIMENT`, and call its `main()` or pass it to `train`.

    A setting's value is that of the preset, then of `config`, `defaults`, `--config` and the flags.

    Args:
        name: What its run folders and reports call it.
        config: The agent's settings, each of which becomes a flag. A subclass of `DQNConfig` or
            `PQNConfig` has their presets, under the values that it is given or declares itself.
        make_agent: From such a config and an `EnvSpec` to an agent.
        defaults: Values for any other flags, such as `env`, `num_envs` or `total_steps`.
    """

    is_users = True

    def __init__(
        self, name: str, *, config: Config, make_agent: MakeAgent, defaults: Mapping[str, Any] = {}
    ) -> None:
        if not re.fullmatch(r"\w[\w .+-]{0,79}", name) or name in BUILT_IN:
            raise InputError(
                f"An experiment cannot be named {name!r}. Use up to 80 letters, digits and "
                "_ . + -, and no name of a built-in command."
            )
        _check_declared(config)
        bases = {k: p.settings for k, p in built_in.ANY.items() if _extends(config, p.settings)}
        bases = bases or {"default": built_in.PLAIN}
        inherited = type(next(iter(bases.values())).agent)
        own = {*usage.chosen(config), *_declared_after(type(config), inherited)}
        overrides = {key: vars(config)[key] for key in own} | dict(defaults)
        presets = {key: AnyEnv(_with_agent(base, config), overrides) for key, base in bases.items()}
        known = [key for form in next(iter(presets.values())).examples() for key in form.flat()]
        if unknown := [key for key in defaults if key not in known]:
            raise InputError(
                f"defaults: there is no setting {unknown[0]!r}. {suggest(unknown[0], known)}"
            )
        presets = {key: preset for key, preset in presets.items() if _combines(preset)}
        super().__init__(name, presets, make_agent)
        self.own_settings = frozenset(overrides)
        self.chosen_settings = frozenset({*usage.chosen(config), *defaults})
        file = inspect.stack(0)[1].frame.f_globals.get("__file__")
        self.source = Path(file).absolute() if file and Path(file).is_file() else None

    def main(self, argv: Sequence[str] | None = None) -> None:
        caller = inspect.stack(0)[1].frame.f_globals["__name__"]
        if caller.startswith(LOADED_AS):
            raise InputError('Put EXPERIMENT.main() under `if __name__ == "__main__":`.')
        super().main(argv)


def _check_declared(config: Config) -> None:
    kind = type(config)
    if not isinstance(config, Config):
        raise InputError(
            "config must be an instance of a subclass of agents.settings.Config, as in "
            f"config=Config(). It is {config!r}."
        )
    names = {field.name for field in dataclasses.fields(config)}
    for owner in kind.__mro__:
        is_undecorated = issubclass(owner, Config) and "__dataclass_fields__" not in vars(owner)
        if is_undecorated and inspect.get_annotations(owner):
            raise InputError(
                f"Put @dataclasses.dataclass(frozen=True, kw_only=True) above {owner.__name__}."
            )
        for key, value in vars(owner).items():
            is_setting = key in names or isinstance(value, dataclasses.Field)
            if is_setting and key not in inspect.get_annotations(owner):
                raise InputError(f"Give {owner.__name__}.{key} a type, as in {key}: float = ...")
    for field in dataclasses.fields(config):
        if field.name in _RESERVED or field.default is dataclasses.MISSING:
            problem = "another name" if field.name in _RESERVED else "a default"
            raise InputError(f"Give the setting {kind.__name__}.{field.name} {problem}.")


def _extends(config: Config, preset: OnlineSettings) -> bool:
    return isinstance(config, type(preset.agent))


def _combines(preset: AnyEnv) -> bool:
    """A file that chooses one distributional head, say, has no preset with another."""
    try:
        preset.form({})
    except InputError:
        return False
    return True


def _declared_after(kind: type, base: type) -> set[str]:
    """The settings that `kind` adds to `base`, or declares again."""
    own = (owner for owner in kind.__mro__ if owner not in base.__mro__)
    names = {name for owner in own for name in inspect.get_annotations(owner)}
    return names & {field.name for field in dataclasses.fields(kind)}


def _with_agent(preset: OnlineSettings, config: Config) -> OnlineSettings:
    """The preset, with its agent's values in a config of the user's class."""
    return dataclasses.replace(preset, agent=dataclasses.replace(config, **vars(preset.agent)))
