import dataclasses

import pytest

from agents.settings import Config, InputError, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class Kinds(Config):
    count: int = setting(0, "")
    rate: float = setting(0.0, "")
    name: str = setting("", "")
    switch: bool = setting(False, "")
    sizes: str = setting("1", "", numbers="counts")
    rows: str = setting("", "", numbers="rows")


@pytest.mark.parametrize(
    ("name", "typed", "meant"),
    [
        *[("count", text, 1000) for text in "1e3 1000.0 1000.000 1_000 1__000_ 01000".split()],
        *[("count", text, 255) for text in "0xff 0xF_F +0o377 0b1111_1111".split()],
        ("count", "1.000e3", 1000),
        ("rate", "100.000", 100),
        ("sizes", "64,128,256", "64,128,256"),
        ("sizes", "1, 2,3,4", "1,2,3,4"),
        ("rows", "1,0", "1,0"),
        ("rows", "1,0.001,1e-05,0", "1,0.001,1e-05,0"),
        ("rows", "[[1,100], [2,200]]", "1,100;2,200"),
        ("rows", "1,0; 0,1", "1,0;0,1"),
    ],
)
def test_a_number_with_one_meaning_is_read(name, typed, meant):
    assert getattr(Kinds(**{name: typed}), name) == meant


@pytest.mark.parametrize(
    ("name", "typed"),
    [
        *[("count", text) for text in "100.000 1.500 1,000 1.000.000".split()],
        *[("sizes", text) for text in ("1,000", "[1,000, 2,000]", "500, 1,500", "64,1.000")],
        *[("rows", text) for text in ("0,01", "0,5 0,9", "1,2;1,000.5")],
    ],
)
def test_a_number_with_two_meanings_is_refused(name, typed):
    with pytest.raises(InputError, match=f"--{name}.* is ambiguous"):
        Kinds(**{name: typed})
