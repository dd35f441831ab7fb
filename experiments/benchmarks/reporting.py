"""The study `report`: the time and memory of `experiments.report` on a large, made-up sweep."""

import contextlib
import itertools
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from agents.settings import InputError
from envs.atari_sets import RANDOM_AND_HUMAN
from experiments.recipes.dqn.programs import ATARI
from experiments.settings.commands import Command
from experiments.storage import checked_files, progress, run_folder, stored_config, sweeps

# 24 methods. On 57 games, 3,000 runs are two or three seeds of each.
_GRID = {"learning_rate": (5e-5, 1e-4, 2e-4, 4e-4), "n_step": (1, 3, 5), "double": (False, True)}
_RUNS, _LINES, _LINES_PER_EVALUATION = 3000, 400, 10


def measure(rounds: int, data: str) -> None:
    """The sweep is written to `data` and kept, unless it is there already."""
    with tempfile.TemporaryDirectory() as scratch:
        root = run_folder.local(data) if data else Path(scratch, "sweep")
        if not (root / sweeps.FILE).exists():
            if root.exists() and any(root.iterdir()):
                raise InputError(f"{root} holds no sweep. Give --data a sweep or a new folder.")
            write_sweep(root)
        turns = [_turn(root, Path(scratch, "report.html")) for _ in range(rounds)]
    seconds, cpu_seconds, peaks = zip(*turns, strict=True)
    print(
        f"{statistics.median(seconds):.1f} s ({min(seconds):.1f} to {max(seconds):.1f}), "
        f"{statistics.median(cpu_seconds):.1f} s of CPU time, and at most {max(peaks) / 1e6:.0f} MB"
    )


def write_sweep(root: Path, runs: int = _RUNS) -> None:
    """Every file that a report reads, as a sweep of `dqn_atari` leaves it."""
    grid = [dict(zip(_GRID, each, strict=True)) for each in itertools.product(*_GRID.values())]
    methods = [(x, command := ATARI.parse_values(x), command.settings.to_yaml()) for x in grid]
    rng, points = np.random.default_rng(0), []
    every = itertools.product(range(runs), RANDOM_AND_HUMAN, enumerate(methods))
    for seed, game, (place, (values, command, text)) in itertools.islice(every, runs):
        flags = [
            f"{name}={value}" for name, value in (values | {"env": game, "seed": seed}).items()
        ]
        steps = command.settings.record()["total_steps"]
        points.append(sweeps.Point("_".join(flags), [f"--{flag}" for flag in flags], steps))
        (run := root / points[-1].name).mkdir(parents=True)
        # Writing YAML anew for each run would take longer than the report does.
        text = re.sub("(?m)^env: .*", f"env: {game}", re.sub("(?m)^seed: 0", f"seed: {seed}", text))
        stored_config.write(run / "config.yaml", text)
        _write_results(run, command, game, rng.lognormal(place / 24 - 1, 0.5), rng)
    sweeps.Sweep(ATARI.name, points).write(root)


def _write_results(
    run: Path, command: Command, game: str, level: float, rng: np.random.Generator
) -> None:
    """The run's scores rise towards `level`, which is human-normalised."""
    settings, (random, human) = command.settings, RANDOM_AND_HUMAN[game]
    protocol, steps = settings.protocol() | {"env": game}, settings.flat()["total_steps"]
    shares = np.arange(1, _LINES + 1) / _LINES
    scores = random + (human - random) * level * shares**0.5 * rng.normal(1, 0.05, _LINES)
    texts = []
    for number, (score, x) in enumerate(np.c_[scores, rng.random(_LINES)].tolist(), 1):
        step = steps * number // _LINES
        line: dict[str, Any] = {
            **{"step": step, "updates": step // 4, "wall_seconds": step / 2000 + x},
            **{"steps_per_second": 2000 + x, "games": step // 900, "train_return": score},
            **{"epsilon": 0.01, "learning_rate": 1e-4, "loss": x / 10, "q": 3 * x},
        }
        if number % _LINES_PER_EVALUATION == 0:
            returns = (score * rng.normal(1, 0.2, 10)).round().tolist()
            line |= {"eval_return": sum(returns) / 10, "eval_returns": returns}
            line |= {"eval_timeouts": 0, "protocol": protocol}
        texts.append(json.dumps(line))
    facts = {"preset_values": command.preset.flat(), "default_values": settings.defaults().flat()}
    files = {
        "metrics.jsonl": "".join(f"{text}\n" for text in texts),
        "metrics.checksums": "".join(f"{checked_files.checksum(x.encode())}\n" for x in texts),
        "run.json": checked_files.to_json(facts | {"protocol": protocol}),
        "summary.json": checked_files.to_json(line | {"steps": steps}),
    }
    # A run keeps two checkpoints, and its best policy.
    for step in (steps // 2, steps - 100_000, steps):
        (run / f"checkpoints/{step}").mkdir(parents=True)
        saved = progress.Progress(logged=step, saved=step, evaluation=line, processes=1)
        files[f"checkpoints/{step}/{progress.FILE}"] = checked_files.to_json(vars(saved))
    for name, text in files.items():
        (run / name).write_text(text)


def _turn(root: Path, output: Path) -> tuple[float, float, int]:
    """Seconds, CPU seconds, and the peak of resident bytes summed over the command's processes."""
    command = [sys.executable, "-m", "experiments.report", str(root), f"--output={output}"]
    before, start, peak = os.times(), time.perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children()]
                peak = max(peak, sum(each.memory_info().rss for each in family))
            time.sleep(0.1)
    if process.returncode:
        raise InputError(f"The report on {root} failed.")
    seconds, after = time.perf_counter() - start, os.times()
    return seconds, sum(after[2:4]) - sum(before[2:4]), peak
