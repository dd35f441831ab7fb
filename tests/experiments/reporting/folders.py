"""Run folders with chosen scores, and readers of what a report writes."""

import csv
import functools
import html
import json
import re
from pathlib import Path

from experiments import dqn_atari
from experiments.storage import checked_files, stored_config
from experiments.storage.run_folder import RunFolder

STORED = Path(__file__).parents[2] / "stored"


def made_up(path, score, *flags, program=dqn_atari.PROGRAM, stored=None, **facts):
    """A finished run of two lines, whose training games score 1 less than its evaluation.

    `stored` is added to its `config.yaml`, and `facts` to its `run.json`.
    """
    (settings, _, _, preset), folder = program.parse_flags(flags), RunFolder(path)
    folder.path.mkdir(parents=True)
    protocol, steps = settings.protocol(), settings.record()["total_steps"]
    usual = {"preset_values": preset.flat(), "default_values": preset.defaults().flat()}
    folder.begin(settings, {}, usual | {"protocol": protocol} | facts)
    if stored:
        kept = [x for x in settings.to_yaml().splitlines() if x.partition(":")[0] not in stored]
        lines = [*kept, *(f"{name}: {value}" for name, value in stored.items())]
        stored_config.write(folder.path / "config.yaml", "\n".join(lines) + "\n")
    write_lines(
        folder.path,
        {"step": steps // 2, "wall_seconds": 60, "train_return": 0},
        {"step": steps, "wall_seconds": 120, "train_return": score - 1, "eval_return": score},
    )
    folder.finish({"steps": steps, "protocol": protocol})
    return folder.path


def write_lines(run, *lines):
    (run / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


def stopped(run, cause=None, message=""):
    """Makes a run one that ended early. One that was killed has no cause."""
    (run / "summary.json").unlink()
    if cause:
        ending = {"step": 1234, "cause": cause, "message": message}
        (run / "stopped.json").write_text(checked_files.to_json(ending))
    return run


def rows_of(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@functools.cache
def text_of(markup):
    """What a reader sees of a page or a drawing, with single spaces."""
    words = re.sub(r"<[^>]*>", " ", markup.replace("<wbr>", ""))
    return " ".join(html.unescape(words).split())
