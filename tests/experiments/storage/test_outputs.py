import pytest

from agents.settings import InputError
from experiments import evaluate, plot
from experiments.storage import outputs
from tests.programs import AWKWARD, contents


def write(path, text):
    with outputs.written(path) as draft:
        draft.write_text(text)


def test_an_output_is_replaced_until_it_is_edited(tmp_path):
    path = tmp_path / f"{AWKWARD}\n.csv"
    path.touch()
    write(path, "first")
    write(path, "second")
    assert path.read_text() == "second"
    path.write_text("edited")
    with pytest.raises(InputError, match="has changed since qdeck wrote it"):
        write(path, "third")
    assert path.read_text() == "edited"


def test_a_copy_that_was_kept_under_another_name_is_the_users(tmp_path):
    write(tmp_path / "a", "first")
    (tmp_path / "b").write_text("first")
    (tmp_path / "link").symlink_to("b")
    for name in ("b", "link"):
        with pytest.raises(InputError, match="not known to be qdeck's own"):
            write(tmp_path / name, "second")


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    with pytest.raises(InputError, match="exists"), outputs.written(tmp_path / "a"):
        (tmp_path / "a").write_text("mine")
    assert list(contents(tmp_path).values()) == [b"mine"]


def test_a_folder_is_replaced_until_a_file_is_added(tmp_path):
    for name in ("first", "second"):
        with outputs.written(tmp_path / "model", folder=True) as draft:
            (draft / name).mkdir(parents=True)
    assert [path.name for path in (tmp_path / "model").iterdir()] == ["second"]
    (tmp_path / "model/second/.notes").write_text("mine")
    with pytest.raises(InputError, match="has changed"):
        outputs.check(tmp_path / "model", folder=True)


def test_a_plot_and_a_video_leave_a_users_file(cartpole_run, tmp_path):
    for name in ("a.png", "a.gif"):
        (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=r"a\.png exists"):
        plot.main([str(cartpole_run), f"--output={tmp_path}/a.png"])
    with pytest.raises(InputError, match=r"a\.gif exists"):
        evaluate.main([f"--run={cartpole_run}", f"--video={tmp_path}/a.gif"])
    assert list(contents(tmp_path).values()) == [b"mine", b"mine"]
