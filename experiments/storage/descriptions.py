"""`run.json`: what a run folder says of itself, so that reading it needs no code."""

from pathlib import Path
from typing import Any

from experiments.storage import migrations, sources
from experiments.storage.run_folder import RunFolder


def describe(
    folder: RunFolder, snapshot: sources.Snapshot | None, facts: dict[str, Any]
) -> dict[str, Any]:
    """For a run that starts or resumes. Its first facts stay, and a change of code is noted."""
    commit = sources.git_commit(Path(__file__).parent)
    own = snapshot.describe() if snapshot else {}
    code = {"file": None, "file_sha256": None} | own | {"git_commit": commit}
    if snapshot and (snapshot.source or snapshot.git_commit):
        code["git_commit"] = snapshot.git_commit
    if not folder.holds_run():
        return facts | code
    stored = read(folder)
    description: dict[str, Any] = facts | {"git_commit": commit} | stored
    if any(_latest_code(description).get(name) != value for name, value in code.items()):
        description["resumed_with"] = [*description.get("resumed_with", []), code]
    return description


def edited(folder: RunFolder, snapshot: sources.Snapshot | None) -> list[str]:
    """The user's files whose code has changed since the run last trained."""
    if not snapshot:
        return []
    then, now = _latest_code(folder.description()), snapshot.describe()
    syntax = then.get("syntax", {}) | now["syntax"]
    old = {snapshot.source: then.get("file_sha256"), **then.get("modules", {})}
    new = snapshot.digests()
    return [k for k, sha in new.items() if old.get(k) and syntax.get(old[k]) != syntax[sha]]


def read(folder: RunFolder) -> dict[str, Any]:
    description = {k: v for k, v in folder.description().items() if k != "format_version"}
    return migrations.upgraded_description(folder, description)


def code(folder: RunFolder) -> sources.Snapshot | None:
    """The user's files that the run last trained with, if it has a copy of any."""
    name = _latest_code(folder.description()).get("code")
    return sources.read(folder.path / name) if name else None


def _latest_code(description: dict[str, Any]) -> dict[str, Any]:
    return description.get("resumed_with", [description])[-1]
