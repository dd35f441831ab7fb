"""python -m launch.processes --num_processes=N -- MODULE_OR_FILE FLAGS...

Runs a training program, or your experiment's .py file, as one run over N processes on this machine,
each with its own cores and GPUs. If one fails, the others are stopped.
"""

import dataclasses
import importlib.util
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence

from agents.settings import Config, InputError, setting
from experiments.settings import entry, flags
from launch import children

# How long the others have to notice that one has gone, before they are killed.
_GRACE_SECONDS = 10


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Options(Config):
    num_processes: int = setting(2, "Processes in the run.", at_least=1, at_most=256)
    gpus: str = setting("", "GPUs to divide between them, as 0,1, or none. By default all.")


def main(argv: Sequence[str]) -> None:
    own, command = flags.split(argv)
    options = flags.parse_into(_Options(), own, __doc__)
    if command and re.fullmatch(r"python[\d.]*", command[0]):
        command = command[2:] if command[1:2] == ["-m"] else command[1:]
    if not command:
        raise InputError("Say what to run after --, as -- experiments.dqn_atari --env=Pong.")
    module, *given = command
    if module.endswith(".py"):
        module, given = "launch.train", command
    elif "." not in module and importlib.util.find_spec(f"experiments.{module}"):
        module = f"experiments.{module}"
    with socket.create_server(("127.0.0.1", 0)) as server:
        count, free_port = options.num_processes, server.getsockname()[1]
    shared = [*given, f"--coordinator=127.0.0.1:{free_port}", f"--num_processes={count}"]
    commands = [
        [*place, sys.executable, "-m", module, *shared, f"--process_id={index}"]
        for index, place in enumerate(children.places(count, options.gpus, "num_processes"))
    ]
    if status := _run(commands):
        sys.exit(status)


def _run(commands: list[list[str]]) -> int:
    with children.signals() as received, tempfile.TemporaryFile("w+") as said:
        # What all have to say, the first says. The others are heard only if it could not know.
        processes = [subprocess.Popen(commands[0])]
        processes += [subprocess.Popen(each, stdout=said, stderr=said) for each in commands[1:]]
        try:
            failed = _watch(processes, received)
        finally:
            for process in processes:
                process.kill()
                process.wait()
        statuses = [children.exit_status(process.returncode) for process in processes]
        if failed is None or (len(set(statuses)) == 1 and statuses[0] != entry.PEER_LOST):
            return max(statuses)
        said.seek(0)
        print(said.read(), end="", file=sys.stderr)
        print(f"Process {failed} ended with status {statuses[failed]}.", file=sys.stderr)
        return statuses[failed]


def _watch(processes: list[subprocess.Popen], received: list[int]) -> int | None:
    """Waits for all, or for a while after one has failed. Returns the first that did."""
    failed, deadline = None, float("inf")
    while True:
        codes = [process.poll() for process in processes]
        if failed is None and any(codes):
            # Of those that ended at once, one that was killed is the cause.
            failed = min((code, index) for index, code in enumerate(codes) if code)[1]
            deadline = time.monotonic() + _GRACE_SECONDS
        if None not in codes or time.monotonic() > deadline:
            return failed
        while received:
            number = signal.SIGINT if received.pop() == signal.SIGINT else signal.SIGTERM
            for process in processes:
                process.send_signal(number)
        time.sleep(children.POLL_SECONDS)


if __name__ == "__main__":
    entry.run(main)
