import json
import math
import random
import shlex
import signal
import time
from pathlib import Path

import pytest

from agents.settings import InputError
from experiments import dqn_cartpole
from experiments.reporting import read_table
from experiments.settings.yaml_files import read_yaml
from experiments.storage import sweeps
from experiments.storage.run_folder import RunFolder
from experiments.storage.searches import Trial
from experiments.storage.sweeps import Status
from launch import local, sampling, space, sweep
from tests.launch.in_process import in_this_process
from tests.programs import TINY_CARTPOLE, launch, summary, wait_for

pytestmark = pytest.mark.long

RATE = "--search=learning_rate=log:1e-5:1e-1"
SEARCH = ["--experiment=dqn_cartpole", "--workdir=s", RATE]


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Formula(local.Local):
    """A backend on which a run's score is a known function, and is best at a rate of 1e-3."""

    def __init__(self, interrupt_at=0):
        super().__init__(Path("s"), 1, "none")
        self.rounds, self.interrupt_at = 0, interrupt_at

    def run(self, plan):
        plan.write(Path("s"))
        self.rounds += 1
        return signal.SIGTERM * (self.rounds == self.interrupt_at)

    def survey(self):
        return {point.name: self._status(point) for point in self.stored().points}

    def _status(self, point):
        flags = dict(flag[2:].split("=") for flag in point.flags)
        if (rate := float(flags["learning_rate"])) > 0.03:
            return Status("failed", "The loss is not finite.")
        score = point.until / point.steps * (10 - abs(math.log10(rate) + 3)) - (point.trial is None)
        return Status("paused", "", (score,) * int(flags.get("num_seeds", 1)))


def searched(*flags, backend=None):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sweep, "_backend", lambda *_: backend or Formula())
        sweep.main([*SEARCH, *flags])
    return sweeps.read(Path("s"))


def test_it_finds_the_optimum_prunes_most_trials_and_reports_the_fresh_seeds_score(capsys):
    found = searched("--trials=24", "--grid=seed=0,1", "--", "--learning_rate=1e-5", "--n_step=3")
    trials, best = found.search.trials, read_yaml(Path("s/best.yaml"))
    assert (len(trials), trials[0].values) == (24, {"learning_rate": "1e-05"})
    rates = [float(trial.values["learning_rate"]) for trial in trials]
    nearest = min(rates, key=lambda rate: abs(math.log10(rate) + 3))
    assert best == {"preset": "dqn", "n_step": 3, "learning_rate": nearest}
    assert 5e-4 < nearest < 2e-3
    assert [x.state == "failed" for x in trials] == [rate > 0.03 for rate in rates]
    tried = [point for point in found.points if point.trial is not None]
    assert sum(x.until for x in tried) < 2 / 3 * sum(x.steps for x in tried)
    fresh = [point.name for point in found.points if point.trial is None]
    assert fresh == [f"best={rates.index(nearest)}_seed={seed}" for seed in range(1000, 1005)]
    score = 9 - abs(math.log10(nearest) + 3)
    assert f"On fresh seeds it scores {score:.4g}: the mean of 5 runs" in capsys.readouterr().out


def test_a_search_that_is_stopped_or_loses_its_list_ends_as_an_undisturbed_one():
    wanted = searched("--trials=8").search
    Path("s/sweep.json").write_text("{")
    for _ in range(2):
        with pytest.raises(SystemExit, match="143"):
            searched("--trials=8", backend=Formula(interrupt_at=2))
    assert searched("--trials=8").search == wanted
    assert len(searched("--trials=10").search.trials) == 10
    with pytest.raises(InputError, match="began with another --prune_at"):
        searched("--prune_at=0.1")
    with pytest.raises(InputError, match="began with another --experiment, --grid or the flags"):
        searched("--", "--n_step=2")
    with pytest.raises(InputError, match="holds a search"):
        sweep.main(SEARCH[:2])


def test_more_trials_keep_the_earlier_bests_seeds_listed_and_refused_values_cost_no_trial():
    flags = ["--search=batch_size=int:64:128", "--", "--learning_rate=1e-5", "--preset=pqn"]
    searched("--trials=1", "--fresh_seeds=1", *flags)
    with pytest.raises(SystemExit):
        searched("--trials=5", *flags, backend=Formula(interrupt_at=1))
    assert [x.dropped for x in sweeps.read(Path("s")).points if x.trial is None] == ["postponed"]
    found = searched("--trials=5", "--fresh_seeds=1", *flags)
    assert [x.dropped for x in found.points if x.trial is None] == ["superseded", ""]
    assert len(found.search.trials) == 5
    assert {trial.values["batch_size"] for trial in found.search.trials} <= {"64", "128"}


def test_a_pruned_trial_goes_on_if_the_leader_fails_later():
    class Late(Formula):
        def _status(self, point):
            is_lost = "--learning_rate=0.001" in point.flags and point.until > point.steps / 4
            return Status("failed", "Late.") if is_lost else super()._status(point)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sweep, "_backend", lambda *_: Late())
        sweep.main([*SEARCH[:2], "--search=learning_rate=choice:1e-3,1e-4,1e-6"])
    assert read_yaml(Path("s/best.yaml"))["learning_rate"] == 1e-4


def test_a_trial_goes_on_only_in_the_best_quarter_and_no_task_outweighs_another():
    def poor(*stages):
        trials = [Trial(n, {}, scores=[scores]) for n, scores in enumerate(stages)]
        return [sampling.is_poor(trial, trials) for trial in trials]

    # For 5, the others' 75th percentile is halfway from 4 to 6.
    assert poor(*({"": x} for x in range(8))) == [True] * 5 + [False] * 3
    assert poor({"": 1}, {"": 2}) == [False, False]
    assert poor(*[{"": 500}] * 4) == [False] * 4
    tied = [Trial(n, {}, scores=[{"": n}, {"": 500}]) for n in range(4)]
    assert [sampling.is_poor(trial, tied) for trial in tied] == [True, True, False, False]
    pairs = (0, 1000), (1, 900), (0.2, 0)
    assert poor(*({"a": a, "b": b} for a, b in pairs)) == [True, False, True]


def test_suggestions_are_in_range_and_never_repeat():
    rng = random.Random(0)
    texts = ["a=log:1e-6:3e-3", "b=uniform:-0.3:0.7777", "c=int:-1:2", "d=choice:x,(1,2)"]
    ranges, trials = space.parse(texts), []
    for number in range(15):
        values = next(sampling.suggest(ranges, trials))
        assert all(space.find(ranges[name], text) == text for name, text in values.items())
        trials.append(Trial(number, values, "finished", scores=[{"": rng.random()}]))
    few, trials = space.parse(texts[2:]), []
    while values := next(sampling.suggest(few, trials), None):
        trials.append(Trial(0, values))
    assert len({tuple(trial.values.values()) for trial in trials}) == len(trials) == 4 * 2


def test_a_file_describes_a_search_and_a_whole_setting_gets_whole_numbers(capsys):
    search = "search:\n  batch_size: log:16:512\n  double: [yes, no]\n"
    Path("s.yaml").write_text(f"experiment: dqn_cartpole\nworkdir: s\ntrials: 3\n{search}")
    sweep.main(["--config=s.yaml", "--dry_run"])
    commands = [shlex.split(line) for line in capsys.readouterr().out.splitlines()[1:]]
    sizes = [int(x[13:]) for words in commands for x in words if x.startswith("--batch_size=")]
    assert len(sizes) == 3
    assert all(16 <= size <= 512 for size in sizes)
    assert all("--stop_at=30000" in words for words in commands)
    assert not Path("s").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--search=discount=0.9:0.99", "one of log:LOW:HIGH"),
        ("--search=discount=uniform:0,9:0,99", "needs two numbers"),
        ("--search=discount=uniform:1:0", "the lower one first"),
        ("--search=discount=log:0:1", "starts above 0"),
        ("--search=discount=uniform:0.5:2", "With .*--discount=2.*at most 1"),
        ("--search=n_step=log:1:2.5", "whole number"),
        ("--search=discont=uniform:0:1", "Did you mean discount"),
        ("--search=double=uniform:0:1", "no number"),
        ("--search=env_args=choice:api_key=x,api_key=y", "which is a secret"),
        ("--search=network=choice:mlp", "has one choice"),
        ("--search=seed=int:0:9", "cannot be searched"),
        (RATE, "twice"),
        ("--grid=learning_rate=1,2", "both in the grid and in the search"),
        ("--prune_at=0.5,0.2", "rising numbers"),
        ("--continue_trials=3", "has no trial 3"),
        ("--backend=slurm --nowait", "must wait"),
        ("-- --learning_rate=1e-9", "outside the search's range"),
        ("-- --eval_episodes=0", "Leave out --eval_episodes=0"),
    ],
)
def test_a_mistake_is_refused_before_any_work(flags, message, monkeypatch):
    monkeypatch.setattr("launch.plan.Plan.check_agents", lambda _: None)
    with pytest.raises(InputError, match=message):
        sweep.main([*SEARCH, *flags.split()])
    assert not Path("s").exists()


def test_a_users_own_best_yaml_is_not_replaced():
    Path("s").mkdir()
    Path("s/best.yaml").write_text("mine")
    with pytest.raises(InputError, match=r"best\.yaml is not from a sweep"):
        sweep.main(SEARCH)
    with pytest.raises(InputError, match="--trials is for a search"):
        sweep.main([*SEARCH[:2], "--trials=3"])


def test_a_run_that_stops_early_goes_on_to_the_same_parameters(cartpole_run):
    dqn_cartpole.main([*TINY_CARTPOLE, "--workdir=r", "--stop_at=500"])
    (row,) = read_table("r")
    assert (row["state"], row["steps"]) == ("unfinished", 500)
    assert "eval_return" in json.loads(Path("r/metrics.jsonl").read_text().splitlines()[-1])
    dqn_cartpole.main([*TINY_CARTPOLE, "--workdir=r"])
    assert summary(Path("r"))["params_sha256"] == summary(cartpole_run)["params_sha256"]


def test_real_trials_over_seeds_are_pruned_and_can_be_continued(monkeypatch, capsys):
    monkeypatch.setattr(local, "start_logged", in_this_process())
    flags = ["--experiment=dqn", "--workdir=s", "--search=learning_rate=choice:1e-9,3e-3,1e-2,1e30"]
    flags += ["--grid=seed=0,1", "--prune_at=0.5", "--fresh_seeds=2"]
    fixed = "-- --env=gymnax:CartPole-v1 --total_steps=8000 --hidden_size=16 --eval_episodes=4"
    sweep.main([*flags, *fixed.split()])
    trials = {x.values["learning_rate"]: x for x in sweeps.read(Path("s")).search.trials}
    assert (trials["1e-9"].state, trials["1e30"].state) == ("pruned", "failed")
    folder = Path(f"s/trial={trials['1e-9'].number}_seed=0..1")
    assert {x["state"] for x in read_table("s") if x["run"].startswith(str(folder))} == {"pruned"}
    (fresh,) = Path("s").glob("best=*_seed=1000..1001")
    assert f"it scores {summary(fresh)['eval_return']:.4g}" in capsys.readouterr().out
    sweep.main(["--workdir=s", "--status"])
    assert f"{folder.name} pruned saved at step 4," in " ".join(capsys.readouterr().out.split())

    sweep.main([*flags, f"--continue_trials={trials['1e-9'].number}", *fixed.split()])
    assert summary(folder)["steps"] == 8000


@pytest.mark.slow
def test_a_launcher_that_is_killed_resumes_and_its_best_settings_solve_cartpole(tmp_path):
    flags = ["--experiment=dqn_cartpole", f"--workdir={tmp_path}/s", "--parallel=2", "--trials=20"]
    flags += ["--search=learning_rate=log:1e-5:1e-2", "--", "--learning_rate=3e-5"]
    with launch("sweep", *flags) as process:
        wait_for(lambda: Path("s/trial=5/metrics.jsonl").exists(), process)
        process.kill()
    while any(RunFolder(each).in_use() for each in Path("s").glob("trial=*")):
        time.sleep(0.1)
    with launch("sweep", *flags) as process:
        assert "On fresh seeds" in process.communicate()[0]
    assert read_table("s", table="ranking")[0]["mean"] >= 475
