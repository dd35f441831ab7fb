"""Settings from YAML: the files that users write, and a run's own `config.yaml`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from agents.settings import InputError
from experiments.runtime import yaml_tree
from experiments.runtime.versions import FORMAT_VERSION
from experiments.runtime.yaml_tree import Node, Scalar

# The one setting that may be a mapping. It goes to an environment, which declares no types.
ENV_ARGS = "env_args"
_TRUTH = {"yes": True, "on": True, "no": False, "off": False}


def read_settings(path: Path) -> dict[str, Any]:
    """The settings in a user's file, by the names of their flags.

    Each is the text that was typed, or a list of such, so that the setting's type decides what
    `1.10` means. A mapping under `env_args` is a dictionary with YAML's own types.
    """
    return _read(path, yaml_tree.load(path), as_typed)


def read_yaml(path: Path) -> dict[str, Any]:
    """The settings in a file that qdeck wrote, with YAML's own types."""

    def convert(path: Path, name: str, node: Node) -> Any:
        _check_flat(path, name, node)
        return _values(node, lambda scalar: scalar.value)

    return _read(path, yaml_tree.load_stored(path), convert)


def flag_name(key: object) -> str:
    return str(key).strip().lstrip("-").replace("-", "_").lower()


def by_flag(path: Path, node: Node | None, otherwise: str) -> dict[str, Node]:
    """A mapping's entries by the names of their flags. `otherwise` refuses anything else."""
    if node is None or _is_null(node):
        return {}
    if not isinstance(node, dict):
        raise InputError(otherwise)
    entries = {}
    for key, value in node.items():
        if (name := flag_name(key.text)) in entries:
            raise InputError(
                f"{path} sets {name} twice: {key.text} on line {key.line} is a duplicate key. "
                "Keep one."
            )
        entries[name] = value
    return entries


def as_typed(path: Path, name: str, node: Node) -> Any:
    """The value of the setting `name`, as `read_settings` gives it."""

    _check_flat(path, name, node)
    return _values(node, _argument if isinstance(node, dict) else lambda scalar: scalar.text)


def _read(
    path: Path, tree: Node | None, convert: Callable[[Path, str, Node], Any]
) -> dict[str, Any]:
    expected = f"{path} must hold lines such as 'learning_rate: 1e-4'."
    entries = by_flag(path, tree, expected)
    # First, since a later format may hold anything.
    if "format_version" in entries:
        _check_version(path, entries.pop("format_version"))
    for name, node in entries.items():
        if _is_null(node):
            raise InputError(
                f"{path}: {name} has no value. Give one, '' for empty text, or remove the line."
            )
    return {name: convert(path, name, node) for name, node in entries.items()}


def _check_version(path: Path, node: Node) -> None:
    text = node.text.removesuffix(".0") if isinstance(node, Scalar) else ""
    if not text.isdecimal() or float(text) < 1:
        raise InputError(f"{path}: format_version must be a number from 1 to {FORMAT_VERSION}.")
    if float(text) > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {text}, and this qdeck reads up to {FORMAT_VERSION}. Upgrade qdeck."
        )


def _check_flat(path: Path, name: str, node: Node, in_list: bool = False) -> None:
    if isinstance(node, list):
        for each in node:
            _check_flat(path, name, each, in_list=True)
    elif isinstance(node, dict) and (in_list or name != ENV_ARGS):
        raise InputError(f"{path}: {name} needs a single value. Settings are not nested.")


def _argument(scalar: Scalar) -> Any:
    # YAML 1.2 makes text of "no", which an environment would take for true.
    return _TRUTH.get(scalar.text.lower(), scalar.value) if scalar.plain else scalar.value


def _is_null(node: Node) -> bool:
    return isinstance(node, Scalar) and node.value is None


def _values(node: Node, read: Callable[[Scalar], Any]) -> Any:
    if isinstance(node, dict):
        return {key.value: _values(value, read) for key, value in node.items()}
    return [_values(each, read) for each in node] if isinstance(node, list) else read(node)
