import dataclasses
import os
import random
import time
from pathlib import Path

import pytest

from agents.settings import Config, InputError, setting
from experiments import dqn_cartpole
from experiments.settings import yaml_files
from experiments.settings.yaml_files import read_settings, read_yaml

CASES = Path(__file__).parents[4] / "shared/data/config_cases"
needs_cases = pytest.mark.skipif(not CASES.is_dir(), reason="../shared/data is absent")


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
    with pytest.raises(InputError, match=f"`{name}.* is ambiguous"):
        Kinds(**{name: typed})


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "a.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "a.yaml"

    return write


@pytest.mark.parametrize(
    "text", "1.10 2024_01_05 2024-13-45 007 0x1F 1e3 true no 12:30 .inf 1_ = << 0x_".split()
)
def test_a_setting_of_text_gets_what_was_typed(file, text):
    assert Kinds(**read_settings(file(f"name: {text}"))).name == text


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("count: 0x10\nrate: 1_0.5\nswitch: On", {"count": 16, "rate": 10.5, "switch": True}),
        ("count: !!int '3'\nname: !!str 1.10", {"count": 3, "name": "1.10"}),
        ("sizes: [64,128]\nrows:\n- [1, 0]\n- [0, 1]", {"sizes": "64,128", "rows": "1,0;0,1"}),
        ("count: &n 4\nrows: [&r [*n, 1], *r]", {"count": 4, "rows": "4,1;4,1"}),
        ("count: 1\n<<: [{count: 2, rate: 3}, {rate: 4}]", {"count": 1, "rate": 3}),
        ("\ufeff--count:\t3\t\r\n\t\r\n\t# c\r\nname: a\tb\t# c", {"count": 3, "name": "a\tb"}),
        ('{\n\t"count":\t3,\n\t"name": "a\tb"\n}', {"count": 3, "name": "a\tb"}),
        ("sizes:\n-\t1\n-\t2", {"sizes": "1,2"}),
        ("%YAML 1.1\n---\ncount: 010\nswitch: y\n...\n", {"count": 8, "switch": True}),
        ("---\n# Nothing.\n", {}),
        ("", {}),
    ],
)
def test_valid_yaml_keeps_its_meaning(file, text, meant):
    assert Kinds(**read_settings(file(text))) == Kinds(**meant)


def test_lists_are_text_and_only_env_args_has_types(file):
    path = file("a: [1.10, [no]]\nenv-args:\n  Max-X: 1.10\n  b: {1: [false, null, 'no', 2e3]}")
    arguments = {"Max-X": 1.1, "b": {1: [False, None, "no", 2000.0]}}
    assert read_settings(path) == {"a": ["1.10", ["no"]], "env_args": arguments}
    assert read_yaml(path) == {"a": [1.1, ["no"]], "env_args": arguments}
    assert read_settings(file("env_args: '{\"a\": 1}'")) == {"env_args": '{"a": 1}'}
    assert read_settings(file("env_args:\n  slippery: No")) == {"env_args": {"slippery": False}}


def test_a_tag_keeps_an_argument_as_text(file):
    path = file("env_args: {a: &a !!str no, b: *a, c: &a no, d: *a}")
    assert read_settings(path) == {"env_args": {"a": "no", "b": "no", "c": False, "d": False}}


def test_a_stored_value_may_span_lines_that_look_like_settings(file):
    assert read_yaml(file("a: 'x\nb: y'\n")) == {"a": "x b: y"}


def multiplied(first, times):
    lines = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * times)}]" for n in range(30)]
    return "\n".join([f"a0: &a0 {first}", *lines])


REFUSALS = [
    ("a: 1\nb: 2\na: 1", "line 3: a is a duplicate key: line 1 sets it too"),
    ("env_args: {a: 1, a: 2}", "a is a duplicate key"),
    ("a_b: 1\nA-b: 2", "A-b on line 2 is a duplicate key"),
    ("a:", "a has no value"),
    ("a: null", "a has no value"),
    ("a: [{b: 1}]", "not nested"),
    ("env_args: [{b: 1}]", "not nested"),
    ("a: [1,000, 2,000]", "line 1: 1,000 is ambiguous"),
    ("a: [[500, 1,500]]", "line 1: 1,500 is ambiguous"),
    ("a: 1\n\tb: 2", "line 2 is indented with a tab"),
    ("env_args:\n\tb: 2", "line 2 is indented with a tab"),
    ("a:\xa01\nb: 2", "Line 1 has a no-break space"),
    ("a: !!bool maybe", "'maybe' is no !!bool"),
    ("a: !!int ''", "'' is no !!int"),
    ("a: !!binary aGk=", "the tag !!binary"),
    ("a: !mine {}", "the tag !mine"),
    ("%YAML 1.3\n---\na: 1", "Remove its %YAML line"),
    ("%YAML 2.0\n---\na: 1", "line 1 is not valid YAML"),
    ("a: 1\n---\na: 2", "line 2: a second document"),
    ("[a]: 1", "a key must be a name"),
    ("<<: 1", "<< takes a mapping"),
    ("a: *.txt", "Put text in quotes"),
    ('a: "\\UFFFFFFFF"', "not valid YAML"),
    (b"a: caf\xe9", "not valid YAML in UTF-8"),
    ("a: &a [*a]", r"\*a contains itself"),
    ("a: &a {<<: *a}", r"\*a contains itself"),
    ("a: 1\n...\nb: 2\n", "line 3"),
    ("a: 1\nb\n", "line 3 is not valid YAML"),
    ("a: " + "[" * 5000, "line 1: values nest over 20 levels"),
    ("a: " + "[" * 21 + "]" * 21, "over 20 levels"),
    (multiplied("1", 1), "over 20 levels"),
    (multiplied("1", 9), "limit of 20,000 values"),
    (multiplied("x" * 2000, 600), "line 2: .* 1,000,000 characters"),
    ("format_version: 0", "format_version must be a number from 1"),
    ("format_version: [1]", "format_version must be a number from 1"),
]


@pytest.mark.parametrize("read", [read_settings, read_yaml])
@pytest.mark.parametrize(("text", "message"), REFUSALS, ids=[each for _, each in REFUSALS])
def test_a_file_is_refused_with_its_cause(file, read, text, message):
    with pytest.raises(InputError, match=f"a.yaml.*{message}"):
        read(file(text))


def test_a_huge_file_is_refused_unread(file):
    path = file("a: 1")
    os.truncate(path, 10**10)
    start = time.process_time()
    with pytest.raises(InputError, match="over 1,000,000 bytes"):
        read_settings(path)
    assert time.process_time() - start < 1


@pytest.mark.parametrize("read", [read_settings, read_yaml])
def test_every_format_up_to_the_current_one_is_read(file, read):
    for version in (1, 2, 3):
        assert read(file(f"format_version: {version}\na: b")) == {"a": "b"}
    with pytest.raises(InputError, match=r"has format 4, .* Upgrade qdeck"):
        read(file("a: {b: 1}\nformat_version: 4"))


def understood(path):
    return dqn_cartpole.PROGRAM.parse_flags([f"--config={path}"]).settings


@pytest.mark.parametrize("source", ["1.10", "no", "null", "", "a: b\t#c", "é " * 99 + "x"])
def test_a_runs_own_file_gives_its_settings_again(file, source):
    settings = dqn_cartpole.PROGRAM.parse_flags([f"--init_from={source}"]).settings
    path = file(settings.to_yaml())
    assert understood(path) == settings
    assert read_yaml(path) == settings.record()


@needs_cases
@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("init_110", {"init_from": "1.10"}),
        ("init_date2", {"init_from": "2024_01_05"}),
        ("tabsep", {"seed": 3}),
        ("trailtab", {"seed": 3, "double": False}),
    ],
)
def test_files_that_people_wrote_are_read(name, meant):
    assert understood(CASES / f"{name}.yaml").flat().items() >= meant.items()


@needs_cases
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("alias", "limit of 20,000 values"),
        ("boolbad", "is no !!bool"),
        ("deep", "over 20 levels"),
        ("dot", "total_steps=100.000 is ambiguous"),
        ("yaml13", "%YAML line"),
    ],
)
def test_files_that_people_wrote_are_refused(name, message):
    with pytest.raises(InputError, match=message):
        understood(CASES / f"{name}.yaml")


@pytest.mark.parametrize("seed", range(5))
def test_the_quick_reader_of_stored_files_agrees_with_the_parser(tmp_path, seed):
    rng, path = random.Random(seed), tmp_path / "config.yaml"
    values = "1 -1e-3 010 true null a:b x=1,2 ./a '' '#' [] 1_0 .5 é \"a\" [1] &a *a a: 1.".split()

    def outcome(load):
        try:
            return yaml_files._values(load(path), lambda scalar: repr(scalar.value))
        except InputError as error:
            return str(error)

    for _ in range(40):
        forms = ("{}: {}\n", "{}: {}\n", "{}:\n- {}\n- 2\n")
        lines = (
            rng.choice(forms).format(k, rng.choice(values)) for k in rng.choices("abcdef", k=2)
        )
        path.write_text("".join(lines), encoding="utf-8")
        assert outcome(yaml_files._load_stored) == outcome(yaml_files.load)
