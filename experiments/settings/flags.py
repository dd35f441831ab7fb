"""absl flags, derived from the declarations of settings."""

import dataclasses
import inspect
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from absl import flags

from agents import settings
from agents.settings import Config, InputError, suggest
from experiments.settings import entry

C = TypeVar("C", bound=Config)


def parse(
    argv: Sequence[str],
    usage: str,
    configs: Iterable[Config],
    rest: list[str] | None = None,
    repeated: Mapping[str, str] = {},
) -> dict[str, Any]:
    """The text of each flag that `argv` gives. The values in `configs` are the defaults shown.

    Arguments that are no flags are added to `rest`, or refused if there is none. `repeated` has the
    help of each further flag that may come many times, and so gives a list.
    The flags are kept out of `absl.flags.FLAGS`, so that one process can import every program.
    """
    declared = flags.FlagValues()
    for name, text in repeated.items():
        flags.DEFINE_multi_string(name, None, text, declared)
    topics = {"": list(repeated)}
    for config in configs:
        for field in dataclasses.fields(config):
            if field.name not in declared:
                declared[field.name] = _flag(field, vars(config)[field.name])
                topics.setdefault(_topic(type(config), field.name), []).append(field.name)
    if {"-h", "--help", "--helpfull", "--helpshort"} & set(argv):
        groups = (_help(topic, [declared[x] for x in names]) for topic, names in topics.items())
        print(usage.strip(), *filter(None, groups), sep="\n\n")
        sys.exit(0)
    try:
        argv = declared.read_flags_from_files(list(argv))
        _, *unused = declared(["", *_normalized(argv, declared)])
    except flags.UnrecognizedFlagError as error:
        name = error.flagname
        raise InputError(f"There is no flag --{name}. {suggest(name, declared)}") from error
    except flags.Error as error:
        raise InputError(str(error)) from error
    if rest is not None:
        rest += unused
    elif unused:
        raise InputError(
            f"{unused[0]!r} is not a flag or a flag's value. Write --name=value, or see --help."
        )
    return {name: declared[name].value for name in declared if declared[name].present}


@entry.naming_flags()
def parse_into(config: C, argv: Sequence[str], usage: str, rest: list[str] | None = None) -> C:
    """`config` with the values that `argv` gives."""
    return dataclasses.replace(config, **parse(argv, usage, [config], rest))


def parse_known(config: C, argv: Sequence[str]) -> C:
    """`config` with the values that `argv` gives. All other arguments are left for later."""
    declared = flags.FlagValues()
    for field in dataclasses.fields(config):
        declared[field.name] = _flag(field, vars(config)[field.name])
    try:
        declared(["", *_normalized(argv, declared)], known_only=True)
    except flags.Error as error:
        raise InputError(str(error)) from error
    return dataclasses.replace(config, **{name: declared[name].value for name in declared})


def split(argv: Sequence[str]) -> tuple[list[str], list[str]]:
    """The arguments before `--`, and those after it."""
    at = list(argv).index("--") if "--" in argv else len(argv)
    return list(argv[:at]), list(argv[at + 1 :])


def divide(argv: Sequence[str], names: Collection[str]) -> tuple[list[str], dict[str, str]]:
    """`argv` without the flags in `names`, and the values that it gives them.

    >>> divide(["--a", "1", "--nob", "--c=2"], ["a", "b"])
    (['--c=2'], {'a': '1', 'b': 'false'})
    """
    rest, values = [], {}
    for word in _normalized(argv, names):
        name, equals, value = word.removeprefix("--").partition("=")
        if word.startswith("--") and name in names:
            values[name] = value if equals else "true"
        elif word.startswith("--no") and word[4:] in names:
            values[word[4:]] = "false"
        else:
            rest.append(word)
    return rest, values


def take(given: dict[str, Any], config: Config) -> dict[str, Any]:
    """Removes from `given` the values of the settings that `config` declares, and returns them."""
    return {name: given.pop(name) for name in vars(config).keys() & given.keys()}


def _flag(field: dataclasses.Field[Any], default: object) -> flags.Flag:
    about = settings.declared(field)
    choices = f" One of {', '.join(about['choices'])}." if about["choices"] else ""
    shown = ",".join(map(str, default)) if isinstance(default, tuple) else str(default)
    is_switch = about["type"] is bool or about["when_true"] is not None
    parser, serializer = flags.ArgumentParser[str](), flags.ArgumentSerializer[str]()
    text = about["help"] + choices
    return flags.Flag(parser, serializer, field.name, shown, text, boolean=is_switch)


def _topic(kind: type[Config], name: str) -> str:
    """That of the class that first declares `name`. A user's own needs none."""
    owner = next(c for c in reversed(kind.__mro__) if name in inspect.get_annotations(c))
    is_built_in = owner.__module__.partition(".")[0] in entry.PACKAGES
    return vars(owner).get("topic", kind.topic if is_built_in else "This experiment's own")


def _help(topic: str, members: Sequence[flags.Flag]) -> str:
    lines = [f"{topic}:"] if topic and members else []
    for flag in members:
        name = f"--[no]{flag.name}" if flag.boolean else f"--{flag.name}"
        lines.append(f"  {name}={flag.default}" if flag.default else f"  {name}")
        lines.append(flags.text_wrap(entry.as_flags(flag.help or ""), indent="      "))
    return "\n".join(lines)


def _normalized(argv: Sequence[str], declared: flags.FlagValues | Collection[str]) -> list[str]:
    """Also accepts `--total-steps`, and `--sticky_actions 0.25` for a flag that is a switch."""
    result: list[str] = []
    for argument in argv:
        if argument.startswith("--"):
            name, equals, value = argument[2:].partition("=")
            name = name.replace("-", "_")
            result.append(f"--{name}{equals}{value}")
        elif result and result[-1].startswith("--") and result[-1][2:] in declared:
            result[-1] += f"={argument}"
        else:
            result.append(argument)
    return result
