"""Seeded property tests: the commands on a folder with a damaged file, and under any name.

Each case depends on its number alone, so `-m slow -k 'damage and 137'` repeats one.
"""

import contextlib
import csv
import io
import json
import os
import random
import shutil
import string
from pathlib import Path

import pytest

from experiments import dqn_cartpole, evaluate, export, report
from experiments.runs import load_run
from experiments.settings import entry
from experiments.storage import arrays
from tests.programs import TINY_CARTPOLE, contents, outcome

# Each of the first is special to a pattern, a URL or a shell.
CHARACTERS = "[]\\*?{}%#:" * 4 + string.punctuation.replace("/", "") + "    aZ09éß日本🙂"


def cases(usual, every):
    slow = [pytest.param(case, marks=pytest.mark.slow) for case in range(usual, every)]
    return [*range(usual), *slow]


def printed(program, *flags):
    with contextlib.redirect_stdout(io.StringIO()) as text:
        program.main(flags)
    return text.getvalue()


def loaded(run):
    found = load_run(run)
    return found.config, found.step, arrays.sha256(found.params)


def evaluated(run):
    return json.loads(printed(evaluate, f"--run={run}", "--episodes=1"))


def exported(run):
    printed(export, f"--run={run}", "--output=out/policy.onnx", "--overwrite")
    return Path("out/policy.onnx").read_bytes()


def reported(run):
    printed(report, str(run), "--output=out/r.html")
    tables = [Path(f"out/r{part}.csv").read_text() for part in ("", "-curves")]
    (row,) = csv.DictReader(io.StringIO(tables[0]))
    if row["state"] == "damaged":
        raise entry.RunError(f"damaged: {row['note']}")
    return tables


def resumed(run):
    printed(dqn_cartpole, *TINY_CARTPOLE, "--total_steps=1240", f"--workdir={run}")
    return outcome(run)


# Resuming changes the folder, so it comes last.
COMMANDS = (loaded, evaluated, exported, reported, resumed)


@pytest.fixture(scope="module")
def undamaged(cartpole_run, tmp_path_factory):
    """Gives each command's result for the run, finished or as if killed before its summary."""
    results = {}

    def result(is_finished):
        if is_finished not in results:
            with contextlib.chdir(tmp_path_factory.mktemp("undamaged")):
                run = copy(cartpole_run, is_finished)
                results[is_finished] = [command(run) for command in COMMANDS]
        return results[is_finished]

    return result


def copy(source, is_finished):
    run = shutil.copytree(source, Path("run"))
    if not is_finished:
        (run / "summary.json").unlink()
    return run


def damage(run, rng):
    """Cuts, deletes or flips a bit in one file, and returns its path."""
    files = sorted(contents(run), key=lambda path: (path.parent, (run / path).stat().st_size, path))
    # Most files are Orbax's, so half of the cases choose among the others.
    if rng.random() < 0.5:
        files = [path for path in files if len(path.parts) <= 3]
    path, kind = run / rng.choice(files), rng.choice(["cut", "delete", "flip"])
    data = bytearray(path.read_bytes())
    at = int(rng.random() * len(data))
    # A run without a summary is unfinished, and is reported so.
    if kind == "delete" and path.name != "summary.json":
        path.unlink()
    elif kind == "flip":
        data[at] ^= 1 << rng.randrange(8)
        path.write_bytes(data)
    else:
        path.write_bytes(data[: rng.choice([at, data.rfind(b"\n", 0, at) + 1])])
    return path


@pytest.mark.parametrize("case", cases(2, 500))
def test_damage_changes_no_result_or_is_named(
    cartpole_run, undamaged, tmp_path, monkeypatch, caplog, case
):
    is_finished = case % 4 == 3
    expected = undamaged(is_finished)
    monkeypatch.chdir(tmp_path)
    run = copy(cartpole_run, is_finished)
    path = damage(run, random.Random(case))
    for command, before in zip(COMMANDS, expected, strict=True):
        caplog.clear()
        try:
            if command(run) == before:
                continue
            # Only resuming may go on with less: it drops damaged lines of metrics.
            assert command is resumed, path
            assert outcome(run)[0] == before[0], path
            said = caplog.text
        except entry.EXPECTED as error:
            said = f"{error} {caplog.text}"
        assert path.name in said, (command.__name__, path)
        assert "damaged" in said, (command.__name__, path)


@pytest.mark.parametrize("case", cases(1, 30))
def test_a_run_under_any_name_ends_like_one_under_a_plain_name(
    cartpole_run, undamaged, tmp_path, monkeypatch, case
):
    rng = random.Random(case)
    names = ["".join(rng.choices(CHARACTERS, k=rng.randint(3, 20))) for _ in range(4)]
    here, first, second, output = (os.path.join(".", name) for name in names)
    expected = dict(zip(COMMANDS, undamaged(False), strict=True))
    (tmp_path / here).mkdir()
    monkeypatch.chdir(tmp_path / here)
    printed(dqn_cartpole, *TINY_CARTPOLE, "--total_steps=800", f"--workdir={first}")
    os.rename(first, second)
    printed(dqn_cartpole, *TINY_CARTPOLE, f"--workdir={second}")
    assert outcome(Path(second)) == outcome(cartpole_run)
    for command in (evaluated, exported):
        assert command(second) == expected[command]
    # TensorFlow takes seconds to import, so the first case does without.
    for format in ("saved_model", "tflite") if case else ():
        printed(export, f"--run={second}", f"--format={format}", f"--output={output}/{format}")
        assert Path(output, format).exists()
    assert os.listdir(tmp_path) == [names[0]]
