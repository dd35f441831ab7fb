"""`run.json`: what a run folder says of itself, so that reading it needs no code."""

import functools
import json
from pathlib import Path
from typing import Any

from experiments.runtime import migrations, sources
from experiments.runtime.run_folder import RunFolder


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
    """For a folder of format 1, which has no `run.json`, as much as can be known."""
    description = {k: v for k, v in folder.description().items() if k != "format_version"}
    if "preset_values" in description:
        return description | {"preset_values": migrations.renamed(description["preset_values"])}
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


def _latest_code(description: dict[str, Any]) -> dict[str, Any]:
    return description.get("resumed_with", [description])[-1]


@functools.cache
def format1_forms(experiment: str, preset: str) -> list[dict[str, Any]]:
    """The values of each form of a preset, as they were when folders had that format."""
    file = Path(__file__).with_name("format1_presets.jsonl")
    lines = map(json.loads, file.read_bytes().splitlines())
    return [
        migrations.renamed(x["values"])
        for x in lines
        if (x["experiment"], x["preset"]) == (experiment, preset)
    ]
