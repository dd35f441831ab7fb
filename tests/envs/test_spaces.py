import numpy as np
import pytest
from gymnasium import spaces

from agents.observations import Image, Integers
from agents.settings import InputError
from agents.specs import Array
from envs.spaces import count_actions, layout


def pixels(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


@pytest.mark.parametrize(
    ("space", "spec"),
    [
        (spaces.Box(-1, 1, (3,), np.float64), Array((3,))),
        (spaces.Box(-1, 1, ()), Array(())),
        (spaces.Discrete(5, start=-2), Integers(5, start=-2)),
        (spaces.Discrete(10**6), Array(())),
        (spaces.MultiDiscrete([2, 4], start=[1, 3]), Integers(6, (2,), start=1)),
        (spaces.Box(-1, 1, (3, 3), np.int64), Integers(3, (3, 3), start=-1)),
        (spaces.Box(0, 1000, (2,), np.int64), Array((2,))),
        (spaces.Box(0, 1, (84, 84), np.uint8), Array((84, 84), "uint8")),
        (spaces.MultiBinary(3), Array((3,), "int8")),
        (spaces.Box(0, 1, (3,), bool), Array((3,), "bool")),
        (pixels(128), Array((128,), "uint8")),
        (pixels(9, 12), Image((9, 12))),
        (pixels(9, 12, 3), Image((9, 12, 3))),
        (pixels(8, 8, 12), Image((8, 8, 12))),
        (pixels(3, 9, 12), Image((3, 9, 12), channels_first=True)),
    ],
)
def test_a_space_has_the_spec_that_a_network_needs(space, spec):
    assert layout(space, 2, "Example").spec == spec


def test_nested_spaces_become_one_dictionary_with_safe_keys():
    one = spaces.Discrete(2)
    inner = spaces.Dict({"x/y": one, "x y": one, "action_mask": spaces.Box(0, 1, (2,), np.int8)})
    space = spaces.Dict({"arm": inner, "pair": spaces.Tuple([one, spaces.Text(5)]), "3d": one})
    found = layout(space, 2, "Example")
    assert list(found.spec) == ["action_mask", "arm_x_y", "arm_x_y_", "item3d", "pair_0"]
    assert found.spec["action_mask"] == Array((2,), "int8")
    assert "observation['pair'][1] is left out" in found.describe()


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Sequence(spaces.Discrete(2)), "a Sequence space"),
        (spaces.Text(5), "no numbers"),
        (pixels(4, 9, 9, 3), "frames and channels"),
        (spaces.Dict({"action_mask": spaces.MultiBinary(3)}), r"must be \[2\].* is \[3\]"),
    ],
)
def test_an_observation_that_no_network_takes_is_refused(space, message):
    with pytest.raises(InputError, match=message):
        layout(space, 2, "Example")


def test_only_one_discrete_action_is_taken():
    with pytest.raises(InputError, match="multi-discrete"):
        count_actions(spaces.MultiDiscrete([2, 2]), "Example")
