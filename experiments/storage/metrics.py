"""`metrics.jsonl`, the checksum of each of its lines, and its numbers again as TensorBoard events.

The checksums are in a file of their own, so that two runs with the same results have the same
lines. Each is written before its line.
"""

import contextlib
import io
import itertools
import json
import logging
import os
import shutil
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from experiments.storage import progress
from experiments.storage.checked_files import Damaged, checksum, write_atomically
from experiments.storage.run_folder import RunFolder

_FILE, _CHECKSUMS, _DAMAGED = "metrics.jsonl", "metrics.checksums", "metrics.jsonl.damaged"
_BATCH_BYTES = 1_000_000

_log = logging.getLogger(__name__)


def read_metrics(run: Path) -> list[dict[str, Any]]:
    """Every line, but for a last one that was cut off as the run stopped.

    Raises `Damaged` if a line has changed or is lost.
    """
    return [line for batch in read_batches(run) for line in batch]


def read_batches(run: Path) -> Iterator[list[dict[str, Any]]]:
    """The same lines, a megabyte at a time, so that a log of any length takes little memory."""
    # Before the lines, which a live run writes first. The summary refuses a later format.
    finished = RunFolder(run).readable_summary().get("steps", 0)
    saved = list(progress.readable(run).values())[-1:]
    logged = max([finished, *(p.logged for p in saved)])
    if repaired := (run / _DAMAGED).exists():
        _log.warning(f"{run / _FILE} was damaged, and may lack lines. {_DAMAGED} is the old file.")

    def refuse(problem: str) -> None:
        remedy = (
            "delete any summary.json and resume the run, which keeps only the intact lines"
            if saved
            else "choose another --workdir to start again"
        )
        raise Damaged(run / _FILE, problem, f"Restore it from a backup, or {remedy}.")

    return _read(run, 0 if repaired else logged, refuse, any(p.has_checksums for p in saved))


class Metrics:
    def __init__(self, run: Path, logged: int) -> None:
        """Drops the lines after step `logged`: the run is about to write them again.

        It also drops those that are damaged, and keeps a copy of the file.
        """
        self._path, self._checksums = run / _FILE, run / _CHECKSUMS
        problems: list[str] = []
        lines = list(itertools.chain(*_read(run, logged, problems.append, until=logged)))
        if problems:
            _log.warning(
                f"{self._path} is damaged: it {problems[0]}. The run goes on with its intact "
                f"lines, and keeps the old file as {_DAMAGED}."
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
    run: Path,
    logged: int,
    on_problem: Callable[[str], None],
    expects_checksums: bool = False,
    until: int | None = None,
) -> Iterator[list[dict[str, Any]]]:
    """The intact lines, in batches.

    Args:
        run: The run's folder.
        logged: The step that the lines must reach.
        on_problem: Is told of each problem, in words that go on from the file's name.
        expects_checksums: Warn of lines that have none.
        until: The step after which a problem does not matter.
    """
    number = checked = reached = 0
    known: set[bytes] = set()
    for batch in _batches(run):
        lines = []
        for line, own, stored in batch:
            if until is not None and reached >= until:
                break
            number += 1
            checked += bool(stored)
            if line is None:
                on_problem(f"has no JSON object in line {number}")
            elif type(step := line.get("step")) is not int:
                on_problem(f"has no step in line {number}")
            elif step < reached:
                on_problem(f"goes back to step {step:,} in line {number}")
            elif not stored or own == stored:
                lines.append(line)
                reached = step
            elif own in (known := known or _all_checksums(run)):
                on_problem(f"has lost or gained a line before line {number}")
                lines.append(line)
                reached = step
            else:
                on_problem(f"does not match {_CHECKSUMS} in line {number}")
        yield lines
    if expects_checksums and checked < number:
        _log.warning(
            f"{run / _CHECKSUMS} is cut short or missing, so the metrics from line "
            f"{checked + 1} on cannot be checked."
        )
    if reached < logged:
        ending = f"ends at step {reached:,}" if (run / _FILE).exists() else "is missing"
        on_problem(f"{ending}, though the run has logged step {logged:,}")


def _batches(run: Path) -> Iterator[Iterator[tuple[dict[str, Any] | None, bytes, bytes | None]]]:
    """For each line: its values, its checksum, and the checksum that was stored for it."""
    with _open(run / _FILE) as file, _open(run / _CHECKSUMS) as checksums:
        while texts := file.readlines(_BATCH_BYTES):
            is_last = not texts[-1].endswith(b"\n")
            if is_last and _parse(texts[-1]) is None:
                texts.pop()
            texts = list(filter(None, map(bytes.strip, texts)))
            stored = list(itertools.islice(checksums, len(texts)))
            if stored and not stored[-1].endswith(b"\n"):
                stored.pop()
            own = [b"%08x\n" % crc for crc in map(zlib.crc32, texts)]
            yield itertools.zip_longest(_parse_all(texts), own, stored)
            # What a live run adds from here on would begin within a line.
            if is_last:
                return


def _all_checksums(run: Path) -> set[bytes]:
    with _open(run / _CHECKSUMS) as checksums:
        return set(checksums)


def _parse_all(texts: list[bytes]) -> list[dict[str, Any] | None]:
    """One call for all lines takes half the time. Only a damaged file needs a call for each."""
    with contextlib.suppress(ValueError):
        lines = json.loads(b"[%b]" % b",".join(texts))
        if len(lines) == len(texts) and set(map(type, lines)) == {dict}:
            return lines
    return list(map(_parse, texts))


def _parse(text: bytes) -> dict[str, Any] | None:
    try:
        line = json.loads(text)
    except ValueError:
        return None
    return line if isinstance(line, dict) else None


def _open(path: Path) -> BinaryIO:
    return path.open("rb") if path.exists() else io.BytesIO()


def _append(path: Path, text: str) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(f"{text}\n")
        file.flush()
        os.fsync(file.fileno())
