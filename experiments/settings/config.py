"""A run's settings, as sections in code and as one flat mapping in flags and YAML files."""

import dataclasses
import io
import sys
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Generic, Self, TypeVar

from ruamel.yaml import YAML

from agents.settings import Config, InputError, choose, setting, suggest
from experiments.settings.versions import FORMAT_VERSION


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
class PolicyRunConfig(BaseRunConfig):
    """Of a run that trains one policy."""

    topic: ClassVar[str] = "The run"

    eval_every: int = setting(250_000, "Steps between evaluations; 0 only at the end.", at_least=0)
    init_from: str = setting(
        "",
        "Initialise the network from the best policy of this run folder or .qdeck file. DIR@STEP "
        "and DIR@latest name another checkpoint.",
    )
    init_partial: bool = setting(
        False, "Let --init_from load only the layers that fit, and list the others."
    )

    def check(self) -> None:
        if self.init_partial and not self.init_from:
            raise InputError("--init_partial needs a run to load from. Add --init_from=DIR.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig(PolicyRunConfig):
    """What the loop needs to know."""

    topic: ClassVar[str] = "The run"

    total_steps: int = setting(
        10_000_000, "Steps to train for. Raise it to extend a run.", at_least=1
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """An experiment's subclass adds a field for each `Config` that it needs.

    `experiment` and `preset` say where the values came from, once a command has chosen them.
    """

    # What may differ when a run is resumed.
    may_change: ClassVar[tuple[str, ...]] = ("total_steps", "checkpoint_every", "keep_checkpoints")
    # The setting that extends a run.
    length_flag: ClassVar[str] = "total_steps"
    # What a default folder's name spells out.
    named_by: ClassVar[tuple[str, ...]] = ()
    # What the devices must share evenly.
    divided: ClassVar[tuple[str, ...]] = ()
    # What the experiment calls its presets.
    preset_flag: ClassVar[str] = "preset"

    experiment: str = ""
    preset: str = ""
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

    def movable(self) -> tuple[str, ...]:
        """Paths that may differ when a run goes on, because its task checks what they hold."""
        return ()

    def inputs(self) -> dict[str, str]:
        """A digest of what each setting that is a path holds. A run goes on only with the same."""
        return {}

    def sections(self) -> dict[str, Config]:
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, Config)}

    def flat(self) -> dict[str, Any]:
        return {k: v for section in self.sections().values() for k, v in vars(section).items()}

    def record(self) -> dict[str, Any]:
        """What `config.yaml` holds."""
        return {"experiment": self.experiment, "preset": self.preset, **self.flat()}

    def to_yaml(self) -> str:
        return to_yaml(self.record())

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
        settings = dataclasses.replace(self, **sections)
        settings.check()
        return settings

    def defaults(self) -> Self:
        """The same kinds of section, each at its declared defaults."""
        sections: dict[str, Any] = {name: type(old)() for name, old in self.sections().items()}
        return dataclasses.replace(self, **sections)


def to_yaml(values: Mapping[str, Any]) -> str:
    text, yaml = io.StringIO(), YAML()
    # A value that is folded over lines can lose one of two spaces.
    yaml.width = sys.maxsize
    yaml.dump({"format_version": FORMAT_VERSION, **values}, text)
    return text.getvalue()


S = TypeVar("S", bound=Settings)


@dataclasses.dataclass(frozen=True)
class Preset(Generic[S]):
    """A preset whose sections depend on one setting, `flag`. Any other is plain `Settings`.

    Attributes:
        make: From a value of that setting, or None for the default, to the settings. It may give
            another `Preset`, which depends on a further setting.
        examples: A value for each kind of section, and the words for that kind.
    """

    flag: str
    make: Callable[[Any], "S | Preset[S]"]
    examples: Mapping[str, str]


Presets = Mapping[str, S | Preset[S]]


def forms(preset: S | Preset[S]) -> list[S]:
    """Its default settings first, and then some with each kind of section."""
    if not isinstance(preset, Preset):
        return [preset]
    return [form for value in (None, *preset.examples) for form in forms(preset.make(value))]


def form_for(preset: S | Preset[S], values: Mapping[str, Any]) -> S:
    """The settings of a preset that `values` choose."""
    while isinstance(preset, Preset):
        preset = preset.make(values.get(preset.flag))
    return preset


def preset_flag(presets: Presets[S]) -> str:
    return form_for(next(iter(presets.values())), {}).preset_flag


def resolve(experiment: str, presets: Presets[S], values: Mapping[str, Any]) -> S:
    """Applies `values` to the preset that they name, or else to the first."""
    values = dict(values)
    if (owner := values.pop("experiment", experiment)) != experiment:
        raise InputError(f"These settings are for the experiment {owner}, not {experiment}.")
    flag = preset_flag(presets)
    preset = choose(flag, values.pop("preset", next(iter(presets))), presets)
    chosen = presets[preset]
    base = form_for(chosen, values)
    for name in sorted(values.keys() - base.flat().keys()):
        if error := _of_another_form(name, chosen, base.flat() | values):
            raise error
        if others := [key for key, other in presets.items() if _has(other, name)]:
            raise _foreign(name, flag, preset, f"one of {', '.join(others)}")
    return dataclasses.replace(base.replace(**values), experiment=experiment, preset=preset)


def _of_another_form(name: str, preset: Any, values: Mapping[str, Any]) -> InputError | None:
    """For a setting that the preset has only with another value of the innermost flag possible."""
    if not (isinstance(preset, Preset) and _has(preset, name)):
        return None
    value = values.get(preset.flag)
    kinds = (kind for x, kind in preset.examples.items() if _has(preset.make(x), name))
    inner = _of_another_form(name, preset.make(value), values)
    return inner or _foreign(name, preset.flag, value or "", " or ".join(kinds))


def _has(preset: S | Preset[S], name: str) -> bool:
    return any(name in settings.flat() for settings in forms(preset))


def _foreign(name: str, flag: str, value: str, alternatives: str) -> InputError:
    return InputError(
        f"--{name} has no meaning {f'for --{flag}={value}' if value else f'without --{flag}'}. "
        + (f"Leave it out, or set --{flag} to {alternatives}." if alternatives else "Leave it out.")
    )
