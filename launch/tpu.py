"""`--backend=tpu`: a Cloud TPU's workers, through gcloud. Nothing here reads the sweep's folder."""

import dataclasses
import hashlib
import json
import shlex
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

from agents.settings import Config, InputError, setting
from experiments.runtime import sweeps
from experiments.runtime.sweeps import Point, Status, Sweep
from launch import backend, local

_CHECKOUT = Path(__file__).parent.parent
_SHIPPED = ("agents", "envs", "experiments", "launch")
_PROJECT = ("pyproject.toml", "constraints.txt", "README.md")
_PYTHON = '"$PWD/venv/bin/python"'
_PORT = 9471
# Makes a worker of a pod a TPU of its own four chips.
_ALONE = "TPU_PROCESS_BOUNDS=1,1,1 TPU_CHIPS_PER_PROCESS_BOUNDS=2,2,1 TPU_VISIBLE_CHIPS=0,1,2,3"
# Workers must see each other's files at once, and a checkpoint is renamed into place.
_GCSFUSE = (
    "gcsfuse --implicit-dirs --rename-dir-limit=100000 --metadata-cache-ttl-secs=0 "
    "--metadata-cache-negative-ttl-secs=0"
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TpuConfig(Config):
    tpu_name: str = setting("", "The TPU VM or pod. It must exist.")
    tpu_zone: str = setting("", "By default gcloud's own.")
    tpu_project: str = setting("", "By default gcloud's own.")
    tpu_mode: str = setting(
        "workers",
        "workers runs a point on each worker; pod runs each point over all of them.",
        choices=("workers", "pod"),
    )
    tpu_install: str = setting(
        "python3 -m venv venv && venv/bin/pip install -q -c constraints.txt -e '.[tpu]'",
        "The shell command that makes venv/ beside the shipped code, with Python 3.11 or later.",
    )


class Tpu:
    devices = 0

    def __init__(self, workdir: str, config: TpuConfig) -> None:
        if not config.tpu_name:
            raise InputError("--backend=tpu needs --tpu_name=NAME.")
        workdir, self._config = workdir.rstrip("/"), config
        self._bucket = workdir[5:].partition("/")[0] if workdir.startswith("gs://") else ""
        if not (self._bucket or workdir.startswith("/")):
            raise InputError(
                f"--workdir={workdir} must be gs://BUCKET/FOLDER, or an absolute path that all the "
                "TPU's workers share."
            )
        self._root = f"../buckets/{workdir[5:]}" if self._bucket else workdir
        # Each sweep has its own copy of the code in a worker's home.
        name = hashlib.sha256(workdir.encode()).hexdigest()[:8]
        self._home, self._archive = f"qdeck/{name}", f"qdeck-{name}.tar.gz"

    def describe(self, sweep: Sweep) -> Iterator[str]:
        yield "# The first command gives the workers' COUNT, and the ADDRESS of worker 0."
        commands = [self._describe(), *self._preparation(self._archive).values()]
        yield from map(shlex.join, commands)
        each = "each" if self._config.tpu_mode == "pod" else "a free"
        yield f"# Then each point that has not finished, on {each} WORKER."
        for point in sweep.points:
            yield shlex.join(self._launch(sweep, point, "WORKER", "COUNT", "ADDRESS"))

    def run(self, sweep: Sweep) -> int:
        with local.claim(Path(tempfile.gettempdir(), f"{self._archive}-{self._config.tpu_name}")):
            return self._run(sweep)

    def _run(self, sweep: Sweep) -> int:
        addresses, said = self._addresses(), {}
        with tempfile.TemporaryDirectory() as scratch:
            for step, command in self._preparation(_pack(sweep, scratch, self._archive)).items():
                print(f"{step}...", flush=True)
                said[step] = _call(step, command)
        points = backend.to_do(sweep, _statuses(said["Checking the folders"]))
        backend.announce(sweep, points)
        count, pod = len(addresses), self._config.tpu_mode == "pod"

        def start(point: Point, slot: int) -> list[subprocess.Popen]:
            workers = range(count) if pod else [slot]
            commands = (self._launch(sweep, point, i, count, addresses[0]) for i in workers)
            # Ctrl-C must not cut the connections, over which the points report their end.
            return [
                subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
                for command in commands
            ]

        return backend.work_through(
            points, 1 if pod else count, start, lambda _: _call("Stopping", self._stop())
        )

    def survey(self) -> dict[str, Status]:
        return _statuses(_call("Reading the sweep's folder", self._survey()))

    def _addresses(self) -> list[str]:
        node = json.loads(_call("Finding the TPU", self._describe()))
        if node.get("state") != "READY":
            raise InputError(f"The TPU {self._config.tpu_name} is {node.get('state')}, not READY.")
        return [endpoint["ipAddress"] for endpoint in node["networkEndpoints"]]

    def _preparation(self, archive: str) -> dict[str, list[str]]:
        name, home, root = self._config.tpu_name, self._home, shlex.quote(self._root)
        unpack = (
            f"rm -rf {' '.join(_SHIPPED)} && tar -xzf ~/{self._archive} && rm ~/{self._archive}"
        )
        install = f"mkdir -p ~/{home} && cd ~/{home} && {unpack} && ({self._config.tpu_install})"
        mount = shlex.quote(f"../buckets/{self._bucket}")
        mounting = f"mountpoint -q {mount} || {_GCSFUSE} {shlex.quote(self._bucket)} {mount}"
        unshared = shlex.quote("The workers do not share --workdir. Give a bucket.")
        return {
            "Stopping what an earlier launcher left of this sweep": self._stop(),
            "Shipping the code": self._gcloud("scp", archive, f"{name}:", "--worker=all"),
            "Installing": self._ssh(
                "all", install + f" && mkdir -p {mount} && ({mounting})" * bool(self._bucket)
            ),
            "Checking the folders": self._survey("--begin"),
            "Checking that the workers share them": self._ssh(
                "all",
                f"cd ~/{home} && cmp -s {sweeps.FILE} {root}/{sweeps.FILE} || "
                f"{{ echo {unshared} >&2; exit 1; }}",
            ),
        }

    def _launch(
        self, sweep: Sweep, point: Point, worker: int | str, count: int | str, address: str
    ) -> list[str]:
        folder, log, environment = f"{self._root}/{point.name}", sweeps.LOG, ""
        words = sweep.arguments(point, folder)
        if count != 1 and self._config.tpu_mode == "pod":
            words += [f"--coordinator={address}:{_PORT}", f"--num_processes={count}"]
            words += [f"--process_id={worker}"]
            log = f"log-{worker}.txt" if worker else log
        elif count != 1:
            environment = f"{_ALONE} "
        log = shlex.quote(f"{folder}/{log}")
        # When a connection drops, gcloud gives its command again. That must wait for the first.
        program = f"{environment}flock . {_PYTHON}"
        return self._ssh(
            worker,
            f"cd ~/{self._home} && mkdir -p {shlex.quote(folder)} && "
            f"{{ {program} {shlex.join(words)} >> {log} 2>&1; status=$?; "
            f'echo "{sweeps.EXIT_LINE.format("$status")}" >> {log}; exit $status; }}',
        )

    def _stop(self) -> list[str]:
        own = f'-f "^$HOME/{self._home}/venv/bin/python -m experiments"'
        return self._ssh("all", f"pkill {own}; while pgrep {own} > /dev/null; do sleep 1; done")

    def _survey(self, *flags: str) -> list[str]:
        words = shlex.join(["-m", "launch.survey", *flags, self._root])
        return self._ssh(0, f"cd ~/{self._home} && {_PYTHON} {words}")

    def _describe(self) -> list[str]:
        return self._gcloud("describe", self._config.tpu_name, "--format=json")

    def _ssh(self, worker: int | str, command: str) -> list[str]:
        flags = f"--worker={worker}", "--ssh-flag=-oServerAliveInterval=30", f"--command={command}"
        return self._gcloud("ssh", self._config.tpu_name, *flags)

    def _gcloud(self, *words: str) -> list[str]:
        where = {"zone": self._config.tpu_zone, "project": self._config.tpu_project}
        flags = [f"--{name}={value}" for name, value in where.items() if value]
        return ["gcloud", "compute", "tpus", "tpu-vm", *words, *flags, "--quiet"]


def _pack(sweep: Sweep, scratch: str, name: str) -> str:
    if not all((_CHECKOUT / file).exists() for file in _PROJECT):
        raise InputError("--backend=tpu ships a checkout. Run it from a clone of qdeck.")
    sweep.write(Path(scratch))
    with tarfile.open(Path(scratch, name), "w:gz") as archive:
        archive.add(Path(scratch, sweeps.FILE), sweeps.FILE)
        for entry in (*_SHIPPED, *_PROJECT):
            archive.add(
                _CHECKOUT / entry, entry, filter=lambda x: None if "__pycache__" in x.name else x
            )
    return str(Path(scratch, name))


def _call(step: str, command: list[str]) -> str:
    if not shutil.which("gcloud"):
        raise InputError("--backend=tpu needs gcloud, of the Google Cloud CLI, on the PATH.")
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if result.returncode:
        raise InputError("\n".join([f"{step} failed:", *result.stderr.splitlines()[-8:]]))
    return result.stdout


def _statuses(said: str) -> dict[str, Status]:
    """A worker's login may print before `launch.survey` does."""
    return {name: Status(*status) for name, status in json.loads(said.splitlines()[-1]).items()}
