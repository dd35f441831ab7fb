"""Data sets with rewards: each format, and the time steps that are made of them."""

import json
import shutil

import gymnasium
import h5py
import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from agents.settings import InputError
from envs.catalog import find
from envs.datasets.steps import Steps
from experiments.runs import load_data
from tests.recorded import SHARED, needs_shared

SEEN = np.arange(28, dtype=np.float32).reshape(7, 4)
# An episode of three steps that terminates, and one of four rows that is cut off.
FLAT = {
    "observations": SEEN,
    "actions": np.array([0, 1, 1, 0, 0, 1, 0]),
    "rewards": np.arange(7.0),
    "terminals": np.arange(7) == 2,
    "timeouts": np.arange(7) == 6,
}
SPACES = gymnasium.spaces.Box(-np.inf, np.inf, (4,)), gymnasium.spaces.Discrete(2)


def flat(path, arrays=FLAT, **changes):
    arrays = {name: x for name, x in (arrays | changes).items() if x is not None}
    if path.suffix == ".npz":
        np.savez_compressed(path, **arrays)
        return path
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def as_minari(path, format="hdf5", spaces=SPACES, **changes):
    storage = MinariStorage.new(path, *spaces, data_format=format, jpeg_encoding=False)
    no = np.zeros(3, bool)
    for seen, ends in (
        (SEEN[[0, 1, 2, 2]], (no == [1, 1, 0], no)),
        (SEEN[3:], (no, no == [1, 1, 0])),
    ):
        at = slice(int(seen[0, 0]) // 4, int(seen[0, 0]) // 4 + 3)
        fields = {
            "observations": seen,
            "actions": FLAT["actions"][at],
            "rewards": FLAT["rewards"][at],
        }
        fields |= dict(zip(("terminations", "truncations"), ends, strict=True))
        storage.update_episodes([EpisodeBuffer(**fields | changes)])
    return path


def dumped(path):
    arrays = {"num_episodes": 2, "terminated_0": True, "terminated_1": False}
    for number, rows in enumerate((slice(3), slice(3, 7))):
        arrays |= {f"observations_{number}": SEEN[rows]}
        arrays |= {f"{name}_{number}": FLAT[name][rows, None] for name in ("actions", "rewards")}
    return flat(path, arrays)


FORMATS = {
    "npz": lambda folder: flat(folder / "a.npz"),
    "npz by column": lambda folder: flat(folder / "a.npz", observations=np.asfortranarray(SEEN)),
    "d4rl": lambda folder: flat(folder / "A.HDF5", rewards=FLAT["rewards"][:, None]),
    "float actions": lambda folder: flat(folder / "a.npz", actions=np.float32(FLAT["actions"])),
    "d3rlpy 1": lambda folder: flat(
        folder / "a.h5",
        terminals=np.float32([0, 1, 1, 0, 0, 0, 0]),
        episode_terminals=np.float32([0, 0, 1, 0, 0, 0, 1]),
        timeouts=None,
    ),
    "d3rlpy 2": lambda folder: dumped(folder / "a.h5"),
    "minari": lambda folder: as_minari(folder / "data").parent,
    "minari's file": lambda folder: as_minari(folder / "data") / "main_data.hdf5",
    "arrow": lambda folder: as_minari(folder / "data", "arrow"),
    "parquet": lambda folder: as_minari(folder / "data", "parquet"),
}


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_gives_the_same_time_steps_with_termination_and_truncation_apart(
    format, tmp_path
):
    steps = Steps(load_data(FORMATS[format](tmp_path)), find("CartPole-v1"))
    step, action = next(steps.stream(0, 9, endless=False))
    np.testing.assert_array_equal(step.observation[:8], SEEN[[0, 1, 2, 2, 3, 4, 5, 6]])
    assert action.tolist() == [0, 1, 1, 0, 0, 0, 1, 0, 0]
    assert step.reward.tolist() == [0, 0, 1, 2, 0, 3, 4, 5, 0]
    assert step.first.tolist() == [1, 0, 0, 0, 1, 0, 0, 0, 1]
    assert step.discount[:8].tolist() == [1, 1, 1, 0, 1, 1, 1, 1]
    assert np.flatnonzero(step.time_limit).tolist() == [7]
    assert steps.survey.returns.tolist() == [3, 12]


def test_next_observations_keep_a_truncated_episodes_last_step(tmp_path):
    episode = load_data(flat(tmp_path / "a.npz", next_observations=SEEN + 4))[1]
    assert episode.rewards.tolist() == [3, 4, 5, 6]
    assert episode.observations[-1].tolist() == [28, 29, 30, 31]


@pytest.mark.parametrize("seed", range(3))
def test_a_stream_gives_each_episode_once_in_a_pass_from_wherever_it_starts(seed, tmp_path):
    rng = np.random.default_rng(seed)
    arrays = {"observations": np.arange(60.0)[:, None], "actions": np.zeros(60, int)}
    ends = (rng.random(60) < 0.2) | (np.arange(60) == 59)
    steps = Steps(
        load_data(flat(tmp_path / "a.npz", arrays, rewards=ends, terminals=ends)), find("")
    )
    rows = steps.rows.sum()
    whole = next(steps.stream(0, 3 * rows, endless=True))[0].observation.reshape(3, rows)
    assert (np.sort(whole) == np.sort([*range(60), *np.flatnonzero(ends)])).all()
    assert (whole[0] != whole[1]).any()
    start, size = rng.integers(2 * rows), rng.integers(1, 9)
    parts = steps.stream(start, size, endless=True)
    later = np.concatenate([next(parts)[0].observation[:, 0] for _ in range(5)])
    np.testing.assert_array_equal(later, whole.ravel()[start : start + 5 * size])


@pytest.mark.parametrize("env", ["Pong", ""])
def test_stacked_frames_are_given_once_each(env, tmp_path):
    frames = np.random.default_rng(0).integers(256, size=(10, 84, 84), dtype=np.uint8)
    stacks = frames[np.arange(7)[:, None] + np.arange(4)]
    steps = Steps(
        load_data(flat(tmp_path / "a.h5", observations=stacks, terminals=None)), find(env)
    )
    step = next(steps.stream(0, 10, endless=False))[0]
    np.testing.assert_array_equal(step.observation[:, 0], frames)
    assert step.first.tolist() == [True] * 4 + [False] * 6
    assert step.reward.max() == (1 if env else 5)

    shuffled = load_data(flat(tmp_path / "b.h5", observations=stacks[::-1]))
    assert Steps(shuffled, find(env)).spec().frame_stack == 1


def test_single_frames_are_stacked_as_the_environment_does(tmp_path):
    frames = np.arange(7, dtype=np.uint8).reshape(7, 1, 1).repeat(84, 1).repeat(84, 2)
    steps = Steps(load_data(flat(tmp_path / "a.h5", observations=frames)), find("Pong"))
    step = next(steps.stream(0, 14, endless=False))[0]
    assert step.observation[:, 0, 0, 0].tolist() == [0, 0, 0, 0, 1, 2, 2, 3, 3, 3, 3, 4, 5, 6]


@pytest.mark.parametrize(
    ("changes", "env", "message"),
    [
        ({}, "Acrobot-v1", r"observations of the shape \[4\], and those of Acrobot-v1 are \[6\]"),
        ({"actions": np.arange(7)}, "CartPole-v1", "episode 0.* action 2, where .* from 0 to 1"),
        ({"actions": np.full(7, 0.5)}, "CartPole-v1", "action 0.5"),
        ({"observations": SEEN[:, :3]}, "Pendulum-v1", "integers from 0 to 1, and .* floats"),
        ({"terminals": None, "timeouts": None, "dones": np.ones(7)}, "", "Add the array timeouts"),
        ({"terminals": np.zeros(7), "timeouts": np.zeros(7)}, "", "marks no episode's end"),
        ({"terminals": np.full(7, np.nan)}, "", "terminals .* must be 0 or 1"),
        (
            {"rewards": np.where(np.arange(7) == 4, np.inf, 0)},
            "",
            "episode 1.* rewards that are not",
        ),
        ({"observations": SEEN * np.nan}, "", "observations that are not finite"),
        ({"observations": np.full((7, 4), 1e300)}, "", "observations that are not finite"),
        ({"actions": np.full(7, np.nan)}, "", "actions that are not finite"),
        ({"rewards": np.zeros(6)}, "", "7 observations and 6 rewards"),
        ({"rewards": None}, "", "has no rewards. It has observations, actions"),
        ({"observations": np.array([{}] * 7)}, "", "must be an array of numbers"),
    ],
)
def test_a_faulty_file_is_refused_with_its_name_and_the_cause(changes, env, message, tmp_path):
    with pytest.raises(InputError, match=message) as refusal:
        Steps(load_data(flat(tmp_path / "mine.npz", **changes)), find(env)).spec()
    assert "mine.npz" in str(refusal.value)


def test_rows_after_the_last_end_are_a_truncated_episode(tmp_path, caplog):
    episodes = load_data(flat(tmp_path / "a.npz", timeouts=None))
    assert episodes[-1].truncations.tolist() == [False, False, True]
    assert "a.npz marks no end for its last 4 rows" in caplog.text


def test_faults_of_a_minari_data_set_are_named(tmp_path):
    no = np.zeros(3, bool)
    with pytest.raises(InputError, match=r"unended \(episode 0\) has no end marked"):
        Steps(load_data(as_minari(tmp_path / "unended", terminations=no)), find("")).spec()
    wider = SPACES[0], gymnasium.spaces.Discrete(3)
    with pytest.raises(InputError, match=r"from 0 to 2, and those of CartPole-v1 .* from 0 to 1"):
        Steps(load_data(as_minari(tmp_path / "wider", spaces=wider)), find("CartPole-v1"))


@pytest.mark.parametrize("format", ["npz", "d4rl", "d3rlpy 2", "minari", "arrow"])
def test_a_file_that_is_cut_short_is_named(format, tmp_path):
    path = FORMATS[format](tmp_path)
    file = next(x for x in tmp_path.rglob("*") if x.is_file() and x.suffix != ".json")
    file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(InputError, match="cut off or damaged") as refusal:
        list(load_data(path))
    assert str(file) in str(refusal.value)


def test_the_code_that_a_data_set_names_is_never_imported(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    file = as_minari(tmp_path / "data") / "metadata.json"
    spec = gymnasium.envs.registration.EnvSpec("Planted-v0", "planted:Env").to_json()
    file.write_text(json.dumps(metadata := json.loads(file.read_text()) | {"env_spec": spec}))
    assert len(list(load_data(tmp_path))) == 2
    del metadata["action_space"]
    file.write_text(json.dumps(metadata))
    with pytest.raises(InputError, match="env_spec is never imported"):
        load_data(tmp_path)


@needs_shared
def test_real_data_are_what_minari_and_their_source_say(tmp_path, monkeypatch):
    shutil.copytree(SHARED / "offline/D4RL", tmp_path / "D4RL")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    ours, theirs = load_data("D4RL/door/human-v2"), minari.load_dataset("D4RL/door/human-v2")
    for own, other in zip(ours, theirs, strict=True):
        for name, values in own._asdict().items():
            np.testing.assert_array_equal(values, getattr(other, name), strict=True)
    assert Steps(ours, find("")).survey.lengths.sum() == 6729

    cartpole = list(load_data(SHARED / "offline/cartpole_v1.1.0.h5"))
    failed = [each for each in cartpole if each.terminations.any()]
    assert (len(cartpole), len(failed)) == (1582, 1448)
    assert all(each.terminations.sum() == 1 for each in failed)


def counting(path, **arrays):
    """Ten steps, whose observations count up."""
    rows = {"observations": np.arange(10.0)[:, None], "actions": np.arange(10) % 2}
    np.savez(path, **rows | {"rewards": np.ones(10)} | arrays)
    return load_data(path)


def endings(episodes):
    return [(len(each.rewards), bool(each.terminations[-1])) for each in episodes]


def test_ends_are_read_from_dones_and_from_rows_that_do_not_follow(tmp_path):
    row, file = np.arange(10), tmp_path / "a.npz"
    following = row[:, None] + 1.0
    marks = {"dones": np.isin(row, [3, 9]), "truncateds": row == 9}
    assert endings(counting(file, next_obs=following, **marks)) == [(4, True), (6, False)]
    following[5] = 77
    jumping = counting(tmp_path / "b.npz", next_obs=following, terminals=row == 9)
    assert endings(jumping) == [(6, False), (4, True)]
    assert jumping[0].observations[-1] == 77
    with pytest.raises(InputError, match="not in the order of time"):
        counting(tmp_path / "c.npz", next_obs=following[::-1], terminals=row == 9)
    with pytest.raises(InputError, match=r"next ones \[10, 2\]"):
        counting(tmp_path / "d.npz", next_obs=np.ones((10, 2)), terminals=row == 9)


def test_padding_shows_no_new_observation_and_a_stream_knows_where_episodes_start(tmp_path):
    seen, ends = 1000 + np.arange(10.0)[:, None], np.isin(np.arange(10), [2, 9])
    steps = Steps(counting(tmp_path / "a.npz", observations=seen, terminals=ends), find(""))
    assert next(steps.stream(0, 20, endless=False))[0].observation.min() == 1000
    first = next(steps.stream(0, 60, endless=True))[0].first
    wanted = np.maximum.accumulate(np.arange(60) * first)
    assert [steps.episode_start(row) for row in range(60)] == wanted.tolist()
