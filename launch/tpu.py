"""`--backend=tpu`: a Cloud TPU's workers, through gcloud. Nothing here reads the sweep's folder."""

import concurrent.futures
import dataclasses
import hashlib
import json
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from agents.settings import Config, InputError, setting
from experiments.storage import sweeps
from experiments.storage.sweeps import Point, Status, Sweep
from launch import archive, backend, local
from launch.plan import EDITED, Plan

_PYTHON = '"$PWD/venv/bin/python"'
_PORT = 9471
# Makes a worker of a pod a TPU of its own four chips.
_ALONE = "TPU_PROCESS_BOUNDS=1,1,1 TPU_CHIPS_PER_PROCESS_BOUNDS=2,2,1 TPU_VISIBLE_CHIPS=0,1,2,3"
# Workers must see each other's files at once, and a checkpoint is renamed into place.
_GCSFUSE = (
    "gcsfuse --implicit-dirs --rename-dir-limit=100000 --metadata-cache-ttl-secs=0 "
    "--metadata-cache-negative-ttl-secs=0"
)
# gcsfuse uploads a file only when it is synced or closed, and a run keeps its logs open.
_SYNC_SECONDS = 30
# A stock VM has Python 3.10, so uv fetches another.
_INSTALL = (
    "python3 -m pip install -q --upgrade --target=tools uv && "
    "tools/bin/uv venv -q --clear --managed-python --python=3.11 venv && "
    "tools/bin/uv pip install -q --python=venv/bin/python -c constraints.txt -e '.[tpu]'"
)
_ROUTES = {"external": [], "internal": ["--internal-ip"], "iap": ["--tunnel-through-iap"]}
_COPIES_AT_ONCE = 16
# Beside a worker's code, this file names the point that last held the folder's lock.
_POINT_FILE = "point.txt"


@dataclasses.dataclass(frozen=True, kw_only=True)
class TpuConfig(Config):
    tpu_name: str = setting("", "The TPU VM or pod. It must exist.")
    tpu_zone: str = setting("", "The TPU's zone. By default gcloud's.")
    tpu_project: str = setting("", "The TPU's project. By default gcloud's.")
    tpu_mode: str = setting(
        "workers",
        "workers runs a point on each worker; pod runs each point over all of them.",
        choices=("workers", "pod"),
    )
    tpu_connect: str = setting(
        "external",
        "How ssh reaches the workers: by their external or internal addresses, or through "
        "Identity-Aware Proxy.",
        choices=tuple(_ROUTES),
    )
    tpu_install: str = setting(
        _INSTALL,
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
        self._is_installed = False

    def describe(self, sweep: Plan) -> Iterator[str]:
        yield "# The first command gives the workers' COUNT, and the ADDRESS of worker 0."
        yield shlex.join(self._describe())
        yield "# A command that names a WORKER is given for each."
        for commands in self._preparation(self._archive, ["WORKER"]).values():
            yield from map(shlex.join, commands)
        each = "each" if self._config.tpu_mode == "pod" else "a free"
        yield f"# Then each point that has not finished, on {each} WORKER."
        for point in sweep.points:
            yield shlex.join(self._launch(sweep, point, "WORKER", "COUNT", "ADDRESS"))

    def run(self, sweep: Plan) -> int:
        with local.claim(Path(tempfile.gettempdir(), f"{self._archive}-{self._config.tpu_name}")):
            return self._run(sweep)

    def _run(self, sweep: Plan) -> int:
        addresses, said = self._addresses(), {}
        count, pod = len(addresses), self._config.tpu_mode == "pod"
        with tempfile.TemporaryDirectory() as scratch:
            packed = archive.pack(sweep, Path(scratch, self._archive))
            for step, commands in self._preparation(packed, range(count)).items():
                print(f"{step}...", flush=True)
                said[step] = _call_each(step, commands)
        self._is_installed = True
        points = backend.to_do(sweep, _statuses(said["Checking the folders"]))
        backend.announce(sweep, points)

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
        statuses = _statuses(_call("Reading the sweep's folder", self._survey()))
        for name in statuses.keys() & self._running():
            if statuses[name].state not in ("finished", "failed", "paused", "pruned"):
                statuses[name] = Status("running", statuses[name].detail)
        return statuses

    def stored(self) -> Sweep | None:
        file = shlex.quote(f"{self._root}/{sweeps.FILE}")
        # A worker's login may print first, so the file comes as the last line.
        show = f"echo && {{ [ ! -e {file} ] || tr -d '\\n' < {file}; }}"
        said = _call(
            "Reading the sweep's folder", self._ssh(0, " && ".join([*self._enter(), show]))
        )
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, sweeps.FILE).write_text(said.rpartition("\n")[2])
            return sweeps.readable(Path(scratch))

    def _enter(self) -> list[str]:
        """Commands that go to the sweep's place in a worker's home, and mount its bucket."""
        commands = [f"mkdir -p ~/{self._home} && cd ~/{self._home}"]
        if self._bucket:
            bucket, mount = shlex.quote(self._bucket), shlex.quote(f"../buckets/{self._bucket}")
            commands += [
                f"mkdir -p {mount}",
                f"(mountpoint -q {mount} || {_GCSFUSE} {bucket} {mount})",
            ]
        return commands

    def _running(self) -> list[str]:
        """Asks every worker: in a bucket, a run's lock is seen only by the one that holds it."""
        probe = f"cd ~/{self._home} && {{ flock -ns . true || cat {_POINT_FILE}; }}"
        result = subprocess.run(
            self._ssh("all", probe), stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        if result.returncode:
            print("Not every worker answered, so a point that runs may be shown as stopped.")
        return result.stdout.split()

    def _addresses(self) -> list[str]:
        node = json.loads(_call("Finding the TPU", self._describe()))
        if node.get("state") != "READY":
            raise InputError(f"The TPU {self._config.tpu_name} is {node.get('state')}, not READY.")
        # Each worker has an endpoint in each network, one after another. gcloud takes the first.
        endpoints = node["networkEndpoints"][:: len(node.get("networkConfigs", [])) or 1]
        private = not endpoints[0].get("accessConfig", {}).get("externalIp")
        if private and self._config.tpu_connect == "external":
            print(
                f"The TPU {self._config.tpu_name} has no external address, so gcloud tries its "
                "internal one. From outside its network, add --tpu_connect=iap.",
                flush=True,
            )
        return [endpoint["ipAddress"] for endpoint in endpoints]

    def _preparation(self, packed: str, workers: Iterable[int | str]) -> dict[str, list[list[str]]]:
        """Steps in their order. The commands of one step may run side by side."""
        name, home, root = self._config.tpu_name, self._home, shlex.quote(self._root)
        old = " ".join(archive.FOLDERS)
        unpack = f"rm -rf {old} && tar -xpzf ~/{self._archive} && rm ~/{self._archive}"
        install = [] if self._is_installed else [f"({self._config.tpu_install})"]
        setup = [*self._enter(), unpack, *install]
        unshared = shlex.quote("The workers do not share --workdir. Give a bucket.")
        compare = (
            f"cd ~/{home} && cmp -s {sweeps.FILE} {root}/{sweeps.FILE} || "
            f"{{ echo {unshared} >&2; exit 1; }}"
        )
        return {
            "Stopping what an earlier launcher left of this sweep": [self._stop()],
            # gcloud refuses one scp to several workers if the ssh agent lacks the key.
            "Shipping the code": [self._connect("scp", i, packed, f"{name}:") for i in workers],
            "Installing": [self._ssh("all", " && ".join(setup))],
            "Checking the folders": [self._survey("--begin")],
            "Checking that the workers share them": [self._ssh("all", compare)],
        }

    def _launch(
        self, sweep: Plan, point: Point, worker: int | str, count: int | str, address: str
    ) -> list[str]:
        folder, pod = f"{self._root}/{point.name}", self._config.tpu_mode == "pod"
        words, environment = sweep.arguments(point, self._root), ""
        if count != 1 and pod:
            words += [f"--coordinator={address}:{_PORT}", f"--num_processes={count}"]
            words += [f"--process_id={worker}"]
        elif count != 1:
            environment = f"{_ALONE} "
        log = shlex.quote(f"{folder}/{sweeps.log_name(worker if pod else 0)}")
        folder = shlex.quote(folder)
        script = [
            f"cd ~/{self._home} && mkdir -p {folder} || exit",
            # When a connection drops, gcloud gives its command again. That must wait for the first.
            "exec 9< . && flock 9 || exit",
            f"echo {shlex.quote(point.name)} > {_POINT_FILE}",
            f"echo {shlex.quote(sweeps.START_LINE.format(worker, count if pod else 1))} >> {log}",
            f"(while sleep {_SYNC_SECONDS} && kill -0 $$; do sync {log} {folder}/tensorboard/*; "
            "done < /dev/null > /dev/null 2>&1 9<&- &)",
            f"{environment}{_PYTHON} {shlex.join(words)} >> {log} 2>&1",
            "status=$?",
            f'echo "{sweeps.EXIT_LINE.format("$status")}" >> {log}',
            "exit $status",
        ]
        return self._ssh(worker, "; ".join(script))

    def _stop(self) -> list[str]:
        own = f'-f "^$HOME/{self._home}/venv/bin/python -m (experiments|launch.train)"'
        return self._ssh("all", f"pkill {own}; while pgrep {own} > /dev/null; do sleep 1; done")

    def _survey(self, *flags: str) -> list[str]:
        words = shlex.join(["-m", "launch.survey", *flags, self._root])
        return self._ssh(0, f"cd ~/{self._home} && {_PYTHON} {words}")

    def _describe(self) -> list[str]:
        return self._gcloud("describe", self._config.tpu_name, "--format=json")

    def _ssh(self, worker: int | str, command: str) -> list[str]:
        flags = "--ssh-flag=-oServerAliveInterval=30", f"--command={command}"
        return self._connect("ssh", worker, self._config.tpu_name, *flags)

    def _connect(self, verb: str, worker: int | str, *words: str) -> list[str]:
        return self._gcloud(verb, *words, f"--worker={worker}", *_ROUTES[self._config.tpu_connect])

    def _gcloud(self, *words: str) -> list[str]:
        where = {"zone": self._config.tpu_zone, "project": self._config.tpu_project}
        flags = [f"--{name}={value}" for name, value in where.items() if value]
        # Only the alpha commands can tunnel.
        track = ["alpha"] if self._config.tpu_connect == "iap" else []
        return ["gcloud", *track, "compute", "tpus", "tpu-vm", *words, *flags, "--quiet"]


def _call(step: str, command: list[str]) -> str:
    if not shutil.which("gcloud"):
        raise InputError("--backend=tpu needs gcloud, of the Google Cloud CLI, on the PATH.")
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if result.returncode:
        raise InputError("\n".join([f"{step} failed:", *result.stderr.splitlines()[-8:]]))
    for line in result.stderr.splitlines():
        if EDITED in line:
            print(line, file=sys.stderr)
    return result.stdout


def _call_each(step: str, commands: list[list[str]]) -> str:
    with concurrent.futures.ThreadPoolExecutor(_COPIES_AT_ONCE) as pool:
        return "".join(pool.map(lambda command: _call(step, command), commands))


def _statuses(said: str) -> dict[str, Status]:
    """A worker's login may print before `launch.survey` does."""
    found = json.loads(said.splitlines()[-1]).items()
    return {name: Status(state, detail, tuple(scores)) for name, (state, detail, scores) in found}
