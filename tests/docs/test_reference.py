"""docs/reference.md lists what the packages make public, and the examples use nothing else."""

import ast
import functools
import importlib
import inspect
import re

import pytest

from tests.docs import pages
from tests.programs import ROOT


def _entries():
    """The first cell of each row, by the module in its heading."""
    text = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    _, *parts = re.split(r"^### `(\S+)`$", text, flags=re.M)
    rows = (re.findall(r"^\| `([^`]+)` \| \S", part, re.M) for part in parts[1::2])
    return dict(zip(parts[::2], rows, strict=True))


ENTRIES = _entries()


def listed(module):
    return {re.match(r"\w+", entry)[0] for entry in ENTRIES.get(module, ())}


def test_the_page_has_exactly_the_names_in_all():
    files = [path for name in pages.PACKAGES for path in (ROOT / name).rglob("__init__.py")]
    modules = [
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        for path in [*files, *(ROOT / "experiments").glob("*.py")]
        if "__all__" in path.read_text(encoding="utf-8")
    ]
    assert {"agents.dqn", "experiments.runs"} <= set(modules)
    public = {module: set(importlib.import_module(module).__all__) for module in modules}
    assert {module: listed(module) for module in modules} == public


def check_signature(short, function):
    """Each argument that is shown is real, in its place and with its default."""
    actual = inspect.signature(function).parameters
    actual = {name: each for name, each in actual.items() if name != "self"}
    scope = {}
    exec(f"def shown({short.removesuffix('...')}): pass", scope)
    shown = inspect.signature(scope["shown"]).parameters
    for name, each in shown.items():
        assert name in actual
        assert each.default == actual[name].default, name
        assert max(each.kind, each.POSITIONAL_OR_KEYWORD) == max(
            actual[name].kind, each.POSITIONAL_OR_KEYWORD
        ), name
    by_place = [name for name, each in shown.items() if each.kind < each.KEYWORD_ONLY]
    assert by_place == list(actual)[: len(by_place)]
    left_out = [each for name, each in actual.items() if name not in shown]
    assert short.endswith("...") or not left_out
    assert [x for x in left_out if x.default is x.empty and x.kind != x.VAR_KEYWORD] == []


@pytest.mark.parametrize("module", ENTRIES)
def test_each_name_exists_with_the_signature_that_is_shown(module):
    assert ENTRIES[module]
    for entry in ENTRIES[module]:
        name, bracket, short = entry.partition("(")
        found = functools.reduce(getattr, name.split("."), importlib.import_module(module))
        if bracket:
            check_signature(short.removesuffix(")"), found)
        else:
            assert not inspect.isfunction(found), f"{name} needs its signature"


@pytest.mark.parametrize("short", ["b, a, ...", "a, b", "a, ...", "a, b, c=1", "a, b, *, c=2", "d"])
def test_a_signature_that_has_gone_stale_is_noticed(short):
    def function(a, b, *, c=1): ...

    check_signature("a, b, ...", function)
    with pytest.raises(AssertionError):
        check_signature(short, function)


def test_the_examples_and_the_manual_import_public_names_only():
    files = [*(ROOT / "examples").glob("*.py"), *(ROOT / "examples").glob("*.ipynb")]
    sources = [(path.name, pages.example_code(path)) for path in files]
    sources += [(p.name, block.text) for p in pages.PAGES for block in pages.blocks(p, "python")]
    imported = [
        (source, node.module, alias.name)
        for source, code in sources
        for node in ast.walk(ast.parse(code))
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] in pages.PACKAGES
        for alias in node.names
    ]
    assert ("tour.ipynb", "experiments.runs", "train") in imported
    assert [each for each in imported if each[2] not in listed(each[1])] == []
