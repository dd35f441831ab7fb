import dataclasses

import jax.numpy as jnp
import numpy as np
import optax
import pytest

from agents import specs
from agents.sequence import SMALL, SequenceNetwork, SequencePolicy
from agents.settings import InputError
from experiments.recipes.sequence.interface import Interface
from experiments.recipes.sequence.policy import Policy

INTERFACE = Interface(
    {
        "image": specs.Array((2, 4, 3), "uint8"),
        "image2": specs.Array((2, 2, 3), "uint8"),
        "state": specs.Standardized((3,), mean=[0, 0, 10], deviation=[1, 1, 2]),
    },
    {"move": specs.Bounded((1,), 0, 16), "grip": specs.Discrete(16)},
    {"keys": {"image": "top", "other_images": ["wrist"], "state": [["arm", 2], ["hand", 1]]}},
)
SEEN = {
    "top": np.full((2, 4, 3), 1, np.uint8),
    "wrist": np.full((2, 2, 3), 2, np.uint8),
    "arm": [3, 0],
    "hand": 18.0,
    "unused": None,
}


def encode(params, seen, key):
    pixels = [255 * seen[name][:, 0, 0, 0] for name in ("image", "image2")]
    return jnp.stack([*pixels, seen["state"][:, 0], seen["state"][:, 2]], axis=1).round(), {}


# Its four tokens are the sums over its window of two pixels and two numbers of the state.
NETWORK = SequenceNetwork(
    lambda *_: {}, encode, lambda params, x, key: jnp.eye(16)[x.cumsum(axis=1).astype(int)]
)
CONFIG = dataclasses.replace(SMALL, window=2, bins=16, action_chunk=2)
AGENT = SequencePolicy(CONFIG, NETWORK, optax.identity(), INTERFACE.observation, INTERFACE.action)
POLICY = Policy({}, 0, AGENT, {}, INTERFACE)


def test_it_takes_the_datas_own_keys_and_keeps_a_history_until_it_is_reset():
    controller = POLICY.controller()
    assert controller(SEEN).tolist() == [[1.5, 2], [3.5, 4]]
    assert controller(SEEN).tolist() == [[2.5, 4], [6.5, 8]]
    controller.reset()
    as_lerobot_gives_it = SEEN | {"top": SEEN["top"].transpose(2, 0, 1) / 255}
    assert controller(as_lerobot_gives_it).tolist() == [[1.5, 2], [3.5, 4]]


@pytest.mark.parametrize(
    ("seen", "message"),
    [
        ({"top": SEEN["top"]}, "has no wrist, arm, hand. It has top"),
        (SEEN | {"wrist": SEEN["top"]}, r"wrist must be \[2, 2, 3\]"),
        (SEEN | {"wrist": SEEN["wrist"] * 1.0}, "wrist must be uint8, or floats in"),
        (SEEN | {"arm": [1, 2, 3]}, "arm must have 2 numbers"),
        (SEEN | {"arm": [1, np.nan]}, "arm has a value that is not finite"),
        (SEEN | {"arm": [1, [2]]}, "arm must be an array"),
        (SEEN | {"hand": "open"}, "hand must be an array of numbers"),
        ([], "An observation is a dictionary"),
    ],
)
def test_a_bad_observation_is_named_and_leaves_no_trace(seen, message):
    controller = POLICY.controller()
    with pytest.raises(InputError, match=message):
        controller(seen)
    assert controller(SEEN).tolist() == [[1.5, 2], [3.5, 4]]
