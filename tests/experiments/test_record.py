"""Recording a policy or a replay, and looking inside a run."""

import contextlib
import json

import gymnasium
import jax
import minari
import numpy as np
import pytest

from agents.settings import InputError
from envs import recording
from envs.catalog import find
from envs.evaluation import evaluate
from envs.seeds import evaluation_seeds
from experiments import record
from experiments.runs import load_data, load_run, train
from tests.programs import contents
from tests.stored.test_releases import unpack


def recorded(run, output, *flags):
    record.main([f"--run={run}", f"--output={output}", *flags])
    return list(minari.MinariDataset(output / "data"))


def check_follows_cartpole(episodes):
    """Gymnasium's physics must give each next observation, and each termination."""
    env = gymnasium.make("CartPole-v1").unwrapped
    for episode in episodes:
        seen = episode.observations
        for at, action in enumerate(episode.actions):
            env.reset()
            env.state = seen[at]
            following, _, terminated, *_ = env.step(int(action))
            np.testing.assert_allclose(seen[at + 1], following, atol=1e-5)
            assert episode.terminations[at] == terminated
        ends = episode.terminations ^ episode.truncations
        assert np.flatnonzero(ends).tolist() == [len(ends) - 1]


def test_minari_opens_exactly_so_many_steps_of_the_policys_own_play(
    cartpole_run, tmp_path, monkeypatch
):
    episodes = recorded(cartpole_run, tmp_path / "mine-v3", "--steps=300", "--eval_epsilon=0")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    data = minari.load_dataset("mine-v3")
    assert data.spec.total_steps == sum(map(len, episodes)) == 300
    check_follows_cartpole(episodes)
    run = load_run(cartpole_run)
    seen = np.concatenate([each.observations[:-1] for each in episodes])
    taken = np.concatenate([each.actions for each in episodes])
    np.testing.assert_array_equal(taken, run.policy(run.params, seen))
    assert len({each.observations[0].tobytes() for each in episodes}) == len(episodes)


def test_checkpoints_and_chances_share_the_steps_and_nothing_is_overwritten_unasked(
    cartpole_run, tmp_path
):
    flags = "--steps=100", "--checkpoint=800, 1200", "--eval_epsilon=0,1", "--max_episode_steps=7"
    episodes = recorded(cartpole_run, tmp_path / "a", *flags)
    assert [len(each) for each in episodes] == [7, 7, 7, 4] * 4
    mix = json.loads((tmp_path / "a/data/metadata.json").read_text())["qdeck"]["policies"]
    assert [tuple(x.values()) for x in mix] == [(x, y, 25) for x in (800, 1200) for y in (0, 1)]
    before = contents(tmp_path)
    with pytest.raises(InputError, match="Add --overwrite"):
        recorded(cartpole_run, tmp_path / "a")
    (tmp_path / "a/notes.txt").write_text("mine")
    with pytest.raises(InputError, match="has changed"):
        recorded(cartpole_run, tmp_path / "a", "--overwrite")
    assert before.items() <= contents(tmp_path).items()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--replay --steps=5", "--steps would have no effect"),
        ("--action_noise=0.1", "for continuous actions"),
        ("--eval_epsilon=2", "at most 1"),
        ("--checkpoint=7", "must be best, latest or one of"),
    ],
)
def test_a_mistake_writes_nothing(flags, message, cartpole_run, tmp_path):
    with pytest.raises(InputError, match=message):
        recorded(cartpole_run, tmp_path / "a", *flags.split())
    assert not (tmp_path / "a").exists()


@pytest.mark.parametrize("life_loss", ["terminal", "zero_discount", "ignore"])
def test_atari_is_recorded_pixel_for_pixel_with_raw_rewards(life_loss):
    env = find("SpaceInvaders")
    env = type(env)(env=env.name, life_loss=life_loss, max_episode_steps=400)

    def play(count, on_step):
        evaluate(env, lambda seen: np.full(len(seen), 4), count, on_step=on_step)

    episodes = list(recording.record(env, play, 350))
    moves = [
        x for e in episodes for x in zip(e.observations, e.observations[1:], *e[2:4], strict=False)
    ]
    with contextlib.closing(env.make(evaluation_seeds(0, 1))) as game:
        step = game.reset()
        for seen, following, reward, terminated in moves:
            before, step = step, game.step(np.array([4]))
            if step.first:
                before, step = step, game.step(np.array([4]))
            assert (seen == before.observation).all()
            assert (following == step.observation).all()
            assert (reward, terminated) == (step.score - before.score, step.discount == 0)
    assert len(moves) == 350
    assert max(move[2] for move in moves) >= 5
    assert (len(episodes) > 1) == (life_loss != "ignore")


def test_a_replay_that_has_wrapped_gives_its_true_transitions(cartpole_run, tmp_path):
    replay = load_run(cartpole_run).replay()
    check_follows_cartpole(replay)
    assert 260 < sum(len(each.rewards) for each in replay) < 320
    for ours, theirs in zip(
        replay, recorded(cartpole_run, tmp_path / "a", "--replay"), strict=True
    ):
        for name, values in ours._asdict().items():
            np.testing.assert_array_equal(values, getattr(theirs, name))
    with pytest.raises(InputError, match="is a run, and no data set"):
        load_data(cartpole_run)


def test_a_run_shows_its_state_and_its_features(cartpole_run, pong_run):
    run = load_run(cartpole_run, 800)
    state = run.state()
    assert (state.step, state.agent.updates, state.memory.ring.count) == (800, 87, 200)
    jax.tree.map(np.testing.assert_array_equal, state.agent.params, run.params)
    assert state.agent.optimizer[1].count == 87
    assert run.state("latest", memory=False)[::2][:2] == (1200, None)

    seen, weights = np.float32([[1, 0, -1, 2]]), run.params["params"]
    layers = run.features(run.params, seen)
    wanted = seen @ weights["input"]["kernel"] + weights["input"]["bias"]
    np.testing.assert_allclose(layers["input"], wanted, atol=1e-6)
    np.testing.assert_array_equal(layers["hidden_relu"], np.maximum(layers["hidden_norm"], 0))
    np.testing.assert_array_equal(layers["output"], run.q_values(run.params, seen))
    with pytest.raises(InputError, match="only its latest rollout"):
        load_run(pong_run).replay()


@pytest.mark.parametrize(
    "name",
    [
        "format1_dqn_cartpole",
        *(
            pytest.param(name, marks=pytest.mark.long)
            for name in (
                "format1_two_processes",
                "format2_fast_pong",
                "format2_r2d2",
                "format2_gymnax_seeds",
            )
        ),
    ],
)
def test_the_replays_of_earlier_formats_open(name, tmp_path):
    unpack(name, tmp_path)
    run = load_run(tmp_path, "latest")
    jax.tree.map(np.testing.assert_array_equal, run.state().agent.params, run.params)
    episodes = list(run.replay())
    assert sum(len(each.rewards) for each in episodes) > 0.5 * min(
        run.step, run.config["replay_capacity"]
    )
    if "pong" in name:
        for seen in (each.observations for each in episodes):
            assert (seen[1:, :-1] == seen[:-1, 1:]).all()
            assert seen.any(axis=(2, 3)).all()
    elif "cartpole" in name:
        check_follows_cartpole(episodes)


@pytest.mark.long
@pytest.mark.parametrize("env", ["CartPole-v1", "gymnax:CartPole-v1"])
def test_each_of_many_seeds_has_its_own_replay(env, tmp_path):
    values = {"total_steps": 320, "num_envs": 4, "hidden_size": 4, "eval_episodes": 0}
    train("dqn", env=env, num_seeds=2, replay_capacity=200, workdir=tmp_path / "a", **values)
    train("dqn", env=env, seed=1, replay_capacity=200, workdir=tmp_path / "b", **values)
    ours, alone = load_run(tmp_path / "a", seed_index=1).replay(), load_run(tmp_path / "b").replay()
    check_follows_cartpole(ours)
    jax.tree.map(np.testing.assert_array_equal, list(ours), list(alone))


@pytest.mark.long
@pytest.mark.parametrize(
    ("program", "env", "flags"),
    [
        ("dqn", "MiniGrid-Empty-5x5-v0", []),
        ("dqn", "FrozenLake-v1", []),
        ("dqn", "gymnax:Breakout-MinAtar", []),
        ("sac", "Pendulum-v1", ["--action_noise=0.3"]),
    ],
)
def test_any_observation_is_recorded_and_learned_from_with_or_without_its_environment(
    program, env, flags, tmp_path
):
    own = {"preset": "minatar", "replay_capacity": 100} if "MinAtar" in env else {}
    train(program, env=env, total_steps=16, eval_episodes=0, workdir=tmp_path / "run", **own)
    recorded(tmp_path / "run", tmp_path / "set", "--steps=200", "--eval_epsilon=0.5", *flags)
    values = {"data": tmp_path / "set", "preset": "bc", "total_updates": 2, "hidden_size": 4}
    run = train("offline", env=env, eval_episodes=1, workdir=tmp_path / "a", **values)
    assert np.isfinite(run.summary["eval_return"])
    alone = train("offline", workdir=tmp_path / "b", **values)
    assert alone.evaluate(env=env, episodes=1)["lengths"][0] > 0
