"""A researcher's own agent as a program, with flags, checkpoints, evaluation, export and sweeps."""

import dataclasses
import inspect
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from agents.actor_critic import PPOConfig, SACConfig
from agents.settings import Config, InputError, chosen, suggest
from experiments.recipes.actor_critic import ppo, sac
from experiments.recipes.catalog import BUILT_IN, OWN_PRESET, loading
from experiments.recipes.dqn import presets as built_in
from experiments.settings import config as runtime_config
from experiments.settings import entry
from experiments.settings.commands import CommandConfig
from experiments.training import offline_settings
from experiments.training.agent_program import AgentProgram
from experiments.training.agent_settings import MakeAgent
from experiments.training.online_settings import OnlineSettings

_RESERVED = {*vars(CommandConfig()), "experiment", "preset", "format_version", "checksum", "help"}


class Experiment(AgentProgram):
    """An agent of your own. Name it `EXPERIMENT`, and call its `main()` or pass it to `train`.

    A setting's value is that of the preset, then of `config`, `defaults`, `--config` and the flags.

    Args:
        name: What its run folders and reports call it.
        config: The agent's settings, each of which becomes a flag. A subclass of a built-in
            agent's config has its presets, under the values that it is given or declares itself.
        make_agent: From such a config and an `EnvSpec` to an agent.
        defaults: Values for any other flags, such as `env`, `num_envs` or `total_steps`.
    """

    is_users = True

    def __init__(
        self, name: str, *, config: Config, make_agent: MakeAgent, defaults: Mapping[str, Any] = {}
    ) -> None:
        _check_declared(config)
        family = {SACConfig: sac, PPOConfig: ppo}
        recipe: Any = next((x for kind, x in family.items() if isinstance(config, kind)), None)
        known_presets = recipe.PRESETS if recipe else built_in.ANY
        bases = {k: x for k, x in known_presets.items() if isinstance(config, type(x.agent))}
        # Its preset tells a SAC or a PPO that is written anew from the built-in one.
        is_taken = name in BUILT_IN and (bases or name not in ("sac", "ppo"))
        if is_taken or not re.fullmatch(r"\w[\w .+-]{0,79}", name):
            raise InputError(
                f"An experiment cannot be named {name!r}. Use up to 80 letters, digits and "
                "_ . + -, and no name of a built-in command."
            )
        bases = bases or {OWN_PRESET: built_in.PLAIN}
        inherited = type(next(iter(bases.values())).agent)
        own = {*chosen(config), *_declared_after(type(config), inherited)}
        overrides = {key: vars(config)[key] for key in own} | dict(defaults)
        bases = {key: _with_agent(base, config) for key, base in bases.items()}
        presets: dict[str, Any] = built_in.for_any_envs(bases, overrides)
        if not vars(config).keys() & offline_settings.OWN:
            pairs = presets.items()
            presets = {k: offline_settings.or_from_data(x, bases[k], overrides) for k, x in pairs}
        forms = runtime_config.forms(next(iter(presets.values())))
        known = [key for form in forms for key in form.flat()]
        if unknown := [key for key in defaults if key not in known]:
            raise InputError(
                f"defaults: there is no setting {unknown[0]!r}. {suggest(unknown[0], known)}"
            )
        presets = {key: preset for key, preset in presets.items() if _combines(preset)}
        super().__init__(name, presets, make_agent, (recipe or built_in).suited_to)
        self.own_settings = frozenset(overrides)
        self.chosen_settings = frozenset({*chosen(config), *defaults})

    def source(self) -> Path | None:
        """The file that calls it `EXPERIMENT`, or else the one that defines its `make_agent`."""
        # A module takes its last place here when its import ends, and `__main__` is first of all.
        modules = sorted(sys.modules.copy().items(), key=lambda item: item[0] == "__main__")
        owners = [x for _, x in modules if getattr(x, "__dict__", {}).get("EXPERIMENT") is self]
        files = (getattr(x, "__file__", "") for x in (*owners, inspect.getmodule(self.make_agent)))
        paths = (Path(file).absolute() for file in files if file)
        own = (path for path in paths if path.is_file() and (owners or entry.is_users(path)))
        return next(own, None)

    def main(self, argv: Sequence[str] | None = None) -> None:
        if loading:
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


def _combines(preset: runtime_config.Preset) -> bool:
    """A file that chooses one distributional head, say, has no preset with another."""
    try:
        runtime_config.form_for(preset, {})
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
