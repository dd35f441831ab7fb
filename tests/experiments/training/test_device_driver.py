import dataclasses
import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from agents import dqn
from agents.settings import InputError, setting
from experiments import formats
from experiments.runs import Experiment, load_run, train
from experiments.settings.commands import Evaluation, Opening
from experiments.settings.entry import RunError
from experiments.training.device_driver import DeviceDriver
from experiments.training.seeds import Lifted, SeedGroups
from experiments.training.stopwatch import Stopwatch
from tests.device_worlds import LINE
from tests.programs import outcome, summary

pytestmark = pytest.mark.long

FLAGS = {"env": LINE, "num_envs": 4, "batch_size": 16, "eval_episodes": 3, "epsilon_end": 1}
FLAGS |= {"total_steps": 1600, "log_every": 400, "eval_every": 800, "checkpoint_every": 800}
REPLAY = {"n_step": 1, "target_period": 40, "learning_starts": 40, "update_period": 2}


def table_agent(config, env):
    # The illegal action starts high and is never corrected, so a target that saw it would show.
    table = lambda *_: jnp.zeros((4, 3)).at[:, 2].set(50), lambda q, seen: q[seen["cell"]]
    kind = dqn.DQN if isinstance(config, dqn.DQNConfig) else dqn.PQN
    return kind(config, table, optimizer=optax.sgd(config.learning_rate))


def table(config):
    return Experiment("table", config=config, make_agent=table_agent, defaults=FLAGS)


DQN = table(dqn.DQNConfig(**REPLAY, replay_capacity=500, prioritized=True, learning_rate=1))
PQN = table(dqn.PQNConfig(td_lambda=0, rollout_length=4, epochs=2, learning_rate=1, discount=0.5))


def optimal(discount):
    """Moving on is worth γ^(cells left), and staying costs one more γ."""
    return discount ** np.array([[3, 2], [2, 1], [1, 0]])


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    folder = tmp_path_factory.mktemp("varied")
    return train(DQN, num_seeds=2, seed=5, vary="discount=0.5, 0.9", workdir=folder).path


@pytest.mark.parametrize(("index", "seed", "discount"), [(0, 5, 0.5), (1, 6, 0.5), (3, 6, 0.9)])
def test_each_seed_learns_the_optimal_values_for_its_own_setting(varied, index, seed, discount):
    run = load_run(varied, "latest", experiment=DQN, seed_index=index)
    assert (run.config["seed"], run.config["discount"]) == (seed, discount)
    np.testing.assert_allclose(run.params[:3, :2], optimal(discount), atol=0.01)


def test_each_seed_has_its_metrics_and_its_score(varied):
    run = load_run(varied, experiment=DQN)
    line = run.metrics[-1]
    assert [each["step"] for each in run.metrics] == [400, 800, 1200, 1600]
    assert run.summary["seed_returns"] == line["seeds"]["eval_return"] == [1] * 4
    assert line["q"] == pytest.approx(np.mean(line["seeds"]["q"]))
    # A random game is won if three of its at most four actions move on: 5 times in 16.
    assert line["train_return"] == pytest.approx(5 / 16, abs=0.15)
    games = line["seeds"]["games"]
    assert games[:2] == games[2:]
    assert all(1600 / 5 - 4 <= count <= 1600 / 4 for count in games)
    assert json.loads((varied / "run.json").read_text())["members"][2] == {
        "seed": 5,
        "discount": 0.9,
    }


def test_many_seeds_resume_exactly(varied, tmp_path):
    shutil.copytree(varied, tmp_path, dirs_exist_ok=True)
    shutil.rmtree(tmp_path / "checkpoints/1600")
    (tmp_path / "summary.json").unlink()
    train(DQN, config=tmp_path / "config.yaml", workdir=tmp_path)
    assert outcome(tmp_path) == outcome(varied)


def test_a_resume_frees_the_empty_replays_before_it_places_the_saved_ones(monkeypatch):
    settings = DQN.parse_values({"num_seeds": 2, "replay_capacity": 1230}).settings
    task = DeviceDriver(settings, table_agent, Stopwatch())
    task.allocate()
    saved, place, found = task.state(), SeedGroups.place, []
    shape = saved["memory.ring.reward"].shape[1:]

    def count():
        found.append(sum(x.shape[1:] == shape for x in jax.live_arrays()))

    count()
    monkeypatch.setattr(SeedGroups, "place", lambda *given: count() or place(*given))
    task.restore(saved)
    assert found[0] > found[1] == 0


def test_seeds_that_call_lapack_take_turns_since_side_by_side_they_can_hang():
    def threads(function):
        lifted = Lifted([jax.jit(lambda x, *_: function(x))], shared=0, threads=2)
        results = lifted([np.diag([4.0, 9.0]), np.diag([1.0, 16.0])])
        return lifted._threads, [np.diag(each).tolist() for each in results]

    assert threads(jnp.sqrt) == (2, [[2, 3], [1, 4]])
    assert threads(jnp.linalg.cholesky) == (1, [[2, 3], [1, 4]])


def test_a_seed_is_evaluated_and_exported(varied, tmp_path):
    import onnxruntime

    scores = DQN.score(Evaluation(run=str(varied), env=LINE, episodes=2), {"seed_index": "3"})
    assert (scores["returns"], scores["lengths"], scores["timeouts"]) == ([1, 1], [3, 3], 0)
    random = DQN.score(Evaluation(run=str(varied), env=LINE, episodes=400), {"eval_epsilon": "1"})
    assert random["mean_return"] == pytest.approx(5 / 16, abs=0.07)
    assert random["timed_out"] == [score == 0 for score in random["returns"]]

    model = DQN.model(Opening(run=str(varied), env=LINE), "onnx", {"seed_index": "3"})
    formats.export(model, "onnx", tmp_path / "seed.onnx")
    inputs = {"cell": np.arange(3, dtype=np.int32), "action_mask": np.ones((3, 3), np.float32)}
    q = onnxruntime.InferenceSession(tmp_path / "seed.onnx").run(["q_values"], inputs)[0]
    np.testing.assert_allclose(q[:, :2], optimal(0.9), atol=0.01)
    with pytest.raises(InputError, match="has 4 seeds, from 0 to 3"):
        load_run(varied, experiment=DQN, seed_index=4)


@pytest.mark.slow
@pytest.mark.ci
def test_a_seed_that_diverges_leaves_the_others_as_they_would_be_alone(tmp_path, caplog):
    alone = train(PQN, seed=3, workdir=tmp_path / "alone")
    np.testing.assert_allclose(alone.params[:3, :2], optimal(0.5), atol=0.01)
    assert "seeds" not in alone.metrics[-1]
    # The same command fails again once the others have finished.
    for _ in range(2):
        with pytest.raises(RunError, match="seed_index 1 stopped being finite"):
            train(PQN, seed=3, vary="learning_rate=1,1e30", workdir=tmp_path / "both")
    both = load_run(tmp_path / "both", experiment=PQN)
    np.testing.assert_allclose(both.params, alone.params, atol=1e-6)
    assert (both.summary["seed_returns"], both.summary["eval_return"]) == ([1, None], None)
    assert (both.summary["diverged_seeds"], both.summary["best_eval_return"]) == ([1], None)
    assert "train_return" not in both.metrics[-1]
    assert "seed_index 1 are not finite" in caplog.text
    with pytest.raises(InputError, match="had diverged"):
        load_run(both.path, experiment=PQN, seed_index=1)


def test_poisson_draws_and_a_copy_of_a_varied_config_both_work(tmp_path):
    def make_agent(config, env):
        return table_agent(dataclasses.replace(config, double=True), env)

    config = dqn.DQNConfig(**REPLAY | {"target_period": 1000}, replay_capacity=100)
    experiment = Experiment("copy", config=config, make_agent=make_agent, defaults=FLAGS)
    flags = {"env": "gymnax:tests.device_worlds:LineWithPoisson", "total_steps": 800}
    run = train(experiment, **flags, vary="target_period=10,20", eval_episodes=0, workdir=tmp_path)
    assert run.metrics[-1]["train_return"] == pytest.approx(9 * 5 / 16, abs=2)


def test_every_seed_starts_from_another_runs_policy(varied, tmp_path):
    train(DQN, num_seeds=2, init_from=varied, total_steps=8, eval_episodes=0, workdir=tmp_path)
    params = load_run(tmp_path, experiment=DQN, seed_index=1).params
    np.testing.assert_array_equal(params, load_run(varied, experiment=DQN).params)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"vary": "learning_rate"}, "one setting and its values"),
        ({"vary": "lr=1,2"}, "Did you mean learning_rate"),
        ({"vary": "seed=1,2"}, "give --num_seeds"),
        ({"vary": "num_envs=1,2"}, "launch.sweep"),
        ({"vary": "discount=0.5,2"}, "at most 1"),
        ({"vary": "discount=0.5,.5"}, "a value twice"),
        ({"vary": "discount=0.5,0.9", "discount": 0.3}, "no effect beside --vary"),
        ({"vary": "update_period=2,4"}, "when updates happen"),
        ({"vary": "batch_size=2,4"}, "needs a Python number"),
        ({"vary": "min_value=-1,-2"}, "never uses it"),
        ({"num_seeds": 4096, "replay_capacity": 1e8}, "Lower --num_seeds or --replay_capacity"),
        ({"replay_on": "host"}, "stays there"),
    ],
)
def test_a_mistake_is_refused_before_any_work(flags, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(DQN, **flags, workdir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@dataclasses.dataclass(frozen=True, kw_only=True)
class OwnConfig(dqn.DQNConfig):
    span: int = setting(0, "Steps of a schedule.", whole_run=True)
    shift: float = setting(1.0, "Only the policy reads it.")


class Own(dqn.DQN):
    def metrics(self, state, step):
        return {"done": step / self.config.span}

    def policy(self, params, observation):
        return super().policy(params if self.config.shift > 0 else -params, observation)


def own_agent(config, env):
    return Own(config, (lambda *_: jnp.zeros((4, 3)), lambda q, seen: q[seen["cell"]]))


OWN = Experiment("own", config=OwnConfig(**REPLAY), make_agent=own_agent, defaults=FLAGS)


def test_a_varied_length_of_0_is_the_whole_run(tmp_path):
    lines = []
    flags = {"vary": "span=0,800", "total_steps": 400, "eval_episodes": 0}
    train(OWN, **flags, workdir=tmp_path, on_metrics=lines.append)
    assert lines[-1]["seeds"]["done"] == pytest.approx([1, 0.5])


def test_a_setting_in_an_if_of_the_policy_is_refused_before_training(tmp_path):
    with pytest.raises(InputError, match="needs a Python number"):
        train(OWN, vary="shift=1,-1", workdir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_mistake_in_the_environment_is_not_put_down_to_vary(tmp_path):
    env = "gymnax:tests.device_worlds:LineWithAnIf"
    with pytest.raises(jax.errors.TracerBoolConversionError):
        train(DQN, env=env, vary="discount=0.5,0.9", workdir=tmp_path)


@pytest.mark.slow
def test_sixteen_seeds_solve_cartpole(tmp_path):
    train("dqn", env="gymnax:CartPole-v1", num_seeds=16, workdir=tmp_path)
    assert sum(score >= 475 for score in summary(tmp_path)["seed_returns"]) >= 14


@pytest.mark.slow
def test_pqn_learns_minatars_breakout(tmp_path):
    run = train("dqn", env="gymnax:Breakout-MinAtar", total_steps=1e6, workdir=tmp_path)
    # The original DQN scores 10 after 5M steps.
    assert run.summary["eval_return"] > 10


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("experiment", [DQN, PQN], ids=["dqn", "pqn"])
def test_blocks_of_known_length_learn_what_the_plain_loop_does(experiment, tmp_path, monkeypatch):
    calls, block = [], DeviceDriver._advanced_block
    monkeypatch.setattr(DeviceDriver, "_advanced_block", lambda *x: calls.append(1) or block(*x))
    flags = {"total_steps": 400, "num_seeds": 2, "learning_rate": 0.1}
    plain = train(experiment, **flags, workdir=tmp_path / "plain")
    assert not calls
    blocks = train(experiment, **flags, optimize_for="accelerator", workdir=tmp_path / "blocks")
    assert calls
    np.testing.assert_allclose(blocks.params, plain.params, atol=1e-5)
