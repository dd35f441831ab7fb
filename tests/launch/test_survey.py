import json

import pytest

from experiments.storage.sweeps import START_LINE, Point, Sweep
from launch import survey

FULL = "Error: No space left on device."
LOST = "Error: Another process of this run has stopped. The same command goes on."


def attempt(*lines, status=None, workers=2):
    ending = [] if status is None else [f"Exit status {status}"]
    return "".join(f"{line}\n" for line in (START_LINE.format(0, workers), *lines, *ending))


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        # Worker 1 is JAX's process 0, which alone tells of an error that all share.
        (attempt(status=1), attempt(FULL, status=1), f"{FULL} (log-1.txt)"),
        (attempt("A warning", status=1), attempt(FULL, status=1), f"{FULL} (log-1.txt)"),
        (attempt(FULL, status=1), attempt(status=1), f"{FULL} (log.txt)"),
        (attempt(LOST, status=3), attempt(status=137), "killed by signal 9 (log-1.txt)"),
        (attempt(status=134), attempt("Traceback", "Oops", status=3), "Oops (log-1.txt)"),
        (attempt(status=134), attempt(status=134), "killed by signal 6 (log.txt)"),
        (attempt(), attempt(FULL, status=1), f"{FULL} (log-1.txt)"),
        (attempt(status=143), attempt(FULL, status=1), f"{FULL} (log-1.txt)"),
        # Older logs have no line at the start of an attempt.
        ("Exit status 1\n", f"{FULL}\nExit status 1\n", f"{FULL} (log-1.txt)"),
        # An earlier attempt's failure does not count, nor that of a worker that is now left out.
        (attempt(status=143), attempt(FULL, status=1) + attempt(), ""),
        (attempt(status=1) + attempt(status=143, workers=1), attempt(FULL, status=1), ""),
    ],
)
def test_the_cause_of_a_failure_is_found_in_any_workers_log(tmp_path, capsys, first, second, cause):
    Sweep("dqn_cartpole", [Point("run", [], 100)]).write(tmp_path)
    (tmp_path / "run").mkdir()
    (tmp_path / "run/log.txt").write_text(first)
    (tmp_path / "run/log-1.txt").write_text(second)
    survey.main([str(tmp_path)])
    state = "failed" if cause else "waiting"
    assert json.loads(capsys.readouterr().out) == {"run": [state, cause, []]}
