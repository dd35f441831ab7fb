"""Optuna's two decisions in a search: which values to try next, and which trials to stop.

Each makes a study from the trials so far. So the search's state is plain JSON, and scores of
several environments can be put on one scale anew as more of them arrive.
"""

import statistics
from collections.abc import Iterator, Sequence

import optuna
from optuna import distributions
from optuna.samplers import RandomSampler, TPESampler
from optuna.trial import TrialState, create_trial

from experiments.storage.searches import Trial, normalised
from launch.space import Range, Space

# As in ASHA (Li et al., 2020), the best quarter goes on.
_KEPT_PERCENT = 25
_FEWEST_OTHERS = 2
# Draws that may be refused or repeat an earlier trial, before the space is taken to be used up.
_GUIDED_DRAWS, _DRAWS = 10, 500

optuna.logging.set_verbosity(optuna.logging.WARNING)


def suggest(space: Space, trials: Sequence[Trial]) -> Iterator[dict[str, str]]:
    """Values that no trial has had, the most promising first. They depend on the trials alone."""
    domains = {name: _distribution(each) for name, each in space.items()}
    study = optuna.create_study(direction="maximize")
    for trial, scores in zip(trials, normalised(trials), strict=True):
        # TPE ranks the others below every finished trial, by how far they came.
        is_finished = trial.state == "finished"
        values = {
            name: trial.values[name] if isinstance(x, list) else _number(x, trial.values[name])
            for name, x in space.items()
        }
        study.add_trial(
            create_trial(
                state=TrialState.COMPLETE if is_finished else TrialState.PRUNED,
                params=values,
                distributions=domains,
                value=scores[-1] if is_finished else None,
                intermediate_values={} if trial.state == "failed" else dict(enumerate(scores)),
            )
        )
    samplers = [kind(seed=len(trials)) for kind in (TPESampler, RandomSampler)]
    seen = [trial.values for trial in trials]
    for draw in range(_DRAWS + len(trials)):
        study.sampler = samplers[draw >= _GUIDED_DRAWS]
        asked = study.ask(domains)
        study.tell(asked, state=TrialState.FAIL)
        found = {
            name: asked.params[name] if isinstance(x, list) else x.spell(asked.params[name])
            for name, x in space.items()
        }
        if found not in seen:
            seen.append(found)
            yield found


def is_poor(trial: Trial, trials: Sequence[Trial]) -> bool:
    """Whether it is below the best quarter of the trials that have come as far and are not pruned.

    Pruned ones would lower the bar as the sampler improves. Earlier scores break a tie.
    """
    stage = len(trial.scores) - 1
    rivals = [
        (scores[stage::-1], other)
        for other, scores in zip(trials, normalised(trials), strict=True)
        if other.state in ("running", "finished") and scores[stage:]
    ]
    pruner = optuna.pruners.PercentilePruner(_KEPT_PERCENT, n_startup_trials=_FEWEST_OTHERS)
    study = optuna.create_study(direction="maximize", pruner=pruner)
    asked = study.ask()
    for scores, other in rivals:
        rank = sum(each < scores for each, _ in rivals)
        if other is trial:
            asked.report(rank, stage)
        else:
            study.add_trial(create_trial(value=0, intermediate_values={stage: rank}))
    return bool(asked.should_prune())


def best(trials: Sequence[Trial], state: str = "finished") -> Trial | None:
    """Of the trials in a state that came furthest. Among equals, the one that learned soonest."""
    ranked = (
        ((len(scores), scores[-1], statistics.fmean(scores), -trial.number), trial)
        for trial, scores in zip(trials, normalised(trials), strict=True)
        if trial.state == state
    )
    return max(ranked, default=(None, None))[1]


def _distribution(domain: Range | list[str]) -> distributions.BaseDistribution:
    if isinstance(domain, list):
        return distributions.CategoricalDistribution(domain)
    if domain.is_whole:
        return distributions.IntDistribution(
            int(domain.low), int(domain.high), log=domain.kind == "log"
        )
    return distributions.FloatDistribution(domain.low, domain.high, log=domain.kind == "log")


def _number(domain: Range, text: str) -> float:
    return int(text) if domain.is_whole else float(text)
