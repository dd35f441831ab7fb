import json
import random

import numpy as np
import pytest

from agents.settings import InputError
from envs.arguments import canonical, parse

VALUES = {"size": 5, "slippery": False, "rows": ["SF", "F G"], "p": 0.001, "goal": None}


@pytest.mark.parametrize(
    "text",
    [
        "size=5,slippery=false,rows=[SF,F G],p=1e-3,goal=null",
        " p = .001 , goal=None, rows=['SF', \"F G\",], slippery=no, size=+5, ",
        "{size: 5, slippery: false, rows: [SF, F G], p: 0.001, goal: ~}",
        json.dumps(VALUES, indent=2),
        str(VALUES),
        str(VALUES | {"size": np.int64(5), "slippery": np.False_, "p": np.float64(0.001)}),
    ],
)
def test_every_spelling_gives_the_same_arguments(text):
    assert parse(text) == VALUES
    assert canonical(text) == 'goal=null,p=0.001,rows=[SF,"F G"],size=5,slippery=false'


def test_no_arguments_are_empty_text():
    assert canonical("") == canonical(" {} ") == ""


def test_words_that_only_look_like_numbers_stay_text():
    assert parse("a=4x4,b=0101,c='7',d=none,e=maps/a:1.txt") == {
        "a": "4x4",
        "b": "0101",
        "c": "7",
        "d": "none",
        "e": "maps/a:1.txt",
    }


def random_value(rng, depth=0):
    words = ["true", "off", "1e3", "null", "np.True_", "nan", "", " ", "é😀", "\\", "\n", "a"]
    kinds = [
        lambda: rng.choice([None, True, False, rng.randint(-99, 99)]),
        lambda: rng.uniform(-1, 1) * 10 ** rng.randint(-20, 20),
        lambda: "".join(rng.choices([*words, *"'\",=:[]{}()#-."], k=rng.randint(1, 3))),
        lambda: [random_value(rng, depth + 1) for _ in range(rng.randint(0, 3))],
        lambda: tuple(random_value(rng, depth + 1) for _ in range(rng.randint(0, 3))),
        lambda: {key: random_value(rng, depth + 1) for key in rng.sample([*words, 1, 2], 2)},
    ]
    return rng.choice(kinds[: 3 if depth > 2 else None])()


def test_printed_dictionaries_and_canonical_text_read_back():
    rng = random.Random(0)
    for _ in range(300):
        values = {name: random_value(rng) for name in rng.sample(["a", "b", "size"], 2)}
        text = canonical(str(values))
        assert parse(str(values)) == parse(text) == values
        assert canonical(text) == text == canonical(str(dict(reversed(values.items()))))


def test_any_text_is_read_or_refused():
    rng = random.Random(0)
    for _ in range(2000):
        text = "a=" + "".join(rng.choices("ab1=,:[](){}'\" .-", k=rng.randint(0, 8)))
        try:
            spelled = canonical(text)
        except InputError:
            continue
        assert parse(spelled) == parse(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("size", "name=value"),
        ("size=", "to its end"),
        ("size=5 slippery=false", "at '=false'"),
        ("goals=1,2", "name=value"),
        ("goals=[1,2", "to its end"),
        ("size=1,size=2", "size twice"),
        ("map-name=a", "cannot be the name"),
        (str({"f": len}), "Values are numbers"),
        (str({"a": np.zeros(2)}), "Values are numbers"),
        ("a=" + "[" * 5000, "nested"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(InputError, match=message):
        parse(text)
