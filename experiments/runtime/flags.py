"""absl flags, derived from the declarations of settings."""

import dataclasses
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from absl import flags

from agents.settings import Config, InputError, suggest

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
    for config in configs:
        for field in dataclasses.fields(config):
            if field.name not in declared:
                declared[field.name] = _flag(field, getattr(config, field.name))
    if {"-h", "--help", "--helpfull", "--helpshort"} & set(argv):
        print(usage.strip(), *(_help(declared[name]) for name in declared), sep="\n\n")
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
        raise InputError(f"{unused[0]!r} belongs to no flag. Write --name=value, or see --help.")
    return {name: declared[name].value for name in declared if declared[name].present}


def parse_into(config: C, argv: Sequence[str], usage: str, rest: list[str] | None = None) -> C:
    """`config` with the values that `argv` gives."""
    return dataclasses.replace(config, **parse(argv, usage, [config], rest))


def split(argv: Sequence[str]) -> tuple[list[str], list[str]]:
    """The arguments before `--`, and those after it."""
    at = list(argv).index("--") if "--" in argv else len(argv)
    return list(argv[:at]), list(argv[at + 1 :])


def take(given: dict[str, Any], config: Config) -> dict[str, Any]:
    """Removes from `given` the values of the settings that `config` declares, and returns them."""
    return {name: given.pop(name) for name in vars(config).keys() & given.keys()}


def _flag(field: dataclasses.Field[Any], default: object) -> flags.Flag:
    choices = field.metadata["choices"]
    return flags.Flag(
        flags.ArgumentParser(),
        flags.ArgumentSerializer(),
        field.name,
        str(default),
        field.metadata["help"] + (f" One of {', '.join(choices)}." if choices else ""),
        boolean=field.type is bool or field.metadata["when_true"] is not None,
    )


def _help(flag: flags.Flag) -> str:
    name = f"--{'[no]' * flag.boolean}{flag.name}" + (f"={flag.default}" if flag.default else "")
    return f"{name}\n{flags.text_wrap(flag.help or '', indent='    ')}"


def _normalized(argv: Sequence[str], declared: flags.FlagValues) -> list[str]:
    """Also accepts `--total-steps`, and `--sticky_actions 0.25` for a flag that is a switch."""
    result: list[str] = []
    for argument in argv:
        if argument.startswith("--"):
            name, equals, value = argument[2:].partition("=")
            result.append(f"--{name.replace('-', '_')}{equals}{value}")
        elif result and result[-1].startswith("--") and result[-1][2:] in declared:
            result[-1] += f"={argument}"
        else:
            result.append(argument)
    return result
