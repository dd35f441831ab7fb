import json
import sys
from typing import ClassVar

import chex
import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import FlattenObservation, TransformObservation

from agents.observations import Integers
from agents.settings import InputError
from agents.specs import Array
from envs.catalog import find
from envs.gymnasium_config import GymnasiumConfig

MODULE = """
import gymnasium

class Still(gymnasium.Env):
    action_space = observation_space = gymnasium.spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        return 2, {}

gymnasium.register("Still-v0", entry_point="still_world:Still")
"""


class Corridor(gymnasium.Env):
    """An action is a move of -1, 0 or 1. The game ends at `length`. It reuses its array."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 4}
    action_space = spaces.Discrete(3, start=-1)
    observation_space = spaces.Box(-9, 9, (1,), np.float64)

    def __init__(self, length=2, render_mode=None):
        self.length, self.place = length, np.zeros(1)

    def reset(self, seed=None, options=None):
        self.place[:] = 0
        return self.place, {}

    def step(self, action):
        self.place += action
        return self.place, 0.5, self.place[0] == self.length, False, {}

    def render(self):
        return np.full((4, 6, 3), self.place[0], np.uint8)


def play(config, actions):
    pool = config.make([0])
    steps = [pool.reset(), *(pool.step(np.array([action])) for action in actions)]
    chex.assert_trees_all_equal_shapes_and_dtypes(config.blank_step(1), *steps)
    return jax.tree.map(lambda *parts: np.concatenate(parts), *steps)


def test_an_end_a_time_limit_and_a_reset_step_are_told_apart(registered):
    # The third game ends on the step of the time limit.
    steps = play(registered(Corridor, max_episode_steps=3), [2, 2, 2, 0, 0, 1, 2, 1, 2, 2])
    assert steps.observation[:, 0].tolist() == [0, 1, 2, 0, -1, -2, -2, 0, 0, 1, 2]
    assert np.flatnonzero(steps.game_over).tolist() == [2, 10]
    assert np.flatnonzero(steps.discount == 0).tolist() == [2, 10]
    assert np.flatnonzero(steps.time_limit).tolist() == [6]
    assert np.flatnonzero(steps.first).tolist() == [0, 3, 7]
    assert steps.score.tolist() == [0, 0.5, 1, 0, 0.5, 1, 1.5, 0, 0.5, 1, 1.5]


def test_each_game_is_gymnasiums_own_with_its_seed():
    config = GymnasiumConfig(env="Taxi", max_episode_steps=5)
    assert config.spec().observation == {
        "action_mask": Array((6,), "bool"),
        "observation": Integers(500),
    }
    pool, actions = config.make([7, 8]), np.random.default_rng(0).integers(6, size=(14, 2))
    steps = [pool.reset(), *map(pool.step, actions)]
    for row, seed in enumerate([7, 8]):
        env = gymnasium.make(**config.metadata()["gymnasium_arguments"])
        for time, step in enumerate(steps):
            if time % 6:
                state, reward, _, _, info = env.step(actions[time - 1, row])
            else:
                (state, info), reward = env.reset(seed=None if time else seed), 0
            assert (step.observation["observation"][row], step.reward[row]) == (state, reward)
            assert step.observation["action_mask"][row].tolist() == info["action_mask"].tolist()


def test_a_tuple_is_a_dictionary():
    cards = gymnasium.make("Blackjack-v1").reset(seed=0)[0]
    seen = play(find("gymnasium:Blackjack-v1"), [1, 0]).observation
    assert tuple(seen[f"item{index}"][0] for index in range(3)) == cards


def test_a_mask_may_be_missing_from_the_info_of_a_last_step(registered):
    class Masked(Corridor):
        def reset(self, seed=None, options=None):
            return super().reset()[0], {"action_mask": [0, 1, 1]}

    mask = play(registered(Masked, env_args="length=1"), [2]).observation["action_mask"]
    assert mask.tolist() == [[0, 1, 1], [1, 1, 1]]
    with pytest.raises(InputError, match=r"info\['action_mask'\] must be there at every step"):
        play(registered(Masked), [2])


def test_a_mask_is_taken_from_the_outermost_action_masks(registered):
    class Masked(Corridor):
        def action_masks(self):
            return [self.place[0] > 0, True, True]

    class Masker(gymnasium.Wrapper):
        def action_masks(self):
            return np.array([0, 0, 1])

    mask = play(registered(Masked), [2, 2]).observation["action_mask"]
    assert mask.tolist() == [[0, 1, 1], [1, 1, 1], [1, 1, 1]]
    mask = play(registered(lambda: Masker(Masked())), [2]).observation["action_mask"]
    assert mask.tolist() == [[0, 0, 1], [0, 0, 1]]


def test_a_mask_that_reset_lacks_or_text_that_changes_is_not_ignored(registered):
    class Late(Corridor):
        def step(self, action):
            return *super().step(action)[:4], {"action_mask": [1, 1, 0]}

    def told(words):
        space = spaces.Dict(x=Corridor.observation_space, goal=spaces.Text(9))
        return lambda: TransformObservation(Corridor(), lambda x: {"x": x, "goal": words(x)}, space)

    with pytest.raises(InputError, match="Give it in every reset too"):
        play(registered(Late), [2])
    assert list(play(registered(told(lambda _: "go")), [2]).observation) == ["x"]
    with pytest.raises(InputError, match=r"\['goal'\] is text that changes"):
        play(registered(told(str)), [2])


@pytest.mark.parametrize("wrap", [lambda env: env, FlattenObservation])
@pytest.mark.parametrize(
    "methods",
    [
        {"reset": lambda self: np.zeros(1)},
        {"reset": lambda self, seed=None: (np.zeros(1), {})},
        {"reset": lambda self, **_: np.zeros(1)},
        {"step": lambda self, action: (np.zeros(1), 0, False, {})},
    ],
)
def test_the_signatures_of_old_gym_are_named(registered, methods, wrap):
    with pytest.raises(InputError, match=f"{next(iter(methods))} must .* since Gym 0.26"):
        play(registered(lambda: wrap(type("Old", (Corridor,), methods)())), [0])


def test_an_error_in_the_users_step_is_left_as_it_is(registered):
    class Broken(Corridor):
        def step(self, action):
            _, _ = self.place

    with pytest.raises(ValueError, match="values to unpack"):
        play(registered(Broken), [0])


def test_a_second_reset_begins_new_games_for_every_seed():
    pool = find("gymnasium:CartPole-v1").make([0, 1])
    start = pool.reset()
    pool.step(np.array([0, 1]))
    pool.keep(np.array([False, True]))
    assert pool.step(np.array([1])).score.tolist() == [2]
    again = pool.reset()
    assert (again.first.tolist(), again.score.tolist()) == ([True, True], [0, 0])
    assert (again.observation != start.observation).all()


def test_limits_frames_and_metadata_come_from_the_environment(registered):
    config = registered(Corridor, env_args={"length": 5})
    assert (config.time_limit(), find("gymnasium:Acrobot-v1").time_limit()) == (10_000, 500)
    assert (config.fps, config.action_meanings()) == (4, ["-1", "0", "1"])
    made_with = json.loads(json.dumps(config.metadata()))["gymnasium_arguments"]
    assert made_with == {"id": "Own-v0", "max_episode_steps": 10_000, "length": 5}
    pool = config.make([0], render=True)
    pool.reset(), pool.step(np.array([2]))
    np.testing.assert_array_equal(pool.render(), np.ones((4, 6, 3)))
    with pytest.raises(InputError, match="cannot be filmed"):
        registered(type("Blind", (Corridor,), {"metadata": {"render_modes": []}})).check_render()


@pytest.mark.parametrize(
    ("space", "outcome", "message"),
    [
        (spaces.Box(0, 1, (2,)), (np.zeros(1), 0), r"of shape \[2\], and it has shape \[1\]"),
        (spaces.Box(0, 1, (2,)), ([0, np.nan], 0), "has NaN"),
        (spaces.Box(0, 1, (2,)), (None, 0), "it is: None"),
        (spaces.Discrete(3), (3, 0), "integers from 0 to 2"),
        (spaces.Discrete(3), (0.5, 0), "integers from 0 to 2"),
        (spaces.Box(0, 255, (2, 2), np.uint8), (np.full((2, 2), 0.5), 0), "from 0 to 255"),
        (spaces.Box(0, 255, (2,), np.uint8), ([0, 300], 0), "must be uint8, and it has 300"),
        (spaces.Dict(x=spaces.Discrete(2)), ({"y": 0}, 0), r"\['x'\] must be there"),
        (spaces.Discrete(3), (0, np.nan), "reward must be one finite number"),
        (spaces.Discrete(3), (0, 1e39), "fits float32"),
        (spaces.Discrete(3), (0, [1, 2]), "reward must be one finite number"),
        (spaces.Discrete(3), (0,), "five values"),
    ],
)
def test_a_step_that_does_not_fit_its_space_is_named(registered, space, outcome, message):
    class Wrong(Corridor):
        observation_space = space

        def reset(self, seed=None, options=None):
            return space.sample(), {}

        def step(self, action):
            return *outcome, False, False, {}

    with pytest.raises(InputError, match=message):
        play(registered(Wrong), [0])


def test_arguments_are_checked_against_the_constructor(registered):
    class Passing(Corridor):
        def __init__(self, width, **others):
            super().__init__(**others)

    for kind, text, message in [
        (Corridor, "lenght=3", "Did you mean length"),
        (Corridor, "render_mode=human", "Use --video"),
        (Passing, "", "Add --env_args=width=VALUE"),
        (Passing, "width=1,size=3", "size, which is no argument"),
    ]:
        with pytest.raises(InputError, match=message):
            registered(kind, env_args=text).spec()


def test_an_error_in_the_users_constructor_is_left_as_it_is(registered):
    class Broken(Corridor):
        def __init__(self):
            len(3)

    with pytest.raises(TypeError, match="has no len"):
        registered(Broken).spec()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("module", ["still_world", "still_world.py", "a b/still_world.py"])
def test_a_module_is_imported_only_when_the_environment_is_needed(folder, module):
    path = (folder / module).with_suffix(".py")
    path.parent.mkdir(exist_ok=True)
    path.write_text(MODULE)
    config = find(f"gymnasium:{module}:Still-v0")
    assert (config.name, config.module) == ("Still-v0", module)
    assert config.protocol() == {"env": f"gymnasium:{module}:Still-v0", "max_episode_steps": 0}
    assert "still_world" not in sys.modules
    assert config.make([0]).reset().observation.tolist() == [2]


@pytest.mark.parametrize(
    ("env", "code", "error", "message"),
    [
        ("absent:Still-v0", "", InputError, "neither installed nor in"),
        ("absent.py:Still-v0", "", InputError, "there is no .*absent.py"),
        ("json.py:Still-v0", "", InputError, "Rename the file"),
        ("still_world:Still-v0", "", InputError, "does not register Still-v0"),
        ("still_world:Stil-v0", MODULE, InputError, "Did you mean Still-v0"),
        ("still_world:Still-v0", "import absent", InputError, "No module named 'absent'"),
        ("still_world:Still-v0", "1 / 0", ZeroDivisionError, "division"),
    ],
)
def test_a_module_that_fails_names_the_cause(folder, env, code, error, message):
    (folder / "still_world.py").write_text(code)
    (folder / "json.py").touch()
    with pytest.raises(error, match=message):
        find(f"gymnasium:{env}").spec()
