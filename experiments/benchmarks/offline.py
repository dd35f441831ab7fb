"""The study `offline`: CQL on a data set of discrete actions, against d3rlpy."""

import contextlib
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from agents.settings import InputError
from experiments.benchmarks import atari
from experiments.benchmarks.racing import Race
from experiments.recipes import catalog
from experiments.training.agent_program import make_driver
from experiments.training.stopwatch import Stopwatch


def compare(race: Race, data: str) -> None:
    """Both have the same network, batch and episodes. A step is an update."""
    program: Any = catalog.find("offline")
    periods = dict.fromkeys(("total_updates", "log_every", "checkpoint_every"), 10**9)
    settings = program.parse_values({"data": data, "preset": "cql"} | periods).settings
    if settings.source.data_kind != "vectors":
        raise InputError("--study=offline needs data of vectors and discrete actions.")
    driver = make_driver(settings.replace(eval_every=0), program.make_agent, Stopwatch(False))
    driver.allocate()
    driver.start()

    def ours(updates: int) -> float:
        first, start = driver.step, time.perf_counter()
        while driver.step < first + updates:
            driver.advance()
        return (driver.step - first) / (time.perf_counter() - start)

    with tempfile.TemporaryDirectory() as folder, contextlib.closing(driver):
        step, action = next(settings.steps().stream(0, settings.steps().rows.sum(), False))
        np.savez(file := Path(folder, "steps.npz"), action=action, **step._asdict())
        work = settings.flat() | atari.device() | {"file": str(file)}
        with race.peer("d3rlpy_cql.py", "d3rlpy", work) as peer:
            race.run(f"CQL on {Path(data).name}", peer | {"qdeck": ours})
