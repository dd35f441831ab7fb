import json

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers

from agents.observations import Image, Integers, to_json
from agents.settings import InputError
from agents.specs import Array
from envs.evaluation import evaluate
from envs.gymnasium_config import GymnasiumConfig


class Cue(gymnasium.Env):
    """Shows 20 or 25 for four steps, each of which pays 3."""

    observation_space, action_space = spaces.Box(20, 25, (1,)), spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = self.np_random.choice(np.float32([20, 25]), 1), 0
        return self.cue, {}

    def step(self, action):
        self.time += 1
        return self.cue, 3, self.time == 4, False, {}


class Centred(gymnasium.ObservationWrapper):
    mean = 0

    def observation(self, observation):
        self.mean += (observation - self.mean) / 10
        return observation - self.mean


class Shared(gymnasium.ObservationWrapper):
    """All its copies have one mean."""

    mean = 0

    def observation(self, observation):
        Shared.mean += (observation - Shared.mean) / 100
        return observation - Shared.mean


class Bonus(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward + 7, *rest


def noisy(seed):
    def wrap(env):
        rng = np.random.default_rng(seed)
        return wrappers.TransformObservation(env, lambda x: x + rng.normal(), None)

    return wrap


def frozen(env):
    env = wrappers.NormalizeObservation(env)
    env.update_running_mean = False
    return env


def scores(config):
    return evaluate(config, lambda seen: np.zeros(len(seen), int), games=1)


@pytest.mark.parametrize(
    "wrap", [wrappers.NormalizeObservation, wrappers.NormalizeReward, Centred, Shared]
)
def test_a_wrapper_with_running_statistics_is_refused(registered, wrap):
    with pytest.raises(InputError, match=f"{wrap.__name__} .* statistics.* add --normalize_"):
        registered(lambda: wrap(Cue())).spec()


def test_running_statistics_inside_an_adapter_are_refused(registered):
    class Adapter(Cue):
        def __init__(self):
            self.inner = wrappers.NormalizeObservation(Cue())

    with pytest.raises(InputError, match="NormalizeObservation keeps running statistics"):
        registered(Adapter).spec()


@pytest.mark.parametrize("wrap", [frozen, noisy(0), noisy(None)])
def test_fixed_statistics_and_noise_are_taken(registered, wrap):
    assert scores(registered(lambda: wrap(Cue()))).returns == [12]


@pytest.mark.parametrize(
    ("wrap", "learned"),
    [
        (lambda env: wrappers.ClipReward(env, -1, 1), 1),
        (Bonus, 10),
        (lambda env: Bonus(wrappers.MaxAndSkipObservation(env, 2)), 13),
    ],
)
def test_the_agent_learns_from_a_wrappers_reward_and_the_score_is_raw(registered, wrap, learned):
    config = registered(lambda: wrap(Cue()))
    pool = config.make([0])
    pool.reset()
    assert pool.step(np.array([0])).reward.tolist() == [learned]
    assert scores(config).returns == [12]


def test_a_stored_run_with_normalised_rewards_is_scored_raw(registered):
    stored = json.dumps(to_json(Array((1,))))
    config = registered(lambda: wrappers.NormalizeReward(Cue()), observation_spec=stored)
    assert scores(config).returns == [12]


@pytest.mark.parametrize(("flag", "frames"), [(0, 200), (40, 40)])
def test_a_time_limit_counts_the_frames_under_a_frame_skip(monkeypatch, flag, frames):
    record = wrappers.MaxAndSkipObservation(gymnasium.make("MountainCar-v0"), skip=4).spec
    monkeypatch.setitem(gymnasium.registry, "MountainCar-v0", record)
    played = scores(GymnasiumConfig(env="MountainCar-v0", max_episode_steps=flag))
    assert played == ([-frames], [frames // 4], [True])


def test_a_limit_within_the_entry_point_replaces_the_default(registered):
    assert registered(lambda: wrappers.TimeLimit(Cue(), 20_000)).time_limit() == 20_000


CODES = Integers(11, (7, 7, 3), dtype="uint8")


@pytest.mark.parametrize(
    ("wrapper", "options", "image"),
    [
        ("ActionBonus", {}, CODES),
        ("DictObservationSpaceWrapper", {}, CODES),
        ("ImgObsWrapper", {}, CODES),
        ("FullyObsWrapper", {}, Integers(11, (5, 5, 3), dtype="uint8")),
        ("SymbolicObsWrapper", {}, Integers(12, (5, 5, 3), start=-1)),
        ("RGBImgPartialObsWrapper", {"tile_size": 4}, Image((28, 28, 3))),
    ],
)
def test_minigrids_wrappers_give_what_they_give_alone(registered, wrapper, options, image):
    wrap = getattr(pytest.importorskip("minigrid.wrappers"), wrapper)

    def make():
        return wrap(gymnasium.make("MiniGrid-Empty-5x5-v0"), **options)

    config = registered(make)
    spec, ours = config.spec().observation, config.make([0]).reset().observation
    theirs = make().reset(seed=0)[0]
    if isinstance(theirs, dict):
        assert ("mission" in spec) != isinstance(theirs["mission"], str)
        spec, ours, theirs = spec["image"], ours["image"], theirs["image"]
    assert spec == image
    np.testing.assert_array_equal(ours[0], theirs)
