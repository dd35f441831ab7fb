"""Our runs of the claims. `records.jsonl` has a line for each, the misses too."""

import json
import platform
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from agents.settings import InputError
from experiments.recipes import catalog
from experiments.reproduction.claims import Claim
from experiments.reproduction.scores import Score
from experiments.storage import progress
from experiments.storage.checked_files import write_atomically
from experiments.storage.run_folder import RunFolder

FILE = Path(__file__).with_name("records.jsonl")
# These change what a run writes or how it computes, and not what it learns.
_FREE = (
    *("seed", "log_every", "checkpoint_every", "keep_checkpoints"),
    *("optimize_for", "replay_on", "protocol"),
)


class Record(NamedTuple):
    """`scores` are by the labels of a claim's figures. `digest` is that of the final parameters."""

    name: str
    command: str
    seed: int
    scores: dict[str, Score]
    minutes: float
    cores: int | None
    processor: str
    jax: str
    note: str = ""
    digest: str = ""


def read() -> list[Record]:
    lines = map(json.loads, FILE.read_text(encoding="utf-8").splitlines())
    return [
        Record(**line | {"scores": {label: Score(*x) for label, x in line["scores"].items()}})
        for line in lines
    ]


def add(new: Record) -> None:
    """It replaces only an earlier record of the very same run."""
    kept = [old for old in read() if (old.name, old.digest) != (new.name, new.digest)]
    lines = (json.dumps(each._asdict(), ensure_ascii=False) + "\n" for each in (*kept, new))
    write_atomically(FILE, "".join(lines))


def from_run(name: str, claim: Claim, folder: RunFolder) -> Record:
    """Scores a finished run, which must have the claim's settings. The processor is this host's."""
    stored, (module, *flags) = folder.stored_values(), shlex.split(claim.command)
    if not (summary := folder.summary()):
        raise InputError(f"{folder.path} has not finished. Run its command again to resume it.")
    wanted = catalog.find(module).parse_flags(flags).settings
    if stored["preset"] != wanted.preset:
        raise InputError(f"{name} needs a run of {wanted.preset}, not of {stored['preset']}.")
    usual = wanted.flat()
    values = wanted.defaults().flat() | stored
    changed = {key: values[key] for key in usual if values[key] != usual[key]}
    for key in sorted(changed.keys() - {*_FREE, *claim.free}):
        if not _keeps_every_step(key, values, usual):
            raise InputError(
                f"{name} needs {key}={usual[key]}, and {folder.path} has {values[key]}. "
                "Leave out --run to train anew."
            )
    kept = [flag for flag in flags if flag.partition("=")[0][2:] not in changed]
    added = [f"--{key}={value}" for key, value in changed.items() if key != "seed"]
    saved = list(progress.readable(folder.path).values())
    return Record(
        name=name,
        command=shlex.join([module, *kept, *added]),
        seed=values["seed"],
        scores={figure.label: figure.read(folder) for figure in claim.figures},
        minutes=round(summary["wall_seconds"] / 60, 1),
        cores=saved[-1].cores if saved else None,
        processor=_processor(summary["devices"]),
        jax=summary["versions"]["jax"],
        digest=summary["params_sha256"],
    )


def _keeps_every_step(key: str, values: Mapping[str, Any], usual: Mapping[str, Any]) -> bool:
    """Replays of any capacity are alike while they drop nothing."""
    return key == "replay_capacity" and min(values[key], usual[key]) >= usual["total_steps"]


def _processor(devices: list[str]) -> str:
    if not devices[0].startswith("cpu"):
        return ", ".join(devices)
    cpuinfo = Path("/proc/cpuinfo")
    model = cpuinfo.exists() and re.search(r"model name\s*: (.+)", cpuinfo.read_text())
    return model[1] if model else platform.processor()
