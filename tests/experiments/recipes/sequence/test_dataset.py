import json

import imageio.v3 as imageio
import numpy as np
import pytest

from agents import specs
from agents.sequence import Tokenizer
from agents.settings import InputError
from experiments import evaluate, sequence_policy
from experiments.policies import load_policy
from experiments.recipes.sequence import scan
from tests import recorded
from tests.programs import TINY_SEQUENCE, outcome, summary
from tests.recorded import STILL, TOP, WRIST, all_of, source, write_npz

FLAGS = [
    *TINY_SEQUENCE,
    *"--task=dataset --instruction_key=none --image_keys=top,wrist --action_chunk=2".split(),
    *"--held_out_split=train[3:] --train_split=train[:3] --bins=16 --warmup_updates=0".split(),
    # About six steps, so that pools end within episodes.
    "--shuffle_megabytes=0.01",
]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return recorded.write_lerobot(tmp_path_factory.mktemp("data") / "toy", "v3.0")


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    path = tmp_path_factory.mktemp("dataset")
    sequence_policy.main([*FLAGS, f"--data={data}", f"--workdir={path}"])
    return path


def score(capsys, *flags):
    evaluate.main(list(map(str, flags)))
    return json.loads(capsys.readouterr().out)


def test_every_camera_and_the_state_are_used_unless_told_and_the_rest_is_listed(
    data, tmp_path, caplog
):
    found = source(data, instruction_key="none").interface
    assert list(found.camera_keys().values()) == [TOP, STILL, WRIST]
    steps = np.array([[e, t, 1] for e, n in enumerate((5, 9, 3, 6)) for t in range(n)])
    np.testing.assert_allclose(found.observation["state"].mean, steps.mean(axis=0), 1e-6)
    assert found.observation["state"].deviation == pytest.approx([*steps.std(axis=0)[:2], 0.01])

    caplog.set_level("INFO")
    one = source(data, instruction_key="none", image_keys="['wrist']", state_keys="none")
    one.open(tmp_path)
    assert list(one.interface.observation) == ["image"]
    left = caplog.text.split("Left out: ")[1].splitlines()[0]
    assert [key in left for key in (TOP, "observation.state", "task", WRIST)] == [1, 1, 1, 0]
    # The one action of 0.8 is clipped to 0.7.
    assert "Bins in use, of 256: 4, 8" in caplog.text


def test_a_run_stopped_within_an_episode_ends_like_one_left_alone(data, run, tmp_path):
    for steps in (84, 240):
        flags = [f"--data={data}", f"--workdir={tmp_path}", f"--total_steps={steps}"]
        sequence_policy.main([*FLAGS, *flags])
    assert outcome(tmp_path)[0] == outcome(run)[0]


def test_a_run_does_not_go_on_with_other_episodes(run, tmp_path):
    other = recorded.write_lerobot(tmp_path / "toy", "v3.0", (5, 9, 3, 6, 2))
    with pytest.raises(InputError, match="began with another origin"):
        source(other, instruction_key="none").interface.check_same(run)


def test_evaluation_gives_the_errors_of_the_policy_as_a_robot_would_run_it(run, tmp_path, capsys):
    found = score(capsys, f"--run={run}", f"--plot={tmp_path}/actions.png")
    assert [found[key] for key in ("split", "episodes", "steps")] == ["train[3:]", 1, 6]
    controller, wanted = load_policy(run).controller(), recorded.actions(3, 6)
    played = [
        controller({TOP: image, WRIST: image, "observation.state": [3, time, 1]})[0]
        for time, image in enumerate(recorded.frames(3, 6))
    ]
    errors = np.abs(played - wanted).mean(axis=0)
    assert [list(each.values()) for each in found["dimensions"]] == [
        ["lift", pytest.approx(errors[0]), 0],
        ["turn", pytest.approx(errors[1]), pytest.approx(0.15)],
    ]
    assert found["action_error"] == pytest.approx(summary(run)["results"]["held_out_action_error"])
    # The predictions are drawn in red.
    assert (imageio.imread(tmp_path / "actions.png")[..., :3] == [214, 39, 40]).all(axis=2).any()


def test_other_data_are_evaluated_if_they_have_the_policys_keys(run, tmp_path, capsys):
    other = recorded.write_lerobot(tmp_path / "other", "v2.1", (2, 4))
    assert score(capsys, f"--run={run}", f"--data={other}")["steps"] == 6
    with pytest.raises(InputError, match=rf"The policy's {TOP} (.|\n)* observation/image: image"):
        score(capsys, f"--run={run}", f"--data={write_npz(tmp_path / 'x.npz')}")
    for flag, message in (("--video=a.mp4", "give --plot"), ("--plot=a.txt", "must end in .png")):
        with pytest.raises(InputError, match=message):
            score(capsys, f"--run={run}", flag)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"state_keys": "qpos"}, r"--state_keys=qpos names no(.|\n)* observation.state: float32"),
        ({"state_keys": "action"}, "both in --state_keys and in the action"),
        ({"image_keys": "state"}, "--image_keys=state names no single key that fits"),
        ({"episode_filter": "length"}, "takes key=pattern"),
        ({"episode_filter": "robot=x"}, r"names robot.*\(episode \d\). That has episode_index="),
        ({"episode_filter": "length=99"}, "keeps none of the 4 episodes"),
        ({"task": "rlds"}, "give --task=dataset"),
    ],
)
def test_a_mistake_is_told_with_what_there_is(data, values, message):
    with pytest.raises(InputError, match=message):
        source(data, instruction_key="none", **values)


def test_the_folder_above_a_data_set_is_told_from_it(data):
    with pytest.raises(InputError, match=f"holds no data set.*Did you mean {data}"):
        source(data.parent)


def test_a_filter_keeps_the_episodes_for_which_every_condition_holds(data, tmp_path):
    found = source(data, instruction_key="none", episode_filter="length=[3-6], episode_index!=2")
    assert [len(episode.mask) for episode in all_of(found.open(tmp_path)[0])] == [5, 6]


def test_a_black_camera_is_left_out(tmp_path, caplog):
    black = {"observation/image": np.zeros((23, 32, 48, 3), np.uint8)}
    file = write_npz(tmp_path / "x.npz", **black, **{"observation/wrist": recorded.frames(1, 23)})
    assert source(file).interface.camera_keys() == {"image": "observation/wrist"}
    assert "observation/image is all black" in caplog.text


@pytest.mark.parametrize("most_steps", [1000, 10_000])
def test_bounds_are_percentiles_but_keep_a_switchs_rare_value(tmp_path, monkeypatch, most_steps):
    monkeypatch.setattr(scan, "_MOST_STEPS", most_steps)
    ramp = np.random.default_rng(0).permutation(np.linspace(0, 100, 2001))
    action = np.float32([ramp, ramp == 100]).T
    np.savez(tmp_path / "x.npz", image=np.ones((2001, 3, 3, 3), np.uint8), action=action)
    bounds = source(tmp_path / "x.npz").interface.action["action"]
    near = 2e-3 if most_steps > 2001 else 0.9
    np.testing.assert_allclose([bounds.low, bounds.high], [[1, 0], [99, 1]], atol=near)


def round_trip(tmp_path, values, **settings):
    action = np.float32(values)[:, None]
    np.savez(tmp_path / "x.npz", state=action, action=action)
    tokenizer = Tokenizer(source(tmp_path / "x.npz", **settings).interface.action)
    return np.ravel(tokenizer.decode(tokenizer.encode({"action": action}))["action"])


@pytest.mark.parametrize(
    ("ordinary", "glitches"),
    [
        ([0, 0.3] * 200, [900]),
        ([0, 0.3] * 10, [-900, 900]),
        ([0, 0.3] * 199 + [1], [900]),
        ([0] * 397 + [0.3] * 2, [900]),
        ([0.3] * 399, [900]),
        ([0] * 398 + [-1, 1], []),
    ],
)
def test_ordinary_and_rare_actions_survive_a_glitch(tmp_path, ordinary, glitches):
    found = round_trip(tmp_path, ordinary + glitches)
    np.testing.assert_allclose(found[: len(ordinary)], ordinary, atol=0.005)


@pytest.mark.parametrize(
    ("glitches", "settings"),
    [(12, {}), (1, {"bound_percentile": 0}), (0, {"action_low": "5", "action_high": "6"})],
)
def test_bins_that_lose_the_ordinary_actions_are_refused(tmp_path, glitches, settings):
    with pytest.raises(InputError, match=r"usually from 0 to 0.3.* --action_low and --action_high"):
        round_trip(tmp_path, [0, 0.3] * 200 + [900] * glitches, **settings)


def test_bins_in_use_are_counted_for_each_real_number():
    spec = {"a": specs.Bounded((2,), 0, [4, 400]), "b": specs.Discrete(2)}
    values = {"a": np.array([[-1, 0], [0.5, 1], [2.5, 2], [9, 3]]), "b": np.zeros(4)}
    assert scan.bins_in_use(values, spec, 4) == [3, 1]


@pytest.mark.slow
def test_fine_tuning_keeps_what_fits_other_cameras_and_actions(data, run, tmp_path):
    flags = [f"--data={data}", f"--init_from={run}", "--learning_rate=1e-30", "--total_steps=12"]
    flags += "--image_keys=wrist,still,top --state_keys=none --action_chunk=3".split()
    flags += "--action_keys=action,timestamp --accuracy_steps=0".split()
    sequence_policy.main([*FLAGS, *flags, f"--workdir={tmp_path / 'tuned'}"])
    old, new = (load_policy(path).params["params"] for path in (run, tmp_path / "tuned"))
    assert "state_encoder" not in new
    np.testing.assert_equal(new["encoder"], old["encoder"])
    old, new = old["transformer"], new["transformer"]
    np.testing.assert_equal(new["layer0"], old["layer0"])
    np.testing.assert_array_equal(new["output"]["kernel"][:, :32], old["output"]["kernel"])
    # A step was top, top, wrist, wrist, the state, and two for the action.
    old, new = (
        old["position"]["kernel"].reshape(3, 7, 16),
        new["position"]["kernel"].reshape(3, 9, 16),
    )
    np.testing.assert_array_equal(new[:, [4, 5, 0, 1, 6, 7]], old[:, [0, 1, 2, 3, 5, 6]])
    assert not np.isin(new[:, [2, 3, 8]], old).any()


@pytest.mark.slow
@recorded.needs_shared
def test_a_real_robots_episodes_are_learned_and_resume_exactly(tmp_path):
    flags = ["--task=dataset", f"--data={recorded.G1}", "--anneal_steps=60000"]
    sequence_policy.main([*flags, f"--workdir={tmp_path / 'resumed'}", "--total_steps=5000"])
    for name in ("resumed", "whole"):
        sequence_policy.main([*flags, f"--workdir={tmp_path / name}"])
    assert outcome(tmp_path / "resumed")[0] == outcome(tmp_path / "whole")[0]
    results = summary(tmp_path / "whole")["results"]
    assert results["train_action_error"] < results["train_baseline_error"] / 3
