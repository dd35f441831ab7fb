"""Reads the YAML files that users write."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from agents.settings import InputError
from experiments.runtime.versions import FORMAT_VERSION


def load_yaml(path: Path, typ: str = "safe") -> Any:
    try:
        return YAML(typ=typ, pure=True).load(path.read_bytes())
    except (YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise InputError(f"{path}{where} is not valid YAML in UTF-8: {problem}.") from error


def flag_name(key: object) -> str:
    return str(key).strip().lstrip("-").replace("-", "_").lower()


def read_yaml(path: Path) -> dict[str, Any]:
    """The settings in a file, by the names of their flags."""
    loaded = load_yaml(path)
    if not isinstance(loaded, dict | None):
        raise InputError(f"{path} must hold lines such as 'learning_rate: 1e-4'.")
    values: dict[str, Any] = {}
    for key, value in (loaded or {}).items():
        name = flag_name(key)
        if name in values:
            raise InputError(f"{path} sets {name} twice.")
        if isinstance(value, dict | None):
            raise InputError(f"{path}: {key} needs a single value. Settings are not nested.")
        values[name] = value
    if (version := values.pop("format_version", 1)) not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has format {version}, and this qdeck reads up to {FORMAT_VERSION}. "
            "Upgrade qdeck."
        )
    return values
