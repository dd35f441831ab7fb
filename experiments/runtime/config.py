"""A run's settings, as sections in code and as one flat mapping in flags and YAML files."""

import dataclasses
import io
import os
from collections.abc import Container, Iterable, Mapping
from typing import Any, ClassVar, Generic, Self, TypeAlias, TypeVar

from ruamel.yaml import YAML

from agents.settings import Config, InputError, choose, setting, suggest
from experiments.runtime.versions import FORMAT_VERSION


@dataclasses.dataclass(frozen=True, kw_only=True)
class BaseRunConfig(Config):
    """What every run can set. Every count is in steps, summed over environments."""

    seed: int = setting(0, "Decides every random choice of the run.", at_least=0)
    log_every: int = setting(10_000, "Steps between lines of metrics.", at_least=1)
    checkpoint_every: int = setting(
        100_000, "Steps between checkpoints; 0 only at the end.", at_least=0
    )
    keep_checkpoints: int = setting(2, "Checkpoints to keep, besides the best policy.", at_least=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig(BaseRunConfig):
    """What the loop needs to know."""

    total_steps: int = setting(10_000_000, "Steps to train for. Raise it to go on.", at_least=1)
    eval_every: int = setting(250_000, "Steps between evaluations; 0 only at the end.", at_least=0)
    init_from: str = setting("", "A run folder whose best policy gives the first parameters.")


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

    def check(self) -> None:
        """Raises `InputError` if sections do not fit each other."""

    def check_paths(self) -> None:
        """Raises `InputError` if a folder that a new run needs is not on this machine."""
        source = self.flat().get("init_from")
        if source and not os.path.isfile(os.path.expanduser(f"{source}/config.yaml")):
            raise InputError(f"--init_from={source} is no run folder: it has no config.yaml.")

    def inputs(self) -> dict[str, str]:
        """A digest of what each setting that is a path holds. A run goes on only with the same."""
        return {}

    def sections(self) -> dict[str, Config]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def flat(self) -> dict[str, Any]:
        sections = map(dataclasses.asdict, self.sections().values())
        return {name: value for section in sections for name, value in section.items()}

    def replace(self, **values: Any) -> Self:
        """These settings with some changed, by the names of their flags."""
        for name in values.keys() - self.flat().keys():
            raise InputError(f"There is no setting {name!r}. {suggest(name, self.flat())}")
        sections: dict[str, Any] = {}
        for name, section in self.sections().items():
            own = {key: value for key, value in values.items() if key in vars(section)}
            sections[name] = dataclasses.replace(section, **own)
        settings = type(self)(**sections)
        settings.check()
        return settings

    def defaults(self) -> Self:
        """The same kinds of section, each at its declared defaults."""
        sections: dict[str, Any] = {name: type(old)() for name, old in self.sections().items()}
        return type(self)(**sections)


S = TypeVar("S", bound=Settings)


@dataclasses.dataclass(frozen=True)
class Variants(Generic[S]):
    """A preset that has a form for each value of one setting. The first is the default."""

    flag: str
    forms: Mapping[str, S]


@dataclasses.dataclass(frozen=True)
class ByLength(Generic[S]):
    """A preset that has another form for a run that begins with `long_from` steps or more."""

    short: S
    long: S
    long_from: int


Preset: TypeAlias = S | Variants[S] | ByLength[S]
Presets = Mapping[str, Preset[S]]


def forms(preset: Preset[S]) -> list[S]:
    if isinstance(preset, ByLength):
        return [preset.short, preset.long]
    return list(preset.forms.values()) if isinstance(preset, Variants) else [preset]


def form_for(preset: Preset[S], values: Mapping[str, Any]) -> S:
    """The form of a preset that `values` choose."""
    if isinstance(preset, Variants) and preset.flag in values:
        return preset.forms[choose(preset.flag, values[preset.flag], preset.forms)]
    if isinstance(preset, ByLength) and "total_steps" in values:
        is_long = RunConfig(total_steps=values["total_steps"]).total_steps >= preset.long_from
        return preset.long if is_long else preset.short
    return forms(preset)[0]


def by_length(preset: Preset[S], given: Container[str] = ()) -> list[dict[str, Any]]:
    """What the short form and the long one set differently, besides what is `given`."""
    if not isinstance(preset, ByLength):
        return []
    both = [form.flat() for form in forms(preset)]
    names = [name for name in both[0] if both[0][name] != both[1][name] and name not in given]
    return [{name: values[name] for name in names} for values in both]


@dataclasses.dataclass(frozen=True)
class Recipe(Generic[S]):
    """Settings, with the program and the preset that they came from: what `config.yaml` holds."""

    experiment: str
    preset: str
    settings: S

    def flat(self) -> dict[str, Any]:
        return {"experiment": self.experiment, "preset": self.preset, **self.settings.flat()}

    def to_yaml(self) -> str:
        text = io.StringIO()
        YAML().dump({"format_version": FORMAT_VERSION, **self.flat()}, text)
        return text.getvalue()


def preset_flag(presets: Presets[S]) -> str:
    return forms(next(iter(presets.values())))[0].preset_flag


def resolve(experiment: str, presets: Presets[S], values: Mapping[str, Any]) -> Recipe[S]:
    """Applies `values` to the preset that they name, or else to the first."""
    values = dict(values)
    if (owner := values.pop("experiment", experiment)) != experiment:
        raise InputError(f"These settings are for experiments.{owner}, not {experiment}.")
    flag = preset_flag(presets)
    preset = choose(flag, values.pop("preset", next(iter(presets))), presets)
    chosen = presets[preset]
    base = form_for(chosen, values)
    if isinstance(chosen, Variants):
        _refuse_foreign(values, chosen.flag, base.flat()[chosen.flag], chosen.forms)
    _refuse_foreign(values, flag, preset, {k: form_for(p, values) for k, p in presets.items()})
    return Recipe(experiment, preset, base.replace(**values))


def _refuse_foreign(names: Iterable[str], flag: str, value: str, choices: Mapping[str, S]) -> None:
    """Refuses a setting that belongs to other values of `flag`."""
    for name in sorted(set(names) - choices[value].flat().keys()):
        if others := [other for other, settings in choices.items() if name in settings.flat()]:
            raise InputError(
                f"--{name} has no meaning for --{flag}={value}. "
                f"Leave it out, or set --{flag} to one of {', '.join(others)}."
            )
