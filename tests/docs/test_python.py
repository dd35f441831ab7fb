"""The Python on each page runs from top to bottom, as a reader would paste it.

It is given no names. It is given only the runs and files that the manual's commands write, from
short runs. A page that trains is slow, and is otherwise checked for names that it does not define.
"""

import functools
import inspect
import re
import shutil
import subprocess
import sys
import types
from pathlib import Path

import pytest

from experiments import export, keyboards, option_keyboard, runs, sequence_policy
from experiments.training.stopwatch import Stopwatch
from tests.docs import pages
from tests.programs import TINY_SEQUENCE

# These need NumPy 1, and so another Python. test_exported.py and test_serve.py run their calls.
ANOTHER_PYTHON = re.compile(r"^from (tf_agents|openpi_client)\b", re.M)
TRAINS = re.compile(r"\b(train\w*|learn_phi)\(|\.update\b|runs/(fetch|universal)|\.onnx")


def examples(page):
    return [x for x in pages.blocks(page, "python") if not ANOTHER_PYTHON.search(x.text)]


def in_place(block):
    """So that an error has the line's number in the page."""
    return "\n" * (block.line - 1) + block.text


@pytest.fixture(scope="module")
def fetch_run(tmp_path_factory):
    path = tmp_path_factory.mktemp("fetch") / "run"
    flags = "--task=fetch --demonstrations=8 --eval_episodes=0 --accuracy_steps=0".split()
    sequence_policy.main([*TINY_SEQUENCE, *flags, f"--workdir={path}"])
    return path


def provide(code, request):
    """Makes what the code opens, in the working directory."""

    def copy(fixture):
        return lambda path: shutil.copytree(request.getfixturevalue(fixture), path)

    def exported(fixture):
        return lambda path: export.main(
            [f"--run={request.getfixturevalue(fixture)}", f"--output={path}"]
        )

    short = "--study=universal --total_steps=200 --num_envs=2 --batch_size=8 --eval_episodes=0"
    makers = {
        "runs/pong": copy("pong_run"),
        "runs/cartpole": copy("cartpole_run"),
        "data/cartpole": copy("cartpole_data"),
        "cartpole.qdeck": exported("cartpole_run"),
        "runs/fetch": copy("fetch_run"),
        "runs/sweep": lambda path: copy("cartpole_run")(f"{path}/seed=0"),
        "runs/universal": lambda path: option_keyboard.main([*short.split(), f"--workdir={path}"]),
        "pong.onnx": exported("pong_run"),
        "policy.onnx": exported("fetch_run"),
    }
    for path, make in makers.items():
        if f'("{path}"' in code and not Path(path).exists():
            make(path)


def shortened(function, **counts):
    """`function` with these values for its own arguments or its flags, whatever it is given."""

    @functools.wraps(function)
    def short(*arguments, **options):
        call = inspect.signature(function).bind(*arguments, **options)
        call.arguments.update({name: x for name, x in counts.items() if name in call.arguments})
        others = {name: x for name, x in counts.items() if name not in call.arguments}
        return function(*call.args, **call.kwargs | others)

    return short


def run_page(page, request, monkeypatch):
    # A dataclass looks up its module.
    monkeypatch.setitem(sys.modules, "page", module := types.ModuleType("page"))
    monkeypatch.setattr(runs, "train", shortened(runs.train, total_steps=5_000, eval_episodes=2))
    for name, counts in {"train_keyboard": {"episodes": 20}, "learn_phi": {"updates": 20}}.items():
        monkeypatch.setattr(keyboards, name, shortened(getattr(keyboards, name), **counts))
    for block in examples(page):
        provide(block.text, request)
        exec(compile(in_place(block), page, "exec"), vars(module))
        if "EXPERIMENT = " in block.text:
            # This makes the agent, and traces its acting and learning.
            module.EXPERIMENT.make_driver(
                module.EXPERIMENT.parse_flags([]), Stopwatch(False)
            ).close()
    return module


def _case(page):
    is_slow = any(TRAINS.search(block.text) for block in examples(page))
    return pytest.param(
        page, id=page.name, marks=[pytest.mark.slow, pytest.mark.ci] if is_slow else []
    )


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", [_case(page) for page in pages.PAGES if examples(page)])
def test_a_page_runs(page, request, monkeypatch):
    run_page(page, request, monkeypatch)


def test_a_page_shares_its_names_and_an_error_gives_its_line(tmp_path, request, monkeypatch):
    (page := tmp_path / "a.md").write_text("```python\nx = 0\n```\nThen:\n```python\n1 / x\n```\n")
    with pytest.raises(ZeroDivisionError) as raised:
        run_page(page, request, monkeypatch)
    assert str(raised.traceback[-1].path) == str(page)
    assert raised.traceback[-1].lineno + 1 == 6


def test_every_page_defines_the_names_that_it_uses():
    for page in pages.PAGES:
        code = ""
        for block in examples(page):
            code += "\n" * (block.line - 1 - code.count("\n")) + block.text
        Path(f"{page.name}.py").write_text(code, encoding="utf-8")
    command = [sys.executable, *"-m ruff check --isolated --select=F821 .".split()]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout == "All checks passed!\n", result.stdout + result.stderr
