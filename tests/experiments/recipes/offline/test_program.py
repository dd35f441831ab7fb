"""`experiments.offline`, from the flags to the exported policy."""

import json
import shutil

import gymnasium
import numpy as np
import onnxruntime
import pytest

from agents.settings import InputError
from experiments import offline, record, report
from experiments.recipes import catalog
from experiments.runs import load_data, load_run, train
from launch import sweep
from tests.programs import ROOT, metrics, outcome, python, summary

TINY = {"hidden_size": 16, "batch_size": 16, "log_every": 50, "checkpoint_every": 50}


def play(path, episodes, chances):
    """CartPole, by a rule that balances the pole, with a random action by each chance in turn."""
    env, rng, rows = gymnasium.make("CartPole-v1"), np.random.default_rng(0), []
    for number in range(episodes):
        seen, ended = env.reset(seed=number)[0], False
        while not ended:
            action = int(seen @ [0.1, 0.3, 3, 1] > 0)
            action = rng.integers(2) if rng.random() < chances[number % len(chances)] else action
            following, reward, terminated, truncated, _ = env.step(action)
            rows.append((seen, action, reward, following, terminated, truncated))
            seen, ended = following, terminated or truncated
    names = "observations actions rewards next_observations terminals timeouts".split()
    np.savez(path, **dict(zip(names, zip(*rows, strict=True), strict=True)))
    return path


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return play(tmp_path_factory.mktemp("data") / "noisy.npz", 40, [0.7])


def test_cloning_beats_its_noisy_data_and_the_folder_says_what_it_learned_from(data, tmp_path):
    flags = "--preset=bc --env=CartPole-v1 --total_updates=1500 --hidden_size=32 --eval_episodes=5"
    offline.main([f"--data={data}", f"--workdir={tmp_path}", *flags.split()])
    described = json.loads((tmp_path / "run.json").read_text())["data"]
    assert (described["episodes"], described["steps"]) == (40, len(np.load(data)["rewards"]))
    assert summary(tmp_path)["eval_return"] > 2 * described["mean_return"] > 0
    assert summary(tmp_path)["updates"] == 1500


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--preset=bc --discount=0.9", "--discount has no meaning for --preset=bc"),
        ("--sampled_actions=4", "no meaning for --data_kind=vectors"),
        ("--eval_episodes=5", "--eval_episodes needs an environment"),
        ("--sticky_actions", "no meaning without --env"),
        ("--total_steps=5", "Did you mean total_updates"),
        ("--data_megabytes=0.001", "must hold two of the longest episodes"),
        ("--env=Acrobot-v1", r"noisy\.npz has observations of the shape \[4\]"),
        ("--data=", "Say what to learn from"),
        ("--data=absent.h5", "does not exist"),
        ("--preset=decision_transformer --normalize_rewards", "is for cql and iql"),
        (f"--experiment={ROOT}/examples/ppo.py", "learns from its own play"),
        pytest.param("--epsilon_end=0.5", "would have no effect", marks=pytest.mark.long),
        pytest.param("--replay_capacity=500", "would have no effect", marks=pytest.mark.long),
    ],
)
def test_a_mistake_is_refused_before_any_work(flags, message, data, tmp_path):
    with pytest.raises(InputError, match=message):
        offline.main([f"--data={data}", f"--workdir={tmp_path}/run", *flags.split()])
    assert not (tmp_path / "run").exists()


@pytest.mark.long
@pytest.mark.parametrize(
    "values",
    [
        {"preset": "decision_transformer", "width": 8, "layers": 1, "data_megabytes": 0.03},
        {"prioritized": 0.5, "n_step": 3, "normalize_observations": True, "data_megabytes": 0.03},
    ],
)
def test_a_resumed_run_is_the_uninterrupted_one(values, data, tmp_path, caplog):
    values = TINY | values | {"data": shutil.copy(data, tmp_path), "anneal_steps": 200}
    values.pop("hidden_size" if "width" in values else "", None)
    caplog.set_level("INFO")
    train("offline", total_updates=200, workdir=tmp_path / "a", **values)
    assert ("They are streamed" in caplog.text) == ("data_megabytes" in values)
    train("offline", total_updates=100, workdir=tmp_path / "b", **values)
    train("offline", total_updates=200, workdir=tmp_path / "b", **values)
    assert outcome(tmp_path / "a") == outcome(tmp_path / "b")
    assert summary(tmp_path / "a")["eval_return"] is None

    play(values["data"], 39, [0.7])
    with pytest.raises(InputError, match="has changed since the run"):
        train("offline", total_updates=300, workdir=tmp_path / "b", **values)


@pytest.mark.long
def test_a_policy_from_data_alone_records_the_environments_own_actions(tmp_path):
    rows = {"observations": np.ones((9, 3), "f"), "actions": np.linspace(-1, 1, 9)[:, None]}
    np.savez(file := tmp_path / "a.npz", **rows, rewards=np.ones(9), terminals=np.arange(9) == 8)
    run = train("offline", data=file, preset="iql", total_updates=2, workdir=tmp_path / "r", **TINY)
    flags = "--env=Pendulum-v1 --eval_epsilon=1 --steps=50".split()
    record.main([f"--run={run.path}", f"--output={tmp_path}/data", *flags])
    assert load_data(tmp_path / "data").action_space.high == 2
    run.export(tmp_path / "a.qdeck")
    assert load_run(tmp_path / "a.qdeck").config["data"] == "a.npz"


def test_settings_follow_from_integer_observations_and_from_having_no_steps_of_play(tmp_path):
    rows = dict.fromkeys(("observations", "actions", "rewards"), np.arange(4))
    np.savez(file := tmp_path / "a.npz", **rows, terminals=np.arange(4) == 3)
    flags = [f"--data={file}", "--env=FrozenLake-v1"]
    settings = offline.PROGRAM.parse_flags([*flags, "--preset=iql"]).settings
    assert not settings.scaling.normalize_observations
    own = catalog.find(f"{ROOT}/examples/penalised.py")
    assert own.parse_flags([*flags, "--reset_updates=1000"]).settings.agent_config().resets == 49


@pytest.mark.long
def test_a_seed_among_many_learns_as_it_does_alone(data, tmp_path):
    values = TINY | {"data": data, "env": "gymnax:CartPole-v1", "total_updates": 50}
    many = train("offline", num_seeds=4, eval_episodes=2, workdir=tmp_path / "a", **values)
    one = train("offline", seed=3, eval_episodes=2, workdir=tmp_path / "b", **values)
    assert many.summary["seed_returns"][3] == one.summary["eval_return"]
    losses = metrics(many.path)[-1]["seeds"]["loss"]
    assert losses[3] == pytest.approx(metrics(one.path)[-1]["loss"], rel=1e-4)
    assert len(set(losses)) == 4


@pytest.mark.long
def test_a_users_agent_runs_unchanged_and_without_an_environment(data, tmp_path):
    file, flags = ROOT / "examples/penalised.py", "--total_updates=20 --penalty=0.01".split()
    offline.main([f"--experiment={file}", f"--data={data}", f"--workdir={tmp_path}/run", *flags])
    assert metrics(tmp_path / "run")[-1]["mean_square_q"] > 0
    run, seen = load_run(tmp_path / "run", experiment=file), np.load(data)["observations"][:5]
    assert run.state().agent.updates == 20
    run.export(tmp_path / "a.onnx")
    exported = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"input": seen})[0]
    np.testing.assert_allclose(exported, run.q_values(run.params, seen), atol=1e-4)
    with pytest.raises(InputError, match="Add --env=NAME"):
        run.evaluate()
    with pytest.raises(InputError, match="The policy is for"):
        run.evaluate(env="Acrobot-v1")
    with pytest.raises(InputError, match="no --total_steps"):
        train(file, workdir=tmp_path / "run")


@pytest.mark.long
def test_a_sweep_of_offline_runs_has_a_report(data, tmp_path):
    fixed = f"--data={data} --env=CartPole-v1 --total_updates=20 --hidden_size=8 --eval_episodes=2"
    grid = ["--experiment=offline", "--grid=preset=bc,iql", f"--workdir={tmp_path}/sweep"]
    sweep.main([*grid, "--", *fixed.split()])
    report.main([f"{tmp_path}/sweep", f"--output={tmp_path}/report.html"])
    page = (tmp_path / "report.html").read_text()
    assert all(word in page for word in ("iql", "bc", "CartPole-v1", "noisy.npz"))


@pytest.mark.long
@pytest.mark.parametrize("format", ["onnx", "saved_model"])
def test_the_return_to_aim_for_is_an_input_of_the_export(format, data, tmp_path):
    values = {"width": 8, "layers": 1, "window": 3, "batch_size": 4, "total_updates": 2}
    run = train("offline", data=data, preset="decision_transformer", workdir=tmp_path, **values)
    assert (
        run.config["target_return"]
        == np.diff([-1, *np.flatnonzero(np.load(data)["terminals"])]).max()
    )
    assert run.export(tmp_path / "exported", format) < 1e-4
    if format == "onnx":
        inputs = onnxruntime.InferenceSession(tmp_path / "exported").get_inputs()
        assert {"target_return", "previous_reward"} <= {each.name for each in inputs}


@pytest.mark.long
def test_streaming_ten_times_the_data_takes_no_more_memory(tmp_path):
    code = (
        "import resource, sys; from experiments.runs import train; "
        "train('offline', data=sys.argv[1], workdir=sys.argv[1] + '.run', preset='bc', "
        "hidden_size=8, data_megabytes=10, total_updates=2000); "
        "print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"
    )
    peaks = []
    for rows in (20_000, 200_000):
        seen, ends = np.ones((rows, 500), "f"), np.arange(rows) % 100 == 99
        file = tmp_path / f"{rows}.npz"
        np.savez(file, observations=seen, actions=ends * 1, rewards=ends, terminals=ends)
        peaks.append(int(python(code, file)))
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.slow
def test_the_transformers_score_rises_with_the_return_that_it_is_asked_for(tmp_path):
    data = play(tmp_path / "mixed.npz", 300, [0, 0.5, 0.6, 0.7, 1])
    values = {"preset": "decision_transformer", "env": "CartPole-v1", "eval_every": 0}
    run = train("offline", data=data, total_updates=3000, workdir=tmp_path / "run", **values)
    scores = [run.evaluate(target_return=x)["mean_return"] for x in (30, 150, 500)]
    assert scores == sorted(set(scores))
    assert scores[-1] > 450
