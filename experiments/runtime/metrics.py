"""`metrics.jsonl`, and its numbers again as TensorBoard events."""

import contextlib
import json
import os
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from experiments.runtime.run_folder import write_atomically


def read_metrics(run: Path) -> list[dict[str, Any]]:
    """Every whole line. The last may have been cut off."""
    path, lines = run / "metrics.jsonl", []
    for text in path.read_bytes().splitlines() if path.exists() else ():
        with contextlib.suppress(ValueError):
            lines.append(json.loads(text))
    return lines


class Metrics:
    def __init__(self, run: Path, logged: int) -> None:
        """Drops the lines after step `logged`: the run is about to write them again."""
        self._path = run / "metrics.jsonl"
        lines = [line for line in read_metrics(run) if line["step"] <= logged]
        write_atomically(self._path, "".join(json.dumps(line) + "\n" for line in lines))
        (run / "tensorboard").mkdir(exist_ok=True)
        # TensorBoard's own writer has a thread, in which a full disk would go unnoticed.
        self._events = RecordWriter((run / "tensorboard/events.out.tfevents.qdeck").open("wb"))
        for line in lines:
            self._write_events(line)

    def write(self, line: dict[str, Any]) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")
            file.flush()
            os.fsync(file.fileno())
        self._write_events(line)

    def close(self) -> None:
        self._events.close()

    def _write_events(self, line: dict[str, Any]) -> None:
        event = Event(step=line["step"], wall_time=line["wall_seconds"])
        for name, value in line.items():
            if name != "step" and isinstance(value, int | float):
                event.summary.value.add(tag=name, simple_value=value)
        self._events.write(event.SerializeToString())
        self._events.flush()
