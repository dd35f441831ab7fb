"""The state of a hyperparameter search, which `sweep.json` holds beside its trials' points."""

import collections
import dataclasses
import statistics
from collections.abc import Sequence
from typing import Any

BEST = "best.yaml"


@dataclasses.dataclass
class Trial:
    """
    Attributes:
        values: The text of each searched flag.
        state: running, pruned, failed or finished. `note` says why it failed.
        scores: For each stage that it has reached, the mean over seeds on each of its tasks. A task
            is a point of the grid, less its seed.
        may_prune: False once the user has asked for it to go on.
    """

    number: int
    values: dict[str, str]
    state: str = "running"
    note: str = ""
    scores: list[dict[str, float]] = dataclasses.field(default_factory=list)
    may_prune: bool = True


@dataclasses.dataclass
class Search:
    """
    Attributes:
        space: For each searched flag, its kind of range: log, uniform, int or choice.
        stages: The shares of a run's length at which trials are compared. The last is 1.
        command: What else a launch must repeat to go on with this search.
        best: The number of the best trial, once all have ended, and `best_yaml` its settings.
    """

    space: dict[str, str]
    stages: list[float]
    command: dict[str, Any]
    trials: list[Trial] = dataclasses.field(default_factory=list)
    best: int | None = None
    best_yaml: str = ""

    @classmethod
    def of(cls, stored: dict[str, Any]) -> "Search":
        return dataclasses.replace(cls(**stored), trials=[Trial(**x) for x in stored["trials"]])

    def tally(self) -> str:
        """As "6 finished, 14 pruned"."""
        counts = collections.Counter(trial.state for trial in self.trials)
        return ", ".join(f"{counts[state]} {state}" for state in sorted(counts))


def normalised(trials: Sequence[Trial]) -> list[list[float]]:
    """Each trial's one score at each of its stages.

    With several tasks it is their mean, where 0 is a task's lowest score in the search and 1 its
    highest.

    >>> stages = [{"a": 0, "b": 10}], [{"a": 1, "b": 30}, {"a": 4, "b": 20}]
    >>> normalised([Trial(0, {}, scores=each) for each in stages])
    [[0.0], [0.625, 0.75]]
    """
    stages = [stage for trial in trials for stage in trial.scores]
    seen = {task: [stage[task] for stage in stages] for task in (stages or [{}])[0]}
    ends = {task: (min(x), max(x)) if len(seen) > 1 else (0, 1) for task, x in seen.items()}

    def score(stage: dict[str, float]) -> float:
        return statistics.fmean(
            (stage[k] - low) / (top - low or 1) for k, (low, top) in ends.items()
        )

    return [list(map(score, trial.scores)) for trial in trials]
