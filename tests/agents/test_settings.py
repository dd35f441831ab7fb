import dataclasses
import re

import numpy as np
import pytest

from agents.dqn import DQNConfig
from agents.settings import Config, InputError, matrix, setting
from experiments.settings.entry import naming_flags
from tests.programs import ROOT, python


@pytest.mark.parametrize(
    ("name", "typed", "meant"),
    [
        ("replay_capacity", "1e6", 1_000_000),
        ("replay_capacity", "1_000", 1000),
        ("replay_capacity", 2.5e5, 250_000),
        ("learning_rate", " 1E-4 ", 0.0001),
        ("double", "Yes", True),
        ("double", "0", False),
        ("c51", True, 51),
        ("prioritized", "off", 0),
        ("network", "Data-Efficient", "data_efficient"),
    ],
)
def test_values_are_read_as_people_type_them(name, typed, meant):
    assert getattr(DQNConfig(**{name: typed}), name) == meant


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"learning_rate": "nan"}, "--learning_rate must be a finite"),
        ({"learning_rate": "inf"}, "--learning_rate must be a finite"),
        ({"learning_rate": 0}, "--learning_rate must be above 0"),
        ({"batch_size": 1.5}, "--batch_size must be a whole"),
        ({"batch_size": True}, "--batch_size must be a whole"),
        ({"epsilon_steps": 1e12}, "--epsilon_steps must be at most"),
        ({"discount": 1.01}, "--discount must be at most 1"),
        ({"double": "maybe"}, "--double must be true or false"),
        ({"network": "natrue"}, "Did you mean nature"),
        ({"c51": True, "quantile": True}, "--c51 and --quantile"),
        ({"replay_capacity": 8}, "--replay_capacity must hold a batch"),
    ],
)
def test_a_bad_value_is_refused_by_the_name_of_its_flag(values, message):
    with pytest.raises(InputError, match=message), naming_flags():
        DQNConfig(**values)


def test_importing_agents_starts_nothing():
    code = """
import sys, agents.dqn, agents.replay
from absl import flags
from jax._src import xla_bridge
print(xla_bridge.backends_are_initialized(), "learning_rate" in flags.FLAGS)
print({"envpool", "tensorflow", "orbax"} & set(sys.modules))
"""
    assert python(code).split() == ["False", "False", "set()"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Numbers(Config):
    row: str = setting("1", "", numbers="row")
    rows: str = setting("", "", numbers="rows")
    sizes: str = setting("1", "", numbers="counts", at_least=1)


@pytest.mark.parametrize(
    "typed",
    [
        "1,0;0.5,-1",
        " 1 0 ; .5 −1; ",
        "[[1, -0.0], [5e-1, -1]]",
        "(1,0),(+0.5,-1)",
        [[1, 0], [0.5, -1]],
        [[np.float32(1), np.int64(0)], np.array([0.5, -1])],
    ],
)
def test_rows_of_numbers_have_one_spelling(typed):
    assert Numbers(rows=typed).rows == "1,0;0.5,-1"
    assert matrix(Numbers(rows=typed).rows).tolist() == [[1, 0], [0.5, -1]]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"rows": "1,0;1"}, "rows of equal length"),
        ({"row": "1;2"}, "one row"),
        ({"row": ""}, "one row"),
        ({"row": "1,nan"}, "finite"),
        ({"sizes": "64,1.5"}, "whole"),
        ({"sizes": "64,0"}, "at least 1"),
    ],
)
def test_numbers_that_do_not_fit_are_refused(values, message):
    with pytest.raises(InputError, match=message):
        Numbers(**values)


def test_agents_name_no_flag():
    sources = (path.read_text() for path in (ROOT / "agents").rglob("*.py"))
    assert not [found for text in sources for found in re.findall(r"--[a-z{].*", text)]
