import numpy as np
import pytest

from agents.sequence import RT1_ACTION, Tokenizer
from agents.settings import InputError
from agents.specs import Bounded, Discrete, OneHot

UNIT = {"x": Bounded((), 0, 1)}


def every_token(tokenizer):
    return np.minimum(np.arange(tokenizer.sizes.max())[:, None], tokenizer.sizes[None] - 1)


def test_rt1s_action_is_eight_tokens():
    assert Tokenizer(RT1_ACTION).sizes.tolist() == [2, *[256] * 7]


@pytest.mark.parametrize("seed", range(4))
def test_every_token_survives_decoding_and_encoding(seed):
    rng = np.random.default_rng(seed)
    low = rng.normal(size=(2, 3))
    spec = {
        "real": Bounded((2, 3), low, low + 10 ** rng.uniform(-2, 2, (2, 3))),
        "whole": Discrete(int(rng.integers(1, 9)), (2,), start=-3),
        "choice": OneHot(3),
    }
    for tokenizer in (Tokenizer(spec, int(rng.integers(9, 300))), Tokenizer(RT1_ACTION)):
        tokens = every_token(tokenizer)
        np.testing.assert_array_equal(tokenizer.encode(tokenizer.decode(tokens)), tokens)


@pytest.mark.parametrize(
    ("rounding", "tokens", "decoded"),
    [("centre", [0, 1, 3], [0.125, 0.375, 0.875]), ("original", [0, 0, 3], [0, 0, 1])],
)
def test_rounding(rounding, tokens, decoded):
    tokenizer = Tokenizer(UNIT, 4, rounding)
    encoded = tokenizer.encode({"x": np.array([0, 0.3, 1])})
    assert encoded[:, 0].tolist() == tokens
    assert tokenizer.decode(encoded)["x"].tolist() == decoded


def test_values_beyond_their_bounds_are_clipped_and_reported():
    tokenizer, action = Tokenizer(UNIT, 4), {"x": np.array([-5, 1, 1e30])}
    assert tokenizer.encode(action)[:, 0].tolist() == [0, 3, 3]
    assert tokenizer.clipped(action).tolist() == [True, False, True]


def test_a_constant_dimension_decodes_to_its_value():
    tokenizer = Tokenizer({"x": Bounded((), 0.5, 0.5)})
    assert tokenizer.decode(tokenizer.encode({"x": np.array(0.5)}))["x"] == 0.5


def test_more_choices_than_bins_are_refused():
    with pytest.raises(InputError, match=r"18 values. Raise `bins`"):
        Tokenizer({"joystick": Discrete(18)}, bins=8)
