"""A run's checkpoints. docs/runs.md gives the layout.

Each process writes its own part first and opens it again. The primary one then writes
`progress.json`, and only then removes older checkpoints.
"""

import contextlib
import copy
import functools
import logging
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from agents.settings import InputError
from agents.types import Tree
from experiments.hardware import hosts
from experiments.settings.entry import Diverged, RunError
from experiments.settings.versions import FORMAT_VERSION
from experiments.storage import arrays, members, migrations, recorded_outputs, stored_policy
from experiments.storage import progress as progress_file
from experiments.storage.checked_files import Damaged
from experiments.storage.progress import Progress
from experiments.storage.run_folder import refuse_later_format
from experiments.storage.saveable import ReplayFrames, Saveable
from experiments.storage.segments import Segment, Segments

_log = logging.getLogger(__name__)

_MEANS, _GAMES = "learner.metrics.", "games."
# Longer than the name of any segment, since a path's length has a limit.
_TRIAL = ".trial-of-whether-a-checkpoint-can-be-written-here"


Named = dict[str, np.ndarray]


class Part(NamedTuple):
    """A piece of a save. `write` takes the replay's `rows`, from `read`. The last has none."""

    rows: range
    write: Callable[[Named], None]

    def read(self, frames: ReplayFrames | None) -> Named:
        return frames.read(self.rows) if frames and self.rows else {}


class Checkpoints:
    def __init__(self, run: Path) -> None:
        self._run, self._path = run, run / "checkpoints"
        self._suffix = "" if hosts.is_primary() else f"-{hosts.index()}"
        self._segments = Segments(self._path / f"replay{self._suffix}")

    def save(self, driver: Saveable, progress: Progress, keep: int) -> None:
        """Saves `driver` and notes that in `progress`. Then removes all but the last `keep`."""
        if driver.step != progress.saved:
            with self._undone_on_error(driver.step, progress.segments), hosts.together():
                for part in self._parts(driver, progress):
                    part.write(part.read(driver.frames))
        self.commit(progress, keep)

    def in_parts(self, driver: Saveable, progress: Progress, keep: int | None) -> list[Part]:
        """`save` at a new step of a single process, as parts that any thread may write in order.

        They hold copies of all but the frames, so `driver` and `progress` may change meanwhile.
        Without `keep`, the checkpoint stays half written until `commit` or `discard`.
        """
        step, earlier = driver.step, progress.segments
        parts, saved = self._parts(driver, progress), copy.deepcopy(progress)

        def write(part: Part, values: Named) -> None:
            with self._undone_on_error(step, earlier):
                part.write(values)
            if not part.rows and keep:
                self.commit(saved, keep)

        return [Part(part.rows, functools.partial(write, part)) for part in parts]

    def commit(self, progress: Progress, keep: int, later: Sequence[Segment] = ()) -> None:
        """Makes a checkpoint whole. `later` are the segments of those that are still to follow."""
        hosts.once(lambda: progress_file.write(self._folder(progress.saved), progress))
        hosts.once(lambda: self._remove_old(keep))
        self._segments.keep_only([*progress.segments, *later, *hosts.once(self._segments_in_use)])

    def discard(self, step: int) -> None:
        shutil.rmtree(self._folder(step), ignore_errors=True)

    def save_policy(self, params: Tree, step: int = 0) -> None:
        """Saves a policy that was trained elsewhere."""
        progress_file.begin(folder := self._folder(step))
        progress = Progress(saved=step, params_sha256=arrays.sha256(params))
        arrays.save(folder / "policy", params)
        stored_policy.read(folder, progress)
        progress_file.write(folder, progress)

    def restore(self, driver: Saveable) -> Progress:
        """Brings `driver` to the newest checkpoint that can be read, and clears away later ones.

        A folder in which no checkpoint could be saved is refused.
        """
        hosts.once(lambda: refuse_later_format(self._run))
        hosts.once(self._try_saving)
        progress, damaged, causes = Progress(), [], []
        for step in reversed(hosts.once(lambda: progress_file.finished_steps(self._run))):
            cause = ""
            with hosts.together():
                try:
                    found = self._read(step, driver)
                except Damaged as damage:
                    cause = arrays.cause(damage)
            if not (cause := max(hosts.gather(cause))):
                progress = found
                break
            _log.warning(f"Checkpoint {step} is damaged: {cause}.")
            damaged.append(step)
            causes.append(cause)
        with hosts.together():
            if damaged and not progress.saved:
                raise InputError(
                    f"No checkpoint in {self._path} can be resumed. The newest is damaged: "
                    f"{causes[0]}. Nothing was changed. Restore it from a backup, or choose "
                    "another --workdir, where --init_from can start from this run's policy."
                )
        hosts.once(lambda: self._clear(damaged, progress.saved))
        if not progress.has_checksums:
            hosts.once(lambda: migrations.add_checksums(self._run))
        return progress

    def check_processes(self) -> None:
        """Refuses to resume with another number: each has games and a replay of its own."""
        for progress in list(progress_file.readable(self._run).values())[-1:]:
            if (saved := progress.processes) != hosts.count():
                run, noun = self._run, "processes" if saved > 1 else "process"
                raise InputError(
                    f"The run in {run} was saved by {saved} {noun}, and "
                    f"{hosts.count()} cannot resume it: each has its own share of the replay or "
                    f"the data. Use {saved}, or start a new --workdir with --init_from={run}."
                )

    def load_policy(self, which: str | int = "best", like: Tree = None) -> tuple[int, Tree]:
        """The step and the parameters of the "best" or "latest" policy, or of a given step.

        A run that has not been evaluated has its latest policy as its best. `like` has the shapes
        that the run's settings describe.
        """
        step, params = stored_policy.load(self._run, which)
        if like is not None and (differences := arrays.shape_differences(params, like)):
            raise InputError(
                f"The checkpoint in {self._run} is of another network than the run now has: "
                f"{differences[0]}. Undo any edit of its config.yaml or of the experiment's file."
            )
        return step, params

    def check_outputs(self, step: int, now: Named, member: int) -> None:
        """Refuses code under which one member's policy gives other outputs than it did."""
        given = {name: x[None] for name, x in now.items()}
        recorded_outputs.check(self._folder(step), given, slice(member, member + 1))

    def _try_saving(self) -> None:
        trial = self._run / _TRIAL
        try:
            arrays.save(trial / "arrays", {"zero": np.zeros(1)})
            arrays.load(trial / "arrays")
        except (OSError, ValueError) as error:
            raise InputError(
                f"A checkpoint cannot be saved in {self._run}: {arrays.cause(error)}. Make room "
                "if the disk is full, or move the run to another --workdir."
            ) from error
        finally:
            shutil.rmtree(trial, ignore_errors=True)

    def _parts(self, driver: Saveable, progress: Progress) -> list[Part]:
        folder, state = self._folder(driver.step), driver.state()
        # What an environment holds or gave may be infinite.
        learned = [x for name, x in state.items() if not name.startswith(("memory.", _GAMES))]
        if not members.finite(learned, driver.members).any():
            raise diverged(driver.step)
        policy, outputs = arrays.copied(driver.policy()), driver.outputs()
        digest, segments = arrays.sha256(policy), progress.segments
        unwritten: list[tuple[Segment, range]] = []
        if driver.frames:
            with _explained(folder):
                segments, unwritten = self._segments.plan(driver.frames, segments)
        progress.format_version = FORMAT_VERSION
        progress.saved, progress.params_sha256, progress.segments = driver.step, digest, segments
        if not hosts.is_primary():
            state = {name: x for name, x in state.items() if not name.startswith("learner.")}

        @_explained(folder)
        def write_segment(segment: Segment, values: Named) -> None:
            progress_file.begin(folder)
            self._segments.write(segment, values)

        @_explained(folder)
        def write_rest(_: Named) -> None:
            progress_file.begin(folder)
            if segments:
                self._segments.check_opens(segments[-1])
            if hosts.is_primary():
                arrays.save(folder / "policy", policy)
                stored_policy.read(folder, Progress(params_sha256=digest))
                recorded_outputs.save(folder, outputs)
            arrays.save_flat(folder / f"state{self._suffix}", state)
            arrays.load(folder / f"state{self._suffix}")

        parts = [Part(rows, functools.partial(write_segment, each)) for each, rows in unwritten]
        return [*parts, Part(range(0), write_rest)]

    @contextlib.contextmanager
    def _undone_on_error(self, step: int, earlier: list[Segment]) -> Iterator[None]:
        try:
            yield
        except (InputError, RunError):
            hosts.once(lambda: self.discard(step))
            self._segments.keep_only([*earlier, *hosts.once(self._segments_in_use)])
            raise

    def _read(self, step: int, driver: Saveable) -> Progress:
        folder = self._folder(step)
        progress = progress_file.read(folder)
        state = arrays.load(folder / "state", progress.has_checksums)
        if self._suffix:
            state |= arrays.load(folder / f"state{self._suffix}", progress.has_checksums)
        # An agent may have gained or lost a metric. A new one's running mean starts at 0.
        wanted = driver.state()
        if progress.format_version < 3:
            state = migrations.upgraded_state(state, wanted, step)
        means = {name: state.get(name, x) for name, x in wanted.items() if name.startswith(_MEANS)}
        state = {name: x for name, x in state.items() if not name.startswith(_MEANS)} | means
        # An action log has any length.
        log = [name for name in wanted.keys() & state.keys() if name.startswith(_GAMES)]
        games = {name: state[name] for name in log} if driver.training_envs else {}
        if differences := arrays.shape_differences(state, wanted | games):
            raise InputError(
                f"Checkpoint {step} in {self._path} was saved with other settings or other code: "
                f"{differences[0]}. Undo any edit of its config.yaml or of the experiment's file, "
                "or use a new --workdir."
            )
        stored_policy.read(folder, progress)
        driver.restore(state)
        stored_policy.check_digest(folder / "state", driver.policy(), progress)
        recorded_outputs.check(folder, driver.outputs())
        if driver.frames:
            self._segments.load(driver.frames, progress.segments, progress.has_checksums)
        return progress

    def _clear(self, damaged: list[int], resumed: int) -> None:
        """Sets aside the checkpoints that are damaged, and removes those never finished."""
        later = {s: f for s, f in progress_file.folders(self._run).items() if s > resumed}
        for step, folder in later.items():
            if step in damaged:
                aside = self._path / f"{step}.damaged"
                shutil.rmtree(aside, ignore_errors=True)
                folder.rename(aside)
            else:
                _log.warning(f"Checkpoint {step} was only half written.")
                shutil.rmtree(folder)
        if later:
            _log.warning(f"Falling back to step {resumed}.")

    def _remove_old(self, keep: int) -> None:
        kept = self._resumable()[-keep:]
        for step, folder in progress_file.folders(self._run).items():
            if not kept or step >= kept[0].saved:
                break
            # Any kept checkpoint may be the one resumed from, so each keeps its own best policy.
            if any(step == progress.best_step for progress in kept):
                for state in folder.glob("state*"):
                    shutil.rmtree(state, ignore_errors=True)
            else:
                (folder / progress_file.FILE).unlink(missing_ok=True)
                shutil.rmtree(folder)

    def _resumable(self) -> list[Progress]:
        found = progress_file.readable(self._run)
        return [found[step] for step in found if (self._folder(step) / "state").exists()]

    def _segments_in_use(self) -> list[Segment]:
        return [segment for progress in self._resumable() for segment in progress.segments]

    def _folder(self, step: int) -> Path:
        return self._path / str(step)


@contextlib.contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except Damaged as damage:
        raise RunError(
            f"The new checkpoint cannot be read back: {arrays.cause(damage)}. Earlier "
            "checkpoints are intact. Check the disk, or move the run to another --workdir."
        ) from damage
    except (OSError, ValueError) as error:  # TensorStore reports a full disk as the latter.
        raise RunError(
            f"Could not save to {folder}: {arrays.cause(error)}. Earlier checkpoints are "
            "intact. Make room, and run the same command again."
        ) from error


def diverged(step: int) -> Diverged:
    return Diverged(
        f"The loss or the parameters are not finite at step {step}. Earlier checkpoints are "
        "intact. Try a lower --learning_rate in a new --workdir."
    )
