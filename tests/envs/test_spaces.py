import json

import numpy as np
import pytest
from gymnasium import spaces

from agents.observations import Grid, Image, Integers, to_json
from agents.settings import InputError
from agents.specs import Array, Bounded, Discrete, MultiDiscrete
from envs import action_spaces
from envs.spaces import layout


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
    assert layout(space, Discrete(2), "Example").spec == spec


@pytest.mark.parametrize(
    ("space", "image_layout", "spec"),
    [
        (spaces.Box(0, 1, (4, 84, 84)), "auto", Grid((4, 84, 84), channels_first=True)),
        (spaces.MultiBinary((12, 8, 8)), "auto", Grid((12, 8, 8), "int8", channels_first=True)),
        (spaces.Box(0, 1, (6, 7, 2)), "auto", Array((6, 7, 2))),
        (spaces.Box(0, 1, (3, 3, 5)), "auto", Grid((3, 3, 5), channels_first=None)),
        (spaces.Box(0, 1, (3, 3, 5)), "channels_last", Array((3, 3, 5))),
        (pixels(12, 8, 8), "auto", Image((12, 8, 8), channels_first=True)),
        (pixels(4, 9, 3), "channels_first", Image((4, 9, 3), channels_first=True)),
    ],
)
def test_the_channels_are_where_the_shape_or_the_user_says(space, image_layout, spec):
    assert layout(space, Discrete(2), "Example").read(image_layout, "", "Example").spec == spec


@pytest.mark.parametrize("shape", [(4, 9, 3), (8, 8, 8), (6, 12, 9)])
def test_the_layout_of_pixels_is_asked_for_if_the_shape_fits_both(shape):
    with pytest.raises(InputError, match="Add `image_layout=channels_first` or"):
        layout(pixels(*shape), Discrete(2), "Example").read("auto", "", "Example")


def test_the_keys_of_minigrid_do_not_change_how_a_space_is_read():
    space = spaces.Dict(
        image=pixels(7, 7, 3), direction=spaces.Discrete(4), mission=spaces.MultiDiscrete([4])
    )
    spec = {"image": Image((7, 7, 3)), "direction": Integers(4), "mission": Integers(4, (1,))}
    assert layout(space, Discrete(2), "Example").spec == spec


def test_a_stored_spec_is_kept_while_the_space_still_fits_it():
    stored = json.dumps(to_json(Image((4, 9, 3))))
    masked = layout(pixels(4, 9, 3), Discrete(2), "Example", "action_mask")
    assert masked.read("auto", stored, "Example").spec == Image((4, 9, 3))
    with pytest.raises(InputError, match="Example now has"):
        layout(pixels(5, 9, 3), Discrete(2), "Example").read("auto", stored, "Example")


def test_nested_spaces_become_one_dictionary_with_safe_keys():
    one = spaces.Discrete(2)
    inner = spaces.Dict({"x/y": one, "x y": one, "action_mask": spaces.Box(0, 1, (2,), np.int8)})
    space = spaces.Dict({"arm": inner, "pair": spaces.Tuple([one, spaces.Text(5)]), "3d": one})
    found = layout(space, Discrete(2), "Example")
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
        layout(space, Discrete(2), "Example")


@pytest.mark.parametrize(
    ("space", "spec", "chosen", "played"),
    [
        (spaces.Discrete(3, start=-1), Discrete(3), 0, -1),
        (spaces.MultiBinary([2, 1]), MultiDiscrete((2, 2)), [1, 0], [[1], [0]]),
        (spaces.Box(-1, 2, (2,), int), MultiDiscrete((4, 4)), [0, 3], [-1, 2]),
        (spaces.Box(-1, 0.4, (), float), Bounded((), -1, 0.4), np.float32(0.4), 0.4),
        (spaces.Box(0, np.inf, (1,)), Bounded((1,), 0, np.finfo("f4").max), [9.0], [9]),
    ],
)
def test_an_agents_action_becomes_one_of_the_space(space, spec, chosen, played):
    actions = action_spaces.read(space, "Example")
    assert (actions.spec, actions.as_played(np.array([chosen])).tolist()) == (spec, [played])


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Dict(move=spaces.Discrete(2)), "structured actions"),
        (spaces.Box(0, 2**40, (2,), int), "a policy can have 65,536"),
    ],
)
def test_actions_that_no_policy_gives_are_refused(space, message):
    with pytest.raises(InputError, match=message):
        action_spaces.read(space, "Example")
