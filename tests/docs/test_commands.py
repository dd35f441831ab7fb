"""Each command in the README and the manual passes its own program's checks. None does any work."""

import contextlib
import dataclasses
import importlib
import importlib.util
import re
import shlex
import shutil
import sys
import types
from pathlib import Path

import pytest

from agents.settings import InputError
from experiments.recipes import catalog
from experiments.settings import flags
from experiments.training.program import Program
from tests.docs import pages
from tests.programs import ROOT

# What each program calls once it has accepted its flags. The test stops it there.
FIRST_WORK = {
    "experiments.benchmark": "experiments.benchmarks.racing.Race",
    "experiments.evaluate": "experiments.recipes.catalog.for_run",
    "experiments.export": "experiments.recipes.catalog.for_run",
    "experiments.import_torch": "experiments.storage.imports.check_empty",
    "experiments.plot": "experiments.reporting.grouping.find",
    "experiments.record": "experiments.recipes.catalog.for_run",
    "experiments.report": "experiments.reporting.grouping.find",
    "experiments.reproduce": "experiments.reproduction.records.from_run",
    "experiments.serve": "experiments.serve.RunFolder",
    "launch.processes": "launch.processes._run",
    "launch.sweep": "launch.plan.Plan.check_agents",
}
PLACEHOLDERS = {"=ENV": "=CartPole-v1", "=N": "=1", " FLAGS": ""}


class Accepted(Exception):
    """Holds the arguments of the call that was stopped."""


def stop(*arguments, **_):
    raise Accepted(*arguments)


def commands_in(line):
    """What follows each `python` in a line of shell, if it is a module or a file of ours."""
    for placeholder, value in PLACEHOLDERS.items():
        line = re.sub(rf"{placeholder}\b", value, line)
    words = shlex.split(line, comments=True)
    for at, word in enumerate(words):
        if re.fullmatch(r"(\S*bin/)?python[\d.]*", word):
            rest = words[at + 1 :]
            ends = [i for i, each in enumerate(rest) if each in ("&&", "||", "|", ">", ";", "&")]
            command = rest[: min(ends, default=None)]
            packages = "|".join([*pages.PACKAGES, "tests"])
            if re.match(rf"-m ({packages})\.\w|\S+\.py\b", " ".join(command)):
                yield command


def commands_of(page):
    shell = (block.text for block in pages.blocks(page, "sh", "bash", "shell", ""))
    lines = [line for text in shell for line in text.replace("\\\n", " ").splitlines()]
    lines = [line for line in (*lines, *pages.inline(page)) if "python" in line]
    return list({tuple(command): None for line in lines for command in commands_in(line)})


COMMANDS = [(page, command) for page in pages.PAGES for command in commands_of(page)]


@pytest.fixture(autouse=True)
def _in_a_readers_folder(tmp_path, monkeypatch):
    for place in (tmp_path, tmp_path / "examples"):
        shutil.copytree(ROOT / "examples", place, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def save_from(page, command, request):
    """A file that is not in examples/ is the one that the page has told the reader to write."""
    if "--data=data/cartpole" in command:
        shutil.copytree(request.getfixturevalue("cartpole_data"), "data/cartpole")
    if page.name == "sharing.md":
        shutil.copytree("examples", "unpacked/code")
    for name in re.findall(r"[\w/]+/best\.yaml", " ".join(command)):
        Path(name).parent.mkdir(parents=True)
        Path(name).write_text("learning_rate: 0.001")
    for name in re.findall(r"[\w/]+\.(?:py|yaml)\b", " ".join(command)):
        if not Path(name).exists():
            own = [x for x in pages.blocks(page, "python") if "EXPERIMENT = " in x.text]
            own = own if name.endswith(".py") else pages.blocks(page, "yaml")
            assert own, f"{name} is neither in examples/ nor on the page"
            Path(name).write_text(own[0].text, encoding="utf-8")


def check(command, monkeypatch):
    """Raises `InputError` for a command that its program would refuse."""
    name, *arguments = command[1:] if command[0] == "-m" else command
    if name == "launch.train":
        name, *arguments = arguments
    if name.endswith(".py") and "EXPERIMENT" in Path(name).read_text(encoding="utf-8"):
        catalog.find(name).parse_flags(arguments)
    elif name.endswith(".py") or name.startswith("tests."):
        assert name.endswith(".py") or importlib.util.find_spec(name)
        assert not any(each.startswith("-") for each in arguments), f"{name} has no flags"
    elif name.removeprefix("experiments.") in catalog.BUILT_IN:
        catalog.find(name).parse_flags(arguments)
    else:
        assert name in FIRST_WORK, f"Say in FIRST_WORK where {name} begins its work."
        # Alone, it is the name of a command in a sentence.
        if arguments:
            check_program(name, arguments, monkeypatch)


def check_program(name, arguments, monkeypatch):
    parsed, parse = [], flags.parse

    def noted(argv, usage, configs, *more, **options):
        parsed.append((configs, given := parse(argv, usage, configs, *more, **options)))
        return given

    with monkeypatch.context() as patch:
        patch.setattr(flags, "parse", noted)
        patch.setattr(Program, "train", stop)
        patch.setattr("experiments.storage.shared.opened", contextlib.nullcontext)
        patch.setattr("experiments.storage.shared.write", stop)
        patch.setattr(FIRST_WORK[name], stop)
        # No cluster is asked anything.
        idle = types.SimpleNamespace(devices=0, survey=stop)
        patch.setattr("launch.sweep._backend", lambda *_: idle)
        with pytest.raises(Accepted) as stopped:
            importlib.import_module(name).main(arguments)

    # Flags that it would have converted later, such as those of a kind of run or of a cluster.
    configs, given = parsed[0]
    for flag in given.keys() - {"label"}:
        (owner, *_) = (config for config in configs if flag in vars(config))
        dataclasses.replace(owner, **{k: x for k, x in given.items() if k in vars(owner)})
    if name == "launch.processes":
        for process in stopped.value.args[0]:
            check(process[process.index(sys.executable) + 1 :], monkeypatch)


@pytest.mark.parametrize(
    ("page", "command"), COMMANDS, ids=[f"{p.name}: {' '.join(c)}" for p, c in COMMANDS]
)
def test_a_command_is_accepted(page, command, monkeypatch, request):
    save_from(page, command, request)
    check(command, monkeypatch)


def test_commands_are_found_in_blocks_chains_and_prose(tmp_path):
    (page := tmp_path / "page.md").write_text(
        "Run `python a.py --seed=N`.\n\n```sh\n"
        "python -m venv v && v/bin/python -m experiments.dqn --w='1;2' && ls  # python b.py\n"
        "srun python -m launch.sweep \\\n  --status\n```\n"
    )
    assert commands_of(page) == [
        ("-m", "experiments.dqn", "--w=1;2"),
        ("-m", "launch.sweep", "--status"),
        ("a.py", "--seed=1"),
    ]
    assert len(commands_of(ROOT / "docs/tutorial.md")) > 3


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("-m experiments.dqn --preset=fastest", "fastest"),
        ("penalised.py --penalty=-1", "penalty"),
        ("-m experiments.evaluate --run=a --film=a.mp4", "no flag --film"),
        ("-m experiments.evaluate --run=a --seed_index=first", "seed_index"),
        ("-m launch.sweep --experiment=dqn --workdir=a --grid=n_step=1,many", "n_step"),
        ("-m launch.sweep --experiment=dqn --workdir=a --backend=slurm --slurm_cpus=0", "cpus"),
        ("-m launch.processes --num_processes=1 -- penalised.py --fine=1", "no flag --fine"),
    ],
)
def test_a_command_that_has_gone_stale_is_noticed(command, message, monkeypatch):
    with pytest.raises(InputError, match=message):
        check(command.split(), monkeypatch)


def test_every_link_leads_to_a_file_and_a_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.+)", page.read_text(encoding="utf-8"), re.M)
        return {"", *(re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings)}

    broken = []
    for page in (*pages.PAGES, ROOT / "CHANGELOG.md"):
        text = page.read_text(encoding="utf-8")
        for name, anchor in re.findall(r"\]\((?!http)([\w./]*)#?([\w-]*)\)", text):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert broken == []
