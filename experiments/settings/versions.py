"""The version of the stored formats."""

from pathlib import Path

from agents.settings import InputError

# Of everything in a run folder. A release that raises it must still open the earlier ones.
FORMAT_VERSION = 3


def refuse_later(path: Path, version: object) -> None:
    if isinstance(version, int | float) and version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {version}, and this qdeck reads up to {FORMAT_VERSION}. Upgrade "
            "qdeck. If no later qdeck wrote the file, it is damaged."
        )
