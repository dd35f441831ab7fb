import csv
import hashlib
import json
import shlex
from pathlib import Path

import pytest

from agents.settings import InputError
from experiments import evaluate, report
from launch import grid, local, plan, sweep
from tests.launch.own_code import FILES, TINY
from tests.programs import summary

pytestmark = pytest.mark.long


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


@pytest.mark.slow
def test_a_point_runs_the_code_of_its_launch_and_a_later_launch_warns(
    own, monkeypatch, capsys, caplog
):
    folder, commit = own
    maze, start = (folder / "maze.py").read_text(), local.start_logged
    (folder / "size.txt").write_text("3")
    maze += "assert open(__file__.replace('maze.py', 'size.txt')).read() == '3'\n"
    (folder / "maze.py").write_text(maze)
    files, env = FILES | {"maze.py": maze}, f"--env=gymnasium:{folder}/maze.py:Maze-v0"

    def edit_and_start(*arguments, **options):
        for name in files:
            (folder / name).write_text("raise SystemExit\n")
        return start(*arguments, **options)

    monkeypatch.setattr(local, "start_logged", edit_and_start)
    Path("s.yaml").write_text(
        f"experiment: {json.dumps(str(folder / 'mine.py'))}\nworkdir: s\n"
        "grid:\n  widths: [[100, 200]]\n  env_args: {size: 3}\n"
    )
    flags = ["--config=s.yaml", "--", env, *TINY]
    sweep.main(flags)
    (run,) = Path("s").glob("env_args=size-3_widths=100-200_*")
    description = json.loads((run / "run.json").read_text())
    assert (description["file"], description["git_commit"]) == ("mine.py", f"{commit}-dirty")
    assert description["file_sha256"] == sha256(FILES["mine.py"])
    modules = ("maze.py", "parts/nets.py", "parts/sizes.py")
    assert description["modules"] == {name: sha256(files[name]) for name in modules}

    # Importing any of the files would now end these commands.
    sweep.main(["--config=s.yaml", "--status"])
    assert capsys.readouterr().out.endswith("1 finished\n")
    report.main(["s", "--output=r.html"])
    (row,) = csv.DictReader(Path("r.csv").read_text().splitlines())
    assert {"env_args=size=3", "widths=[100"} <= set(row["changes"].split(", "))
    assert float(row["evaluation_score"]) == summary(run)["eval_return"]

    for name, text in files.items():
        (folder / name).write_text(text)
    evaluate.main([f"--run={run}", f"--experiment={folder}/mine.py", env, "--episodes=1"])
    (folder / "unrelated.py").write_text("A = 1")
    sweep.main(["--dry_run", *flags])
    assert "changed" not in caplog.text + capsys.readouterr().err
    (folder / "parts/sizes.py").write_text("SCALE = 2.")
    sweep.main(["--dry_run", *flags])
    assert capsys.readouterr().err.startswith("parts/sizes.py has changed since an earlier launch")


def test_an_edit_leaves_the_copy_that_queued_jobs_run(own, capsys):
    file = own[0] / "mine.py"
    flags = ["--backend=slurm", f"--experiment={file}", "--workdir=s", "--dry_run"]
    sweep.main(flags)
    _, _, module, copy, *_ = shlex.split(capsys.readouterr().out.splitlines()[-1])
    for text in (FILES["mine.py"], FILES["mine.py"] + "A = 1"):
        file.write_text(text)
        plan.make(str(file), {}, []).write(Path("s"))
    assert (module, Path(copy, "mine.py").read_text()) == ("launch.train", FILES["mine.py"])
    assert len(list(Path("s/code").iterdir())) == 2


def test_environments_in_a_grid_are_copied_with_their_entry_points(own, monkeypatch):
    monkeypatch.chdir(own[0])
    Path("mazes.py").write_text("import gymnasium\ngymnasium.register('Maze-v0', 'maze:Maze')")
    axes = grid.parse(["env=Acrobot,gymnasium:mazes:Maze-v0,gymnasium:Taxi"])
    with pytest.warns(UserWarning, match="Overriding"):
        assert plan.make("dqn", axes, []).code.texts.keys() == {"mazes.py", "maze.py"}
    assert plan.make("dqn", {}, []).code is None


def test_tuples_and_arguments_reach_a_point_as_they_were_typed(own):
    axes = grid.parse(["widths=(1,100),[8],()", "env_args={size: 3, map: [a, 'b c']},size=4"])
    made = plan.make(str(own[0] / "mine"), axes, ["--preset=dqn", "--env=gymnasium:Taxi"])
    values = (made.program.parse_flags(point.flags).settings.record() for point in made.points)
    assert [(each["widths"], each["env_args"]) for each in values] == [
        (widths, arguments)
        for widths in ((1, 100), (8,), ())
        for arguments in ('map=[a,"b c"],size=3', "size=4")
    ]


@pytest.mark.parametrize(
    ("ending", "flags", "message"),
    [
        ("", "--grid=spare=0,1", "At spare=1: --spare=1 would have no effect"),
        ("", "-- --hidden_size=7", "hidden_size=7 would have no effect"),
        ("", "-- --preset=dqn --env=gymnasium:nowhere.py:A-v0", "names the file nowhere.py"),
        ("EXPERIMENT.main()", "", "under `if __name__"),
        ("raise SystemExit", "", "exits when it is imported"),
        ("del EXPERIMENT", "", "must define EXPERIMENT"),
    ],
)
def test_a_mistake_is_refused_before_anything_starts(own, ending, flags, message):
    (own[0] / "mine.py").write_text(FILES["mine.py"] + ending)
    with pytest.raises(InputError, match=message):
        sweep.main([f"--experiment={own[0]}/mine.py", "--workdir=s", *flags.split()])
    assert not Path("s").exists()
