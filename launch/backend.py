"""What `launch.sweep` asks of a place to run in, and the queue that two such places share."""

import collections
import math
import subprocess
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from experiments.storage.sweeps import STOPPED, Point, Status, Sweep
from launch import children
from launch.plan import Plan

# After a point has failed, its slot rests for so long while others work, and twice as long after
# each further failure. Otherwise one broken GPU or worker would use up the whole queue.
_REST_SECONDS, _LONGEST_REST = 5, 3600
# A point that was only starting may have missed the request to stop.
_STOP_AGAIN_SECONDS = 10


class Backend(Protocol):
    # The accelerators that each point has, or 0 if there are none or it is not known.
    devices: int

    def describe(self, sweep: Plan) -> Iterable[str]:
        """The commands that `run` would give, as lines for a shell. It changes nothing."""

    def run(self, sweep: Plan) -> int:
        """Runs the points that are not finished or running. Returns the signal that ended it."""

    def survey(self) -> dict[str, Status]:
        """Of each point of the sweep that was last started here."""

    def stored(self) -> Sweep | None:
        """That sweep, if there is one that can be read."""


def to_do(sweep: Plan, statuses: dict[str, Status]) -> list[Point]:
    busy = ("finished", "running", "queued", "paused")
    return [x for x in sweep.points if not x.dropped and statuses[x.name].state not in busy]


def announce(sweep: Plan, points: Sequence[Point]) -> None:
    print(f"Running {len(points)} of {len(sweep.points)} points.", flush=True)


def work_through(
    points: Sequence[Point],
    slots: int,
    start: Callable[[Point, int], list[subprocess.Popen]],
    stop: Callable[[list[subprocess.Popen]], object],
    ended: Callable[[Point, int], object] = lambda *_: None,
) -> int:
    """Gives each point a free slot in turn. After a signal, which it returns, it starts no more."""
    waiting, asked = collections.deque(points), -math.inf
    rest, ready = [0.0] * slots, [0.0] * slots
    running: dict[int, tuple[Point, list[subprocess.Popen]]] = {}
    with children.signals() as received:
        while running or (waiting and not received):
            for slot in sorted(range(slots), key=rest.__getitem__):
                rested = not running or time.monotonic() >= ready[slot]
                if slot not in running and rested and waiting and not received:
                    point = waiting.popleft()
                    running[slot] = point, start(point, slot)
                    _say("started", point)
            time.sleep(children.POLL_SECONDS)
            if received and time.monotonic() > asked + _STOP_AGAIN_SECONDS:
                asked = time.monotonic()
                print("Stopping. Each point saves first.", flush=True)
                stop([process for _, processes in running.values() for process in processes])
            for slot, (point, processes) in list(running.items()):
                if None not in [process.poll() for process in processes]:
                    del running[slot]
                    status = max(children.exit_status(each.returncode) for each in processes)
                    rest[slot] = min(2 * rest[slot] or _REST_SECONDS, _LONGEST_REST) * bool(status)
                    ready[slot] = time.monotonic() + rest[slot]
                    ended(point, status)
                    done = "paused" if 0 < point.until < point.steps else "finished"
                    _say("stopped" if status in STOPPED else "failed" if status else done, point)
        return max(received, default=0)


def _say(event: str, point: Point) -> None:
    print(f"{time.strftime('%X')} {event} {point.name}", flush=True)
