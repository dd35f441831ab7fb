"""`--backend=slurm`: job arrays through submitit. It needs the extra `slurm`."""

import dataclasses
import hashlib
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from agents.settings import Config, InputError, setting
from experiments.settings import extras
from experiments.storage import sweeps
from experiments.storage.sweeps import Point, Status, Sweep
from launch import backend, children, local
from launch.plan import Plan

# Slurm's default MaxArraySize allows so many.
_ARRAY = 1000
# A job is requeued at its time limit so many times.
_TIMEOUTS = 100
_POLL_SECONDS = 10
_OWN_OPTIONS = ("--time", "--job-name", "--array", "--signal", "--output", "--ntasks", "--nodes")
# A job is warned so long before its time limit.
_WARNING_SECONDS = 90
_JOB_FILE = "slurm_job.txt"


@dataclasses.dataclass(frozen=True, kw_only=True)
class SlurmConfig(Config):
    slurm_partition: str = setting("", "The partition. By default the cluster's.")
    slurm_minutes: int = setting(
        1440, "A job's time limit. A job that reaches it saves, and is requeued.", at_least=3
    )
    slurm_cpus: int = setting(8, "Cores for each point.", at_least=1)
    slurm_gpus: int = setting(0, "GPUs for each point.", at_least=0)
    slurm_gigabytes: float = setting(16.0, "Memory for each point.", above=0)
    slurm_flags: str = setting("", "Further options of sbatch, as '--account=lab --qos=low'.")
    wait: bool = setting(True, "Wait for Slurm's jobs to end. With --nowait they keep running.")

    def parameters(self) -> dict[str, Any]:
        """By the names of sbatch's options."""
        own = {
            "partition": self.slurm_partition,
            "cpus-per-task": self.slurm_cpus,
            "gpus-per-node": self.slurm_gpus,
            "mem": f"{round(self.slurm_gigabytes * 1024)}M",
            "requeue": True,
        }
        try:
            words = shlex.split(self.slurm_flags)
        except ValueError as error:
            raise InputError(f"--slurm_flags cannot be read: {error}.") from error
        for word in words:
            name, equals, value = word.partition("=")
            if not name.startswith("--") or name in _OWN_OPTIONS:
                raise InputError(
                    f"--slurm_flags cannot have {word}. Write each option as --name=value. The "
                    f"launcher sets {', '.join(_OWN_OPTIONS)}; see --slurm_minutes."
                )
            if name.startswith("--mem-per-"):
                own["mem"] = ""
            own[name[2:]] = value if equals else True
        return {name: value for name, value in own.items() if value}


class Slurm:
    def __init__(self, root: Path, parallel: int, config: SlurmConfig) -> None:
        if "%" in str(root.absolute()):
            raise InputError(f"Slurm reads the % in {root} as a pattern. Choose another --workdir.")
        self._root, self._config, self._parallel = root, config, parallel or _ARRAY
        self.devices = config.slurm_gpus
        self._name = f"qdeck-{hashlib.sha256(bytes(root.resolve())).hexdigest()[:8]}"

    def describe(self, sweep: Plan) -> Iterator[str]:
        points, config = self._to_do(sweep), self._config
        array = f"0-{min(len(points), _ARRAY) - 1}%{min(len(points), self._parallel)}"
        options = {"job-name": self._name, "array": array, "time": config.slurm_minutes}
        options |= {"signal": f"USR2@{_WARNING_SECONDS}", **config.parameters()}
        words = (f"--{name}" if x is True else f"--{name}={x}" for name, x in options.items())
        yield f"# A job array with a task for each line, and the options {shlex.join(words)}"
        yield from (shlex.join(local.command(sweep, point, self._root)) for point in points)

    def run(self, sweep: Plan) -> int:
        extras.require("slurm")
        if not shutil.which("sbatch"):
            raise InputError("There is no sbatch here. Run this on a login node of the cluster.")
        with local.claim(self._root):
            points = self._to_do(sweep)
            sweep.write(self._root)
            backend.announce(sweep, points)
            for start in range(0, len(points), _ARRAY):
                self._submit(sweep, points[start : start + _ARRAY])
        with children.signals() as received:
            if self._config.wait:
                self._wait(received)
        if self._queue():
            print(f"The jobs keep running. To stop them: scancel --name={self._name}")
        return max(received, default=0)

    def survey(self) -> dict[str, Status]:
        return self._survey(sweeps.read(self._root))

    def stored(self) -> Sweep | None:
        return sweeps.readable(self._root)

    def _to_do(self, sweep: Plan) -> list[Point]:
        sweep.check_folders(self._root)
        return backend.to_do(sweep, self._survey(sweep))

    def _survey(self, sweep: Sweep | Plan) -> dict[str, Status]:
        queue, statuses = self._queue(), local.survey(sweep, self._root)
        for name, status in statuses.items():
            file = self._root / name / _JOB_FILE
            job = file.read_text().strip() if file.exists() else ""
            if job in queue and status.state not in ("finished", "running"):
                state = "running" if queue[job] == "RUNNING" else "queued"
                statuses[name] = Status(state, f"job {job}")
        return statuses

    def _submit(self, sweep: Plan, points: list[Point]) -> None:
        import submitit

        executor = submitit.SlurmExecutor(self._root / "slurm", max_num_timeout=_TIMEOUTS)
        executor.update_parameters(
            job_name=self._name,
            time=self._config.slurm_minutes,
            array_parallelism=self._parallel,
            stderr_to_stdout=True,
            signal_delay_s=_WARNING_SECONDS,
            wckey=None,
            srun_args=[f"--cpus-per-task={self._config.parameters()['cpus-per-task']}"],
            additional_parameters=self._config.parameters(),
        )
        tasks = [Task(local.command(sweep, p, self._root), self._root / p.name) for p in points]
        try:
            jobs = executor.submit_array(tasks)
        except submitit.core.utils.FailedJobError as error:
            raise InputError(f"Slurm refused the jobs: {str(error).strip()}") from error
        for task, job in zip(tasks, jobs, strict=True):
            task.folder.mkdir(exist_ok=True)
            (task.folder / _JOB_FILE).write_text(f"{job.job_id}\n")

    def _wait(self, received: list[int]) -> None:
        shown = ""
        while not received and (states := list(self._queue().values())):
            counts = (f"{states.count(state)} {state.lower()}" for state in sorted(set(states)))
            if shown != (shown := ", ".join(counts)):
                print(f"{time.strftime('%X')} {shown}", flush=True)
            until = time.monotonic() + _POLL_SECONDS
            while not received and time.monotonic() < until:
                time.sleep(children.POLL_SECONDS)

    def _queue(self) -> dict[str, str]:
        """The state of each of the sweep's jobs that has not ended."""
        if not (self._root / "slurm").exists():
            return {}
        command = ["squeue", "--noheader", "--array", f"--name={self._name}", "--format=%i %T"]
        result = subprocess.run(command, capture_output=True, text=True, start_new_session=True)
        if result.returncode:
            raise InputError(f"squeue failed: {result.stderr.strip()}. The jobs are not affected.")
        return dict(line.split() for line in result.stdout.splitlines())


@dataclasses.dataclass
class Task:
    """A point within its job. On pre-emption Slurm itself sends SIGTERM, and requeues."""

    command: list[str]
    folder: Path
    pid: int = 0

    def __call__(self) -> None:
        # The warning of the time limit is for submitit, and would end the program unsaved.
        process = local.start_logged(
            self.command,
            self.folder,
            preexec_fn=lambda: signal.signal(signal.SIGUSR2, signal.SIG_IGN),
        )
        self.pid = process.pid
        status = children.exit_status(process.wait())
        sweeps.note_exit(self.folder, status)
        if status:
            raise SystemExit(status)

    def checkpoint(self) -> Any:
        """submitit calls this near the time limit, from a signal's handler, and then requeues."""
        import submitit

        if self.pid and psutil.pid_exists(self.pid):
            program = psutil.Process(self.pid)
            program.terminate()
            program.wait()
        return submitit.helpers.DelayedSubmission(Task(self.command, self.folder))
