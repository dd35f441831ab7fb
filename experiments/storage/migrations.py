"""Everything that opens the run folders of earlier formats. It loads no JAX, as a report needs."""

import contextlib
import functools
import hashlib
import json
import logging
import os
import re
import shutil
from collections.abc import Callable, Collection, Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from envs.datasets.reader import Keep, Reader
from experiments.settings.config import Settings
from experiments.storage import checksums, paths, progress
from experiments.storage.checked_files import Damaged

if TYPE_CHECKING:
    from experiments.storage.run_folder import RunFolder

# Each setting's name in format 1. The hash in a default folder's name is still made of these.
FORMER_NAMES = {"optimize_for": "path", "image_keys": "image_key"}
# A user's own experiment may have a setting called `path`, so each goes by one stored beside it.
_BESIDE = {"optimize_for": "replay_on", "image_keys": "instruction_key"}
# Format 1 has no checksum, but it wrote every setting. These came last, by program or by study.
_LAST_IN_FORMAT_1 = {
    "dqn_atari": "bfloat16",
    "dqn_cartpole": "bfloat16",
    "sequence_policy": "keras_weights",
    "option_keyboard keyboard": "phi",
    "option_keyboard phi": "phi_steps",
    "option_keyboard transfer": "episodes",
    "option_keyboard learned_phi": "phi",
    "option_keyboard coverage": "eval_episodes",
    "option_keyboard basis": "w",
    "option_keyboard player": "episodes",
    "option_keyboard atari": "eval_epsilon",
}
_ARRAY_NAMES = {
    r"^games\.now\.state\.0": "games.state",
    r"^games\.now\.step": "games.time_step",
    r"^learner\.means": "learner.metrics",
    r"^learner\.clipped": "learner.agent.clipped",
}
_UNUSED_ARRAYS = r"games\.(now|reward|actions$)|learner\..*optimizer\."

_ORBAX_ARRAYS = "ocdbt.process_0"

Named = dict[str, np.ndarray]


def renamed(values: Mapping[str, Any]) -> dict[str, Any]:
    """A run's stored settings, under today's names.

    >>> renamed({"path": "cpu", "replay_on": "auto"}), renamed({"path": "maze.txt"})
    ({'optimize_for': 'cpu', 'replay_on': 'auto'}, {'path': 'maze.txt'})
    """
    absent = (new for new, other in _BESIDE.items() if other in values and new not in values)
    names = {FORMER_NAMES[new]: new for new in absent}
    values = {names.get(name, name): value for name, value in values.items()}
    return values


def cut_short(values: Mapping[str, Any], data: bytes) -> str:
    """What is wrong with the end of a `config.yaml` of format 1, if anything."""
    experiment, study = f"{values['experiment']}", f"{values['experiment']} {values['preset']}"
    last = _LAST_IN_FORMAT_1.get(experiment) or _LAST_IN_FORMAT_1.get(study)
    if last and last not in values:
        return f"is cut short, and has no {last}"
    return "" if data.endswith(b"\n") else "is cut short within its last line"


def stored_values(folder: "RunFolder") -> dict[str, Any]:
    """A run outside Atari from before --image_layout keeps its reading of observations."""
    values = folder.stored_values()
    is_earlier = "env_args" in values and not values.keys() & {"image_layout", "noop_max"}
    if is_earlier and (spec := folder.description().get("env_spec")):
        values["observation_spec"] = json.dumps(spec["observation"])
    return values


def kept_preset(folder: "RunFolder", presets: Container[str]) -> str:
    """That of a run which keeps its spec, since the default follows today's spec. Otherwise ""."""
    try:
        values = stored_values(folder) if folder.holds_run() else {}
    except Damaged:  # Training names the damage, and --show_config is its remedy.
        return ""
    is_kept = values.get("observation_spec") and values["preset"] in presets
    return values["preset"] if is_kept else ""


def later_defaults(experiment: str, name: str, preset: Settings) -> dict[str, Any]:
    """A run of format 1 had the default of each later setting, whatever its preset says now."""
    known = {key for form in _format1_forms(experiment, name) for key in form}
    defaults = preset.defaults().flat()
    return {k: v for k, v in defaults.items() if k not in known and v != preset.flat()[k]}


def earlier_path(
    settings: Settings,
    given: Collection[str],
    path: Path,
    folder_for: Callable[[dict], "RunFolder"],
) -> Path:
    """`path`, unless the same command began a run when its preset had the values of format 1.

    `folder_for` gives the command's default folder, from its preset's values.
    """
    for before in _format1_forms(settings.experiment, settings.preset)[:1]:
        defaults = settings.defaults().flat()
        if (earlier := folder_for(defaults | before)).path != path and earlier.holds_run():
            stored = defaults | earlier.stored_values()
            named = (name for name in given if name not in settings.may_change)
            if all(stored.get(name) == settings.flat()[name] for name in named):
                return earlier.path
    return path


def upgraded_description(folder: "RunFolder", description: dict[str, Any]) -> dict[str, Any]:
    """For a folder of format 1, which has no `run.json`, as much as can be known."""
    if "preset_values" in description:
        return description | {"preset_values": renamed(description["preset_values"])}
    values = folder.stored_values()
    forms = _format1_forms(values["experiment"], values["preset"]) or [{}]
    # A preset may have had several forms. The run's is the one nearest to its settings.
    nearest = max(forms, key=lambda form: sum(values.get(k) == v for k, v in form.items()))
    known: dict[str, Any] = {"preset_values": nearest}
    if "eval_epsilon" in values:
        # They load JAX and EnvPool, which a report of newer runs does without.
        from envs.atari import AtariConfig
        from envs.cartpole import CartPoleConfig

        kind: Any = AtariConfig if "env" in values else CartPoleConfig
        env = kind(**{name: values[name] for name in vars(kind()).keys() & values.keys()})
        known["protocol"] = env.protocol() | {"epsilon": values["eval_epsilon"]}
    return known | description


def upgraded_state(state: Named, wanted: Named, step: int) -> Named:
    """The arrays of a checkpoint of format 1 or 2, under the names that `wanted` has."""
    for old, new in _ARRAY_NAMES.items():
        state = {re.sub(old, new, name): x for name, x in state.items()}
    state = {k: x for k, x in state.items() if k in wanted or not re.match(_UNUSED_ARRAYS, k)}
    if "games.slots" in wanted and "games.slots" not in state:
        # Format 1 has one generation of environments, and an action log of a fixed length.
        generation, sent = state["games.counters"][:2]
        state["games.actions"] = state["games.actions"][:sent]
        state["games.slots"] = np.broadcast_to([[generation], [0]], wanted["games.slots"].shape)
    for name in wanted.keys() - state.keys():
        if name.endswith(".last_update"):
            has_begun = state[name.removesuffix("last_update") + "updates"] > 0
            state[name] = (has_begun * step).astype(np.int32)
        elif name == "games.actions_played":
            # They were not counted. A negative count stays negative, and is not logged.
            state[name] = np.full_like(wanted[name], -(2**31))
        elif name.startswith("games.faults.") or name == "step":
            state[name] = np.full_like(wanted[name], step if name == "step" else 0)
    return state


def add_checksums(run: Path) -> None:
    """To the arrays of format 1, which later checkpoints share. Strayed ones are copied in."""
    parts = [*run.glob("checkpoints/replay*/*")]
    for folder in progress.folders(run).values():
        parts += [folder / "policy", *folder.glob("state*")]
    for part in parts:
        if part.is_dir() and not (part / checksums.FILE).exists():
            if arrays := _strayed(part):
                shutil.copytree(arrays, part / ".copy", copy_function=_copy, dirs_exist_ok=True)
                (part / ".copy").rename(part / _ORBAX_ARRAYS)
            checksums.write(part)


def check_has_arrays(path: Path) -> None:
    if not ((path / _ORBAX_ARRAYS).exists() or _strayed(path)):
        raise Damaged(
            path,
            "holds no arrays (if an earlier qdeck wrote the run under a path with a backslash, "
            "move it back there)",
        )


def warn_of_strayed(path: Path) -> None:
    if elsewhere := _strayed(path):
        logging.getLogger(__name__).warning(
            f"This run's arrays are outside its folder, under {elsewhere.parents[3]}. Keep "
            "both folders where they are until you resume or extend the run."
        )


@contextlib.contextmanager
def with_manifest(path: Path) -> Iterator[Path]:
    """A stand-in for an Orbax folder that has no manifest, as format 1 left under some paths.

    One process wrote all the arrays, so its own manifest can take the place of the missing one.
    """
    arrays = _strayed(path) or path / _ORBAX_ARRAYS
    with paths.scratch() as links:
        for entry in (*path.glob("_*"), *path.glob("commit_success.txt"), *arrays.iterdir()):
            Path(links, entry.name).symlink_to(entry.resolve())
        yield Path(links)


def has_early_data(origin: Mapping[str, Any]) -> bool:
    """Whether a run stored only a digest of the list of episodes, and none of their contents."""
    return "info_sha256" in origin


def has_same_first_actions(
    reader: Reader, origin: Mapping[str, Any], keys: Sequence[str], keep: Keep
) -> bool:
    """Some such runs also stored a digest of the actions of their first episode."""
    if "first_actions_sha256" not in origin:
        return True
    chunks = reader.chunks(origin["splits"][0])
    first = next((each for chunk in chunks for each in reader.read(chunk, keys, keep)), None)
    actions = b"".join(first.columns[key].tobytes() for key in keys) if first else b""
    return hashlib.sha256(actions).hexdigest() == origin["first_actions_sha256"]


@functools.cache
def _format1_forms(experiment: str, preset: str) -> list[dict[str, Any]]:
    """The values of each form of a preset, as they were when folders had that format."""
    file = Path(__file__).with_name("format1_presets.jsonl")
    lines = map(json.loads, file.read_bytes().splitlines())
    own = (x for x in lines if (x["experiment"], x["preset"]) == (experiment, preset))
    return [renamed(x["values"]) for x in own]


def _strayed(path: Path) -> Path | None:
    """The folder outside `path` in which format 1 left its arrays, if it did.

    It gave Orbax the run's own path, in which TensorStore took a backslash for a slash.
    """
    if (path / _ORBAX_ARRAYS).exists():
        return None
    for spelling in (os.path.abspath(path), os.path.realpath(path)):
        arrays = Path(spelling.replace("\\", "/") + ".orbax-checkpoint-tmp", _ORBAX_ARRAYS)
        if arrays.is_dir():
            return arrays
    return None


def _copy(source: str, target: str) -> None:
    with open(shutil.copyfile(source, target), "rb") as file:
        os.fsync(file.fileno())
