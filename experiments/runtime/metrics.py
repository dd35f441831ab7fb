"""`metrics.jsonl`, the checksum of each of its lines, and its numbers again as TensorBoard events.

The checksums are in a file of their own, so that two runs with the same results have the same
lines. Each is written before its line.
"""

import json
import logging
import os
import shutil
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from experiments.runtime import progress
from experiments.runtime.checked_files import Damaged, checksum, write_atomically
from experiments.runtime.run_folder import RunFolder, refuse_later_format

_FILE, _CHECKSUMS, _DAMAGED = "metrics.jsonl", "metrics.checksums", "metrics.jsonl.damaged"

_log = logging.getLogger(__name__)


def read_metrics(run: Path) -> list[dict[str, Any]]:
    """Every line, but for a last one that was cut off as the run stopped.

    Raises `Damaged` if a line has changed or is lost.
    """
    refuse_later_format(run)
    # Before the lines, which a live run writes first.
    saved = list(progress.readable(run).values())[-1:]
    logged = max([RunFolder(run).readable_summary().get("steps", 0), *(p.logged for p in saved)])
    if repaired := (run / _DAMAGED).exists():
        _log.warning(f"{run / _FILE} was damaged, and may lack lines. {_DAMAGED} is the old file.")
    lines, problem = _read(run, 0 if repaired else logged, any(p.has_checksums for p in saved))
    if problem:
        remedy = (
            "delete any summary.json and resume the run, which keeps only the intact lines"
            if saved
            else "choose another --workdir to start again"
        )
        raise Damaged(run / _FILE, problem, f"Restore it from a backup, or {remedy}.")
    return lines


class Metrics:
    def __init__(self, run: Path, logged: int) -> None:
        """Drops the lines after step `logged`: the run is about to write them again.

        It also drops those that are damaged, and keeps a copy of the file.
        """
        self._path, self._checksums = run / _FILE, run / _CHECKSUMS
        lines, problem = _read(run, logged, until=logged)
        if problem:
            _log.warning(
                f"{self._path} is damaged: it {problem}. The run goes on with its intact lines, "
                f"and keeps the old file as {_DAMAGED}."
            )
            self._path.touch()
            shutil.copyfile(self._path, run / _DAMAGED)
        lines = [line for line in lines if line["step"] <= logged]
        texts = [json.dumps(line) for line in lines]
        write_atomically(self._path, "".join(f"{text}\n" for text in texts))
        write_atomically(self._checksums, "".join(f"{checksum(t.encode())}\n" for t in texts))
        (run / "tensorboard").mkdir(exist_ok=True)
        # TensorBoard's own writer has a thread, in which a full disk would go unnoticed.
        self._events = RecordWriter((run / "tensorboard/events.out.tfevents.qdeck").open("wb"))
        for line in lines:
            self._write_events(line)

    def write(self, line: dict[str, Any]) -> None:
        text = json.dumps(line)
        _append(self._checksums, checksum(text.encode()))
        _append(self._path, text)
        self._write_events(line)

    def close(self) -> None:
        self._events.close()

    def _write_events(self, line: dict[str, Any]) -> None:
        event = Event(step=line["step"], wall_time=line.get("wall_seconds"))
        for name, value in line.items():
            if name != "step" and isinstance(value, int | float):
                event.summary.value.add(tag=name, simple_value=value)
        self._events.write(event.SerializeToString())
        self._events.flush()


def _read(
    run: Path, logged: int, expects_checksums: bool = False, until: int | None = None
) -> tuple[list[dict[str, Any]], str]:
    """The intact lines, and the first problem, if there is one.

    Args:
        run: The run's folder.
        logged: The step that the lines must reach.
        expects_checksums: Warn of lines that have none.
        until: The step after which a problem does not matter.
    """
    texts = _contents(run / _FILE).splitlines(keepends=True)
    sums = [text.decode(errors="replace") for text in _contents(run / _CHECKSUMS).split(b"\n")[:-1]]
    if texts and not texts[-1].endswith(b"\n") and _parse(texts[-1]) is None:
        texts.pop()
    texts = [text.strip() for text in texts if text.strip()]
    lines: list[dict[str, Any]] = []
    problems, known = [], set(sums)
    for index, text in enumerate(texts):
        if until is not None and (lines[-1]["step"] if lines else 0) >= until:
            break
        line, own = _parse(text), checksum(text)
        if line is None:
            problems.append(f"has no JSON object in line {index + 1}")
        elif type(line.get("step")) is not int:
            problems.append(f"has no step in line {index + 1}")
        elif lines and line["step"] < lines[-1]["step"]:
            problems.append(f"goes back to step {line['step']:,} in line {index + 1}")
        elif index >= len(sums) or own == sums[index]:
            lines.append(line)
        elif own in known:
            problems.append(f"has lost or gained a line before line {index + 1}")
            lines.append(line)
        else:
            problems.append(f"does not match {_CHECKSUMS} in line {index + 1}")
    if (reached := lines[-1]["step"] if lines else 0) < logged:
        ending = f"ends at step {reached:,}" if (run / _FILE).exists() else "is missing"
        problems.append(f"{ending}, though the run has logged step {logged:,}")
    if expects_checksums and len(sums) < len(texts):
        _log.warning(
            f"{run / _CHECKSUMS} is cut short or missing, so the metrics from line "
            f"{len(sums) + 1} on cannot be checked."
        )
    return lines, problems[0] if problems else ""


def _parse(text: bytes) -> dict[str, Any] | None:
    try:
        line = json.loads(text)
    except ValueError:
        return None
    return line if isinstance(line, dict) else None


def _contents(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""


def _append(path: Path, text: str) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(f"{text}\n")
        file.flush()
        os.fsync(file.fileno())
