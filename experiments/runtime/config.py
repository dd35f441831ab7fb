"""A run's settings, as sections in code and as one flat mapping in flags and YAML files."""

import abc
import dataclasses
import io
import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Generic, Self, TypeAlias, TypeVar

from ruamel.yaml import YAML

from agents.settings import Config, InputError, choose, setting, suggest
from experiments.runtime.versions import FORMAT_VERSION


@dataclasses.dataclass(frozen=True, kw_only=True)
class BaseRunConfig(Config):
    """What every run can set. Every count is in steps, summed over environments."""

    topic: ClassVar[str] = "The run"

    seed: int = setting(0, "The random seed of the whole run.", at_least=0)
    log_every: int = setting(10_000, "Steps between logged metrics.", at_least=1)
    checkpoint_every: int = setting(
        100_000, "Steps between checkpoints; 0 only at the end.", at_least=0
    )
    keep_checkpoints: int = setting(2, "Checkpoints to keep, besides the best policy.", at_least=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig(BaseRunConfig):
    """What the loop needs to know."""

    topic: ClassVar[str] = "The run"

    total_steps: int = setting(
        10_000_000, "Steps to train for. Raise it to extend a run.", at_least=1
    )
    eval_every: int = setting(250_000, "Steps between evaluations; 0 only at the end.", at_least=0)
    init_from: str = setting("", "Initialise the network from the best policy in this run folder.")
    init_partial: bool = setting(
        False, "Let --init_from load only the layers that fit, and list the others."
    )

    def check(self) -> None:
        if self.init_partial and not self.init_from:
            raise InputError("--init_partial needs a run to load from. Add --init_from=DIR.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """An experiment's subclass adds a field for each `Config` that it needs."""

    # What may differ when a run is resumed.
    may_change: ClassVar[tuple[str, ...]] = ("total_steps", "checkpoint_every", "keep_checkpoints")
    # What a default folder's name spells out.
    named_by: ClassVar[tuple[str, ...]] = ()
    # What the devices must share evenly.
    divided: ClassVar[tuple[str, ...]] = ()
    # What the experiment calls its presets.
    preset_flag: ClassVar[str] = "preset"

    run: BaseRunConfig

    def schedule(self) -> RunConfig:
        """The loop's settings. An experiment whose length follows from its others overrides it."""
        assert isinstance(self.run, RunConfig)
        return self.run

    def counts_to_divide(self) -> dict[str, int]:
        values = self.flat()
        return {name: values[name] for name in self.divided if name in values}

    def useful_devices(self, found: int) -> int:
        """How many of one process's devices a run takes, unless it is told."""
        return found

    def check(self) -> None:
        """Raises `InputError` if sections do not fit each other."""

    def check_paths(self) -> None:
        """Raises `InputError` if a folder that a new run needs is not on this machine."""
        source = self.flat().get("init_from")
        if source and not os.path.isfile(os.path.expanduser(f"{source}/config.yaml")):
            raise InputError(f"--init_from={source} is no run folder: it has no config.yaml.")

    def movable(self) -> tuple[str, ...]:
        """Paths that may differ when a run goes on, because its task checks what they hold."""
        return ()

    def inputs(self) -> dict[str, str]:
        """A digest of what each setting that is a path holds. A run goes on only with the same."""
        return {}

    def sections(self) -> dict[str, Config]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def flat(self) -> dict[str, Any]:
        return {k: v for section in self.sections().values() for k, v in vars(section).items()}

    def declared(self, option: str) -> dict[str, Any]:
        """For each setting that was declared with `option`, such as "whole_run", its value."""
        fields = (field for each in self.sections().values() for field in dataclasses.fields(each))
        return {field.name: value for field in fields if (value := field.metadata.get(option))}

    def replace(self, **values: Any) -> Self:
        """These settings with some changed, by the names of their flags."""
        if unknown := sorted(values.keys() - self.flat().keys()):
            raise InputError(
                f"There is no setting {unknown[0]!r}. {suggest(unknown[0], self.flat())}"
            )
        sections: dict[str, Any] = {}
        for name, section in self.sections().items():
            own = {key: value for key, value in values.items() if key in vars(section)}
            sections[name] = dataclasses.replace(section, **own) if own else section
        settings = type(self)(**sections)
        settings.check()
        return settings

    def defaults(self) -> Self:
        """The same kinds of section, each at its declared defaults."""
        sections: dict[str, Any] = {name: type(old)() for name, old in self.sections().items()}
        return type(self)(**sections)


S = TypeVar("S", bound=Settings)


class Forms(abc.ABC, Generic[S]):
    """A preset whose settings depend on the value of one of them, `flag`."""

    flag: str

    @abc.abstractmethod
    def examples(self) -> list[S]:
        """A form with each kind of section that the preset can have. The first is the default."""

    @abc.abstractmethod
    def form(self, values: Mapping[str, Any]) -> S: ...

    def usual(self, values: Mapping[str, Any]) -> S:
        """What a default folder's name compares `values` with."""
        return self.form(values)

    def alternatives(self, name: str) -> str:
        """In words, the values of `flag` that have the setting `name`."""
        return "one of " + ", ".join(
            s.flat()[self.flag] for s in self.examples() if name in s.flat()
        )


@dataclasses.dataclass(frozen=True)
class Variants(Forms[S]):
    """A form for each value of `flag`."""

    flag: str
    forms: Mapping[str, S]

    def examples(self) -> list[S]:
        return list(self.forms.values())

    def form(self, values: Mapping[str, Any]) -> S:
        name = values.get(self.flag, next(iter(self.forms)))
        return self.forms[choose(self.flag, name, self.forms)]


Preset: TypeAlias = S | Forms[S]
Presets = Mapping[str, Preset[S]]


def forms(preset: Preset[S]) -> list[S]:
    return preset.examples() if isinstance(preset, Forms) else [preset]


def form_for(preset: Preset[S], values: Mapping[str, Any]) -> S:
    """The form of a preset that `values` choose."""
    return preset.form(values) if isinstance(preset, Forms) else preset


@dataclasses.dataclass(frozen=True)
class Recipe(Generic[S]):
    """Settings, with the program and the preset that they came from: what `config.yaml` holds."""

    experiment: str
    preset: str
    settings: S

    def flat(self) -> dict[str, Any]:
        return {"experiment": self.experiment, "preset": self.preset, **self.settings.flat()}

    def to_yaml(self) -> str:
        text, yaml = io.StringIO(), YAML()
        # A value that is folded over lines can lose one of two spaces.
        yaml.width = sys.maxsize
        yaml.dump({"format_version": FORMAT_VERSION, **self.flat()}, text)
        return text.getvalue()


def preset_flag(presets: Presets[S]) -> str:
    return forms(next(iter(presets.values())))[0].preset_flag


def resolve(experiment: str, presets: Presets[S], values: Mapping[str, Any]) -> Recipe[S]:
    """Applies `values` to the preset that they name, or else to the first."""
    values = dict(values)
    if (owner := values.pop("experiment", experiment)) != experiment:
        raise InputError(f"These settings are for the experiment {owner}, not {experiment}.")
    flag = preset_flag(presets)
    preset = choose(flag, values.pop("preset", next(iter(presets))), presets)
    chosen = presets[preset]
    base = form_for(chosen, values)
    for name in sorted(values.keys() - base.flat().keys()):
        if isinstance(chosen, Forms) and _any_has(name, chosen.examples()):
            value = values.get(chosen.flag, base.flat()[chosen.flag])
            raise _foreign(name, chosen.flag, value, chosen.alternatives(name))
        if others := [key for key, other in presets.items() if _any_has(name, forms(other))]:
            raise _foreign(name, flag, preset, f"one of {', '.join(others)}")
    return Recipe(experiment, preset, base.replace(**values))


def _any_has(name: str, examples: Iterable[Settings]) -> bool:
    return any(name in settings.flat() for settings in examples)


def _foreign(name: str, flag: str, value: str, alternatives: str) -> InputError:
    return InputError(
        f"--{name} has no meaning for --{flag}={value}. "
        f"Leave it out, or set --{flag} to {alternatives}."
    )
