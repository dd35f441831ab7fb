"""`--search`: successive halving, as rounds of an ordinary sweep, so that any backend can run it.

In a round, each running trial trains to its next stage, and stops there through `--stop_at`. The
poor ones are then pruned, and new trials take their places. It needs the extra `search`.
"""

import collections
import math
import shlex
import statistics
from collections.abc import Callable, Sequence
from typing import Any

from agents.settings import InputError
from experiments.settings import config, flags
from experiments.storage import searches, sweeps
from experiments.storage.searches import Search, Trial
from experiments.storage.sweeps import Point, Status
from launch import grid, sampling, space
from launch.backend import Backend
from launch.plan import Plan

_FRESH = 1000

# From a grid, the fixed flags and what the folders' names begin with, to the points.
Planner = Callable[[grid.Axes, Sequence[str], str], Plan]


class Stopped(Exception):
    """The search has more to do. `signal` is the one that stopped the launcher, or 0."""

    def __init__(self, signal: int) -> None:
        self.signal = signal


class Searcher:
    def __init__(
        self,
        options: space.SearchConfig,
        ranges: space.Space,
        axes: grid.Axes,
        fixed: Sequence[str],
        planner: Planner,
    ) -> None:
        """Checks the ends of every range. A fixed flag that is searched is the first trial's."""
        if name := min(ranges.keys() & axes.keys(), default=""):
            raise InputError(f"--{name} is both in the grid and in the search. Leave out one.")
        self._options, self._axes, self._planner = options, axes, planner
        self._fixed, typed = flags.divide(fixed, ranges.keys())
        checked = [self._plan(values) for values in space.corners(ranges)]
        self._base = checked[0]
        self._base.check_agents()
        settings = self._settings(self._base.points[0])
        if settings.get("vary") or settings.get("eval_episodes") == 0:
            flag = "--vary" if settings.get("vary") else "--eval_episodes=0"
            raise InputError(f"A search needs one evaluation score of each seed. Leave out {flag}.")
        if len(self._base.points) * options.trials > grid.MOST_POINTS:
            raise InputError(f"A sweep takes {grid.MOST_POINTS:,} points. Lower --trials.")
        self._space = space.typed(ranges, settings)
        self._start = {name: space.find(self._space[name], x) or "" for name, x in typed.items()}
        if name := next((name for name, found in self._start.items() if not found), ""):
            raise InputError(
                f"--{name}={typed[name]} would be the first trial, and is outside the search's "
                "range. Widen the range, or leave the flag out."
            )
        command = {
            "--search": {name: list(x) for name, x in self._space.items()},
            "--experiment, --grid or the flags after --": [
                [self._base.program.name, *sorted(point.flags)] for point in self._base.points
            ],
        }
        kinds = {k: "choice" if isinstance(x, list) else x.kind for k, x in self._space.items()}
        self._search = Search(kinds, [*options.prune_at, 1], command)
        self._points: list[Point] = []

    def next_round(self, stored: sweeps.Sweep | None) -> Plan:
        self._resume(stored)
        self._add_trials()
        return self._round()

    def run(self, backend: Backend) -> None:
        """Goes on with the search that the backend's folder holds, or starts one."""
        self._resume(backend.stored())
        search = self._search
        while running := self._add_trials():
            self._launch(backend, self._round(), running)
            judged = (trial for trial in running if trial.state == "running" and trial.may_prune)
            for trial in [trial for trial in judged if sampling.is_poor(trial, search.trials)]:
                trial.state = "pruned"
            for trial in running:
                print(self._told(trial), flush=True)
            if all(trial.state == "failed" for trial in search.trials):
                break
        if not (best := sampling.best(search.trials)):
            backend.run(self._round())
            raise InputError(f"No trial has finished. The first failed: {search.trials[0].note}")
        self._confirm(backend, best)

    def _resume(self, stored: sweeps.Sweep | None) -> None:
        if stored and stored.search:
            old, new = (x.command | {"--prune_at": x.stages} for x in (stored.search, self._search))
            if changed := [name for name in new if old.get(name) != new[name]]:
                raise InputError(
                    f"The search in this --workdir began with another {changed[0]}. Undo the "
                    "change, or choose another --workdir."
                )
            self._search, self._points = stored.search, stored.points
        trials = self._search.trials
        if unknown := set(self._options.continue_trials) - set(range(len(trials))):
            raise InputError(f"--continue_trials: the search has no trial {min(unknown)}.")
        for trial in trials:
            if trial.number in self._options.continue_trials and trial.state != "finished":
                trial.state, trial.note, trial.may_prune = "running", "", False
            elif trial.state == "failed":
                trial.state, trial.note = "running", ""

    def _add_trials(self) -> list[Trial]:
        """Fills the round's free places, and returns its trials."""
        trials, width = self._search.trials, self._options.trials_at_once
        running = [trial for trial in trials if trial.state == "running"]
        while len(running) < width and len(trials) < self._options.trials:
            if not (trial := self._new_trial()):
                break
            running.append(trial)
        # The trials that were ahead may all have failed since.
        if not (running or sampling.best(trials)) and (trial := sampling.best(trials, "pruned")):
            trial.state, trial.may_prune = "running", False
            running.append(trial)
        return running

    def _new_trial(self) -> Trial | None:
        """Values that the program refuses, such as a batch that does not divide, are drawn anew."""
        trials, refusal = self._search.trials, None
        for drawn in sampling.suggest(self._space, trials):
            trial = Trial(len(trials), drawn if trials else drawn | self._start)
            try:
                points = self._plan(trial.values, f"trial={trial.number}").points
            except InputError as error:
                refusal = error
                continue
            trials.append(trial)
            self._points += [point._replace(trial=trial.number) for point in points]
            return trial
        if refusal and not trials:
            raise InputError(f"{refusal}\nNo values that were drawn fit. List some, as choice:A,B.")
        return None

    def _round(self) -> Plan:
        """Every point so far. Those of a running trial go to its next stage."""
        search, points = self._search, []
        for point in self._points:
            if point.trial is not None:
                trial = search.trials[point.trial]
                if trial.state == "running":
                    until = math.ceil(search.stages[len(trial.scores)] * point.steps)
                    point = point._replace(until=until)
                point = point._replace(dropped="" if trial.state == "running" else trial.state)
            elif not _is_of(search.best, point):
                point = point._replace(dropped="superseded")
            else:
                is_busy = any(trial.state == "running" for trial in search.trials)
                point = point._replace(dropped="postponed" if is_busy else "")
            points.append(point)
        self._points = points
        return self._base._replace(points=points, search=search)

    def _launch(self, backend: Backend, sweep: Plan, running: Sequence[Trial]) -> None:
        """Runs a round, and notes each trial's score or its failure."""
        if signal := backend.run(sweep):
            raise Stopped(signal)
        statuses = backend.survey()
        for trial in running:
            found = [statuses[point.name] for point in self._own(trial)]
            if causes := [each.detail for each in found if each.state == "failed"]:
                trial.state, trial.note = "failed", causes[0]
            elif not all(each.scores for each in found):
                raise Stopped(0)
            else:
                by_task = self._by_task(self._own(trial), statuses)
                trial.scores.append({task: statistics.fmean(x) for task, x in by_task.items()})
                is_last = len(trial.scores) == len(self._search.stages)
                trial.state = "finished" if is_last else "running"

    def _confirm(self, backend: Backend, best: Trial) -> None:
        """The best of many noisy scores is too high, so the best settings train on new seeds."""
        search, own = self._search, self._own(best)
        settings, seeds = [self._settings(point) for point in own], self._options.fresh_seeds
        spelled = dict(flag[2:].split("=", 1) for flag in own[0].flags)
        # Where the seeds of a run are separate runs, they are for the next command to choose.
        repeats = {"seed", "num_seeds"} if "vary" in settings[0] else {"seed"}
        # Each environment may have its own default preset.
        repeats |= {"preset"} if len({each.get("preset") for each in settings}) > 1 else set()
        chosen = [name for name in spelled if name not in repeats and name not in self._axes]
        values = {name: settings[0][name] for name in chosen if name in settings[0]}
        search.best, search.best_yaml = best.number, config.to_yaml(values)
        first = (max(x["seed"] + x.get("num_seeds", 1) for x in settings) // _FRESH + 1) * _FRESH
        axes = self._axes | {"seed": [str(first + index) for index in range(seeds)]}
        fixed = [f"--{name}={spelled[name]}" for name in chosen]
        fresh = self._planner(axes, fixed, f"best={best.number}").points if seeds else []
        self._points = [point for point in self._points if not _is_of(best.number, point)]
        self._points += [point._replace(until=point.steps) for point in fresh]
        if signal := backend.run(self._round()):
            raise Stopped(signal)
        statuses = backend.survey()
        done = sum(point.until for point in self._points if point.trial is not None)
        whole = sum(point.steps for point in self._points if point.trial is not None)
        print(
            f"\nTrials: {search.tally()}. They trained for {done / whole:.0%} of their full length."
            f"\nThe best is trial {best.number}: {_spelled(best)}. Its settings are in "
            f"{searches.BEST}."
        )
        for point in fresh:
            if not (status := statuses[point.name]).scores:
                raise InputError(
                    f"The fresh seeds have no mean score: {point.name} is {status.state}. "
                    f"{status.detail}\nThe same command tries again."
                )
        for task, scores in self._by_task(fresh, statuses).items():
            print(
                f"On fresh seeds{f' ({task})' if task else ''} it scores "
                f"{statistics.fmean(scores):.4g}: the mean of {len(scores)} runs, from "
                f"{min(scores):.4g} to {max(scores):.4g}. In the search it scored "
                f"{best.scores[-1][task]:.4g}, which is likely too high."
            )

    def _plan(self, values: dict[str, str], name: str = "") -> Plan:
        own = [f"--{name}={value}" for name, value in values.items()]
        try:
            return self._planner(self._axes, [*self._fixed, *own], name)
        except InputError as error:
            cause = str(error).removeprefix("At the start: ")
            raise InputError(f"With {shlex.join(own)}: {cause}") from error

    def _settings(self, point: Point) -> dict[str, Any]:
        settings = self._base.program.parse_flags(point.flags).settings
        return {settings.preset_flag: settings.preset, **settings.flat()}

    def _own(self, trial: Trial) -> list[Point]:
        return [point for point in self._points if point.trial == trial.number]

    def _by_task(self, points: list[Point], statuses: dict[str, Status]) -> dict[str, list[float]]:
        scores: dict[str, list[float]] = collections.defaultdict(list)
        for point in points:
            own = flags.divide(point.flags, self._axes.keys() - {"seed"})[1]
            task = ", ".join(f"{name}={own[name]}" for name in sorted(own))
            scores[task] += statuses[point.name].scores
        return scores

    def _told(self, trial: Trial) -> str:
        scores = searches.normalised(self._search.trials)[trial.number]
        said = [f"{x:.4g} at {at:.0%}" for x, at in zip(scores, self._search.stages, strict=False)]
        ending = ", ".join([*said, f"{trial.state}. {trial.note}"])
        return f"Trial {trial.number} ({_spelled(trial)}): {ending}".strip()


def _is_of(best: int | None, point: Point) -> bool:
    """Whether it is a fresh seed of that trial."""
    return point.name.partition("_")[0] == f"best={best}"


def _spelled(trial: Trial) -> str:
    return ", ".join(f"{name}={value}" for name, value in trial.values.items())
