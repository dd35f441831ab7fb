"""What a run's own folder does not say of its method: its label, its pretraining and its sweep."""

import collections
import dataclasses
import fnmatch
import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from agents.settings import InputError
from experiments.reporting import results
from experiments.reporting.results import Result
from experiments.reporting.wording import printable
from experiments.settings import entry
from experiments.storage import run_folder

HELP = (
    "NAME=FOLDER names the method whose runs are in that folder, which may be a pattern with *. "
    "Repeat it for each method, and for each folder of one."
)

_OF_THE_RUN = (
    *("state", "note", "path", "env", "steps", "seconds", "curves", "scores", "others"),
    *("trial", "is_tuned", "is_aside"),
)


class Label(NamedTuple):
    """`folders` are those of its runs, resolved."""

    name: str
    folders: frozenset[Path]


def find(paths: results.Paths, texts: Sequence[str]) -> tuple[list[Path], list[Label]]:
    """The folders of the runs in `paths` and in the labels' folders, and the labels."""
    folders, labels = results.find(paths) if paths or not texts else [], []
    for text in texts:
        name, own = _label(text)
        labels.append(Label(name, frozenset(folder.resolve() for folder in own)))
        folders += own
    for label in labels:
        for other in (x for x in labels if x.name != label.name and x.folders & label.folders):
            if not (other.folders < label.folders or label.folders < other.folders):
                raise InputError(
                    f"{min(other.folders & label.folders)} has two labels, “{label.name}” and "
                    f"“{other.name}”. Give it one."
                )
    unique = {folder.resolve(): None for folder in folders}
    typed = {folder.resolve(): folder for folder in reversed(folders)}
    return [typed[folder] for folder in unique], labels


def _label(text: str) -> tuple[str, list[Path]]:
    """Both a name and a folder may hold an =, so the first split that names a folder is taken."""
    for at in (at for at, character in enumerate(text) if character == "="):
        name, folder = " ".join(text[:at].split()), text[at + 1 :].strip()
        if name and folder and (found := _matching(run_folder.local(folder))):
            return printable(name), found
    raise InputError(
        f"--label={text} must be a name, =, and a folder with runs, as --label=Ours=runs/a. "
        "A * in the folder matches any text."
    )


def _matching(pattern: Path) -> list[Path]:
    """A sweep's point that has not started matches too, though it has no folder."""
    if pattern.is_dir():
        return results.find([pattern])
    top = Path(*itertools.takewhile(lambda part: "*" not in part, pattern.parts))
    depth, wanted = len(pattern.parts), str(pattern).replace("[", "[[]")
    found = results.below(top)
    return [x for x in found if fnmatch.fnmatchcase(str(Path(*x.parts[:depth])), wanted)]


def completed(runs: Sequence[Result], labels: Sequence[Label] = ()) -> list[Result]:
    """The runs, ready for `organise`."""
    results.name_versions(runs)
    _join_pretrainings(runs)
    found = list(_placed(runs))
    order = list(dict.fromkeys(label.name for label in labels))
    # Of two labels, the one for fewer folders is meant.
    by_size = sorted(labels, key=lambda label: -len(label.folders))
    named = {folder: label.name for label in by_size for folder in label.folders}
    for run in found if labels else ():
        if name := named.get(run.path.resolve()):
            run.label, run.place = name, order.index(name)
    confirmed = {run.sweep for run in found if run.is_tuned and not run.is_aside}
    for run in found:
        run.is_aside |= run.trial is not None and run.sweep in confirmed
    _narrow_swept([run for run in found if run.label and not run.is_aside])
    return found


def _narrow_swept(labelled: Sequence[Result]) -> None:
    """Of the settings that a sweep varies, keeps those that vary within a label and an env."""
    words = collections.defaultdict(list)
    for run in labelled:
        words[run.label, run.sweep, run.env].append(set(run.recipe[1:]))
    varied: dict[str, set[str]] = collections.defaultdict(set)
    for (label, *_), each in words.items():
        varied[label] |= {
            x[2:].partition("=")[0] for x in set.union(*each) - set.intersection(*each)
        }
    for run in labelled:
        varied[run.label] -= {"init_from", "eval_epsilon", *run.protocol}
    for run in labelled:
        run.swept = frozenset(varied[run.label])


def _placed(runs: Sequence[Result]) -> Iterator[Result]:
    """A point with no readable settings takes those of one that differs only in seed and env."""
    siblings = collections.defaultdict(list)
    for run in runs:
        if run.experiment and run.recipe:
            siblings[run.recipe].append(run)
    for run in runs:
        if run.experiment or not (alike := siblings.get(run.recipe)):
            yield run
            continue
        first = max(alike, key=lambda each: each.env == run.env)
        models = [x for x in alike if (x.path, x.seed) == (first.path, first.seed)]
        for seed, model in ((seed, model) for seed in run.seeds for model in models):
            is_many = len(run.seeds) * len(models) > 1
            yield dataclasses.replace(
                model,
                name=f"{run.name} [seed={seed}]" if is_many else run.name,
                folder=run.name if is_many else "",
                game=model.game if model.env == run.env else run.env,
                **{name: getattr(run, name) for name in _OF_THE_RUN},
                seed=seed,
                protocol=model.protocol | run.protocol,
                changes={**model.changes},
            )


def _join_pretrainings(runs: Sequence[Result]) -> None:
    """Runs whose `init_from` are repeats of one method get one value for it, as runs/seed=*."""
    by_game = collections.defaultdict(list)
    groups: dict[tuple[str, str], list[Result]] = collections.defaultdict(list)
    for run in runs:
        if source := run.values.get("init_from"):
            run.source = source
            by_game[_pretraining(source, run)].append(run)
    for (settings, game), own in by_game.items():
        # Where each game has its own pretraining, the method spans the games.
        groups[settings, "" if all(run.game == game for run in own) else game] += own
    used: set[str] = set()
    for group in groups.values():
        paths = sorted({run.source for run in group})
        start = _shared_start(paths)
        end = _shared_start([path[len(start) :][::-1] for path in paths])[::-1]
        name = f"{start}*{end}" if paths[1:] else start
        used.add(name := f"{paths[0]} and {len(paths) - 1} alike" if name in used else name)
        for run in group:
            run.values["init_from"] = run.changes["init_from"] = name


def _shared_start(texts: Sequence[str]) -> str:
    columns = itertools.takewhile(lambda x: len(set(x)) == 1, zip(*texts, strict=False))
    return "".join(column[0] for column in columns)


def _pretraining(source: str, run: Result) -> tuple[str, str]:
    """What a source has in common with its other seeds: its settings, and its game."""
    # It loads Orbax, which would double the memory of every report.
    from experiments.storage import shared

    try:
        path, checkpoint = shared.checkpoint_of(source)
        # The path is from where the training command ran, which is often above its --workdir.
        places = (top / run_folder.local(path) for top in (Path(), *run.path.absolute().parents))
        folder = next(place for place in places if (place / "config.yaml").is_file())
        first, *_ = results.described(folder)
    except (StopIteration, *entry.EXPECTED):
        return source, ""
    results.name_versions([first])
    if earlier := first.values.get("init_from"):
        first.values["init_from"] = earlier == source or _pretraining(earlier, first)
    facts = first.experiment, first.preset, first.values, first.protocol, checkpoint
    return json.dumps(facts, sort_keys=True), first.game
