"""`run.json`: what a run folder says of itself, so that reading it needs no code."""

import contextlib
import functools
import hashlib
import json
import logging
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

from experiments.runtime.run_folder import RunFolder

# What a sweep knew of the code at its launch. The point that runs that code fills it in.
launched_with: dict[str, Any] = {}


class Source(NamedTuple):
    """The file that defines an experiment, and its digest when it was loaded."""

    path: Path
    sha256: str

    @classmethod
    def of(cls, path: Path) -> "Source":
        # Git and editors change line endings, which changes no code.
        text = path.read_bytes().replace(b"\r\n", b"\n")
        return cls(path.absolute(), hashlib.sha256(text).hexdigest())


def describe(folder: RunFolder, source: Source | None, facts: dict[str, Any]) -> dict[str, Any]:
    """For a run that starts or resumes. Its first facts stay, and a change of code is noted."""
    code = {
        "file": source and source.path.name,
        "file_sha256": source and source.sha256,
        "git_commit": git_commit(source.path.parent if source else Path(__file__).parent),
        **launched_with,
    }
    if not folder.holds_run():
        return facts | code
    description: dict[str, Any] = facts | code | read(folder)
    if any(_latest_code(description).get(name) != value for name, value in code.items()):
        description["resumed_with"] = [*description.get("resumed_with", []), code]
    return description


def read(folder: RunFolder) -> dict[str, Any]:
    """For a folder of format 1, which has no `run.json`, as much as can be known."""
    description = {k: v for k, v in folder.description().items() if k != "format_version"}
    if "preset_values" in description:
        return description
    values = folder.stored_values()
    forms = format1_forms(values["experiment"], values["preset"]) or [{}]
    # A preset may have had several forms. The run's is the one nearest to its settings.
    nearest = max(forms, key=lambda form: sum(values.get(k) == v for k, v in form.items()))
    known: dict[str, Any] = {"preset_values": nearest}
    if "eval_epsilon" in values:
        # They load JAX and EnvPool, which a report of newer runs does without.
        from envs.atari import AtariConfig
        from envs.cartpole import CartPoleConfig

        kind: Any = AtariConfig if "env" in values else CartPoleConfig
        env = kind(**{name: values[name] for name in vars(kind()).keys() & values.keys()})
        known["protocol"] = env.protocol() | {"epsilon": values["eval_epsilon"]}
    return known | description


def warn_if_changed(folder: RunFolder, source: Source | None) -> None:
    if source and _latest_code(folder.description()).get("file_sha256") not in (
        None,
        source.sha256,
    ):
        logging.getLogger(__name__).warning(
            f"{source.path.name} has changed since the run in {folder.path} last trained. What is "
            "stored there came from the earlier code. To start afresh, choose another --workdir."
        )


def _latest_code(description: dict[str, Any]) -> dict[str, Any]:
    return description.get("resumed_with", [description])[-1]


def git_commit(folder: Path) -> str | None:
    """Of the checkout that tracks files in `folder`, with "-dirty" if any have changed."""
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        git: Any = functools.partial(
            subprocess.run, cwd=folder, capture_output=True, check=True, timeout=10
        )
        git(["git", "ls-files", "--error-unmatch", "."])
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        return git(command).stdout.decode().strip()
    return None


@functools.cache
def format1_forms(experiment: str, preset: str) -> list[dict[str, Any]]:
    """The values of each form of a preset, as they were when folders had that format."""
    file = Path(__file__).with_name("format1_presets.jsonl")
    lines = map(json.loads, file.read_bytes().splitlines())
    return [x["values"] for x in lines if (x["experiment"], x["preset"]) == (experiment, preset)]
