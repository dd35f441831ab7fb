"""python -m launch.sweep --experiment=NAME_OR_FILE --grid=FLAG=A,B ... --workdir=DIR [-- FLAGS...]

Runs every point of a grid in a folder of its own. Run again, it skips the points that have
finished and resumes the others. With --search=FLAG=log:LOW:HIGH, it tunes settings on that grid.
"""

import collections
import dataclasses
import os
import shutil
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from agents.settings import Config, InputError, setting
from experiments.settings import entry, extras, flags
from experiments.storage import run_folder
from experiments.storage.sweeps import Status
from launch import grid, packing, plan, space
from launch.backend import Backend
from launch.local import Local
from launch.slurm import Slurm, SlurmConfig
from launch.space import SearchConfig
from launch.tpu import Tpu, TpuConfig

_GRID = (
    "A flag and its values, as seed=0,1,2 or seed=0..4. Repeat it for each flag. env also takes "
    "atari57, atari100k, atari10, atari5 and atari3."
)
_SEARCH = f"A flag to tune, =, and one of {space.FORMS}. Repeat it for each flag."
# A trial is pruned only in comparison with others.
_FEWEST_TRIALS_AT_ONCE = 4


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Options(Config):
    experiment: str = setting("", "A training program, as dqn, or your experiment's .py file.")
    workdir: str = setting("", "The sweep's folder. With --backend=tpu it may be gs://BUCKET/DIR.")
    backend: str = setting("local", "Where the points run.", choices=("local", "slurm", "tpu"))
    config: str = setting("", "A YAML file of these flags, with grid, search and flags.")
    dry_run: bool = setting(False, "Check every point, print the commands, and run none.")
    status: bool = setting(False, "Print the status of each point in --workdir, and run none.")
    parallel: int = setting(
        0,
        "Points to run at a time. 0 means one per GPU, or one without a GPU. On Slurm, 0 means "
        "all.",
        at_least=0,
        at_most=10_000,
    )
    pack: int = setting(
        0,
        "The most seeds of one point to train in one process. 0 packs them on this machine where "
        "that is faster: on a GPU, or with gymnax.",
        at_least=0,
        at_most=4096,
    )
    gpus: str = setting(
        "", "Local GPUs to divide between the points, such as 0,1, or none. By default all."
    )


def main(argv: Sequence[str]) -> None:
    own, fixed = flags.split(argv)
    sections = [_Options(), SearchConfig(), SlurmConfig(), TpuConfig()]
    try:
        given = flags.parse(own, __doc__, sections, repeated={"grid": _GRID, "search": _SEARCH})
    except InputError as error:
        raise InputError(f"{error}\nThe experiment's own flags go after --.") from error
    axes, ranges = grid.parse(given.pop("grid", [])), space.parse(given.pop("search", []))
    typed = set(given)
    if given.get("config"):
        names = [name for section in sections for name in vars(section) if name != "config"]
        file = grid.read(run_folder.local(given["config"]), names)
        overridden = axes.keys() | plan.named(fixed)
        ranges = {k: v for k, v in space.parse(file.search).items() if k not in axes} | ranges
        given = file.options | given
        fixed = [f"--{k}={v}" for k, v in file.fixed.items() if k not in overridden] + fixed
        axes = {k: v for k, v in file.axes.items() if k in axes or k not in overridden} | axes
        axes = {k: v for k, v in axes.items() if k not in ranges or k in overridden}
    options = _Options(**flags.take(given, _Options()))
    if not options.workdir or not (options.experiment or options.status):
        raise InputError("Say what to run, and where: --experiment=dqn_atari --workdir=runs/sweep.")
    _refuse_foreign(typed, options.backend)
    tuning = SearchConfig(**flags.take(given, SearchConfig()))
    if not (ranges or options.status) and (name := min(typed & vars(tuning).keys(), default="")):
        raise InputError(f"--{name} is for a search. Add --search=learning_rate=log:1e-5:1e-2.")
    slurm = SlurmConfig(**flags.take(given, SlurmConfig()))
    if ranges and options.backend == "slurm" and not slurm.wait:
        raise InputError("A search's launcher must wait, to choose each round. Leave out --nowait.")
    backend = _backend(options, slurm, given)
    if options.status:
        _show(backend.survey())
        return

    if ranges:
        _search(options, tuning, ranges, axes, fixed, backend)
        return
    sweep = plan.make(options.experiment, axes, fixed, backend.devices, options.backend == "tpu")
    sweep.check_agents()
    sweep = _packed(sweep, options, backend)
    if options.dry_run:
        for line in backend.describe(sweep):
            print(line)
        return
    signal = backend.run(sweep)
    states = _show(backend.survey())
    if states == {"finished"}:
        _clear_cache(options)
    if signal:
        _end_early(signal)
    expected = {"finished"} | ({"queued", "running"} if options.backend == "slurm" else set())
    if states - expected:
        sys.exit("Not every point has finished. Each has a log.txt; the same command tries again.")


def _search(
    options: _Options,
    tuning: SearchConfig,
    ranges: space.Space,
    axes: grid.Axes,
    fixed: Sequence[str],
    backend: Backend,
) -> None:
    extras.require("search")
    from launch import search

    width = tuning.trials_at_once or max(_FEWEST_TRIALS_AT_ONCE, options.parallel)
    remote = options.backend == "tpu"

    def planner(axes: grid.Axes, fixed: Sequence[str], prefix: str) -> plan.Plan:
        made = plan.make(options.experiment, axes, fixed, backend.devices, remote, prefix)
        together = width if prefix.startswith("trial") else 1
        return _packed(made, options, backend, together) if prefix else made

    tuning = dataclasses.replace(tuning, trials_at_once=width)
    searcher = search.Searcher(tuning, ranges, axes, fixed, planner)
    if options.dry_run:
        # A dry run asks nothing of a TPU.
        first = searcher.next_round(None if remote else backend.stored())
        print(f"# The {'first' if remote else 'next'} round.", *backend.describe(first), sep="\n")
        return
    try:
        searcher.run(backend)
    except search.Stopped as stop:
        _show(backend.survey())
        _end_early(stop.signal)
    _clear_cache(options)


def _packed(sweep: plan.Plan, options: _Options, backend: Backend, plans: int = 1) -> plan.Plan:
    if options.backend == "tpu":
        return sweep
    root, machine = run_folder.local(options.workdir), getattr(backend, "machine", None)
    return packing.packed(sweep, root, options.pack, machine, plans)


def _clear_cache(options: _Options) -> None:
    if options.backend != "tpu" and (compiled := plan.cache(run_folder.local(options.workdir))):
        shutil.rmtree(os.path.expanduser(compiled), ignore_errors=True)


def _end_early(signal: int) -> NoReturn:
    print("Run the same command to resume.")
    sys.exit(128 + signal if signal else 1)


def _refuse_foreign(typed: set[str], backend: str) -> None:
    """A file may hold the options of several backends, but one that was typed is meant."""
    own = {
        "local": {"parallel", "pack", "gpus"},
        "slurm": {"parallel", "pack", *vars(SlurmConfig())},
        "tpu": set(vars(TpuConfig())),
    }
    if name := min(typed & set().union(*own.values()) - own[backend], default=""):
        others = " or ".join(other for other in own if name in own[other])
        raise InputError(f"--{name} is not for --backend={backend}, but for --backend={others}.")


def _backend(options: _Options, slurm: SlurmConfig, given: dict[str, Any]) -> Backend:
    if options.backend == "tpu":
        return Tpu(options.workdir, TpuConfig(**given))
    root = run_folder.local(options.workdir)
    # A sweep's queued jobs can be seen only through Slurm.
    if options.backend == "slurm" or (options.status and (root / "slurm").exists()):
        return Slurm(root, options.parallel, slurm)
    return Local(root, options.parallel, options.gpus)


def _show(statuses: dict[str, Status]) -> set[str]:
    """Prints a table, and returns the states in it."""
    width = max(map(len, statuses))
    for name, (state, detail, _) in statuses.items():
        print(f"{name:<{width}}  {state:<8}  {detail}".rstrip())
    counts = collections.Counter(status.state for status in statuses.values())
    print(", ".join(f"{count} {state}" for state, count in counts.items()), flush=True)
    return set(counts)


if __name__ == "__main__":
    entry.run(main)
