import errno

import pytest

from agents.settings import InputError
from experiments.storage.checked_files import draft_of, read_json
from tests.experiments.storage.toy_run import Stepper, loop


def failing(error):
    def on_step(task):
        if task.step == 7:
            raise error

    return Stepper(on_step)


@pytest.mark.parametrize(
    ("error", "cause", "message"),
    [
        (ZeroDivisionError("in the loss"), "error", "ZeroDivisionError: in the loss"),
        (InputError("Fix its reward."), "error", "Fix its reward."),
        (OSError(errno.ENOSPC, "No space left"), "error", "No space left."),
        (KeyboardInterrupt(), "interrupted", "Stopped by SIGINT."),
    ],
)
def test_a_run_says_why_it_stopped_until_it_goes_on(tmp_path, error, cause, message):
    with pytest.raises(type(error)):
        loop(tmp_path, failing(error))
    expected = {"format_version": 3, "step": 7, "cause": cause, "message": message}
    assert read_json(tmp_path / "stopped.json") == expected
    seen = []
    loop(
        tmp_path,
        Stepper(lambda _: seen.append((tmp_path / "stopped.json").exists())),
        total_steps=8,
    )
    # Only an interrupt from outside the loop's own handling leaves nothing saved.
    assert seen == [False] * (8 if cause == "interrupted" else 1)


def test_a_note_that_cannot_be_written_does_not_hide_the_error(tmp_path):
    draft_of(tmp_path / "stopped.json").mkdir()
    with pytest.raises(ZeroDivisionError):
        loop(tmp_path, failing(ZeroDivisionError()))
    assert not (tmp_path / "stopped.json").exists()
