"""`experiments.evaluate` on recorded episodes: each dimension's error, and a plot."""

import itertools
import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from agents import specs
from agents.settings import InputError
from envs.datasets.reader import Episode, Reader, keep_all
from experiments.recipes.sequence import accuracy, episode_filter, identity, keys, readers
from experiments.recipes.sequence.demonstrations import Demonstrations
from experiments.recipes.sequence.policy import Policy
from experiments.settings.commands import Evaluation
from experiments.storage import migrations, outputs
from experiments.storage.run_folder import local

_PLOTS = (".png", ".svg", ".pdf")
_PLOT_COLUMNS = 4

_log = logging.getLogger(__name__)


def score(
    policy: Policy, evaluation: Evaluation, data: str, split: str, plot: str, sentence_encoder: str
) -> dict[str, Any]:
    """Over every step of `evaluation.episodes` episodes, which its seed draws."""
    if plot and Path(plot).suffix.lower() not in _PLOTS:
        raise InputError(f"--plot must end in {', '.join(_PLOTS)}, and {plot} does not.")
    if plot:
        outputs.check(local(plot))
    episodes, split = open_episodes(policy, data, split, sentence_encoder)
    compared = []
    for episode in itertools.islice(_shuffled(episodes, evaluation.seed), evaluation.episodes):
        steps = accuracy.cases(policy, episodes.convert(episode), np.flatnonzero(episode.mask))
        comparison = accuracy.compare(policy, steps, policy.config["batch_size"])
        compared.append((episode.name, comparison))
    if not (parts := [part for _, part in compared if part]):
        raise InputError(f"No episode in {split} of {episodes.reader.path} has an action.")
    names = _dimensions(episodes)
    if plot:
        _draw(parts[0], names, compared[0][0], local(plot))
    whole = accuracy.Comparison(*map(np.concatenate, zip(*parts, strict=True)))
    return {
        "data": str(episodes.reader.path),
        "split": split,
        "episodes": len(parts),
        "steps": len(whole.recorded),
        **whole.summary(policy.interface.action),
        "dimensions": [
            {"name": name, "action_error": float(own), "baseline_error": float(of_mean)}
            for name, own, of_mean in zip(names, *whole.errors(), strict=True)
        ],
    }


def open_episodes(
    policy: Policy, data: str, split: str, encoder: str
) -> tuple[Demonstrations, str]:
    """Those to score, and their split. Each argument may be empty, as its flag may."""
    config, interface = policy.config, policy.interface
    if not data and not local(config["data"]).exists():
        raise InputError(f"The run's data are not at {config['data']}. Give --data=PATH.")
    data, run_data = data or config["data"], config.get("data", "")
    in_place = "splits" in interface.origin and local(data).resolve() == local(run_data).resolve()
    early = in_place and migrations.has_early_data(interface.origin)
    colors = config.get("encoded_colors", "auto")
    reader = readers.open_reader(data, colors=colors, trust_meta=early)
    used = keys.of_run(reader.fields, interface)
    _check_shapes(reader, used, policy)
    # The run's splits and its filter say nothing of other data.
    keep = episode_filter.parse(config.get("episode_filter", ""))
    own = identity.matches(reader, interface.origin, used, keep)
    if in_place and not own and not split.strip():
        raise InputError(
            f"{reader.path} has changed since the run began, so it is unknown which episodes were "
            "held out. Choose the episodes with --split."
        )
    named = "".join([name for name in readers.HELD_OUT if name in reader.splits][:1])
    training, held_out = interface.origin["splits"] if own else ("train", named)
    if own and not (split or held_out):
        _log.warning(
            "The run held nothing out, so these errors are on episodes that it learned from."
        )
    split = split.strip() or held_out or training
    is_text = used.instruction and reader.fields[used.instruction].is_text
    return Demonstrations(
        reader,
        reader.chunks(split),
        used,
        keep if own else keep_all,
        interface.open_encoder(encoder) if is_text else None,
        config["image_size"] if config.get("resize_on_load") else 0,
    ), split


def _check_shapes(reader: Reader, used: keys.Keys, policy: Policy) -> None:
    interface, seen = policy.interface, policy.interface.observation
    wanted = [seen[name].shape for name in specs.cameras(seen)]
    wanted += [field.shape for field in interface.action.values()]
    wanted += [(size,) for size in interface.state_keys().values()]
    for key, shape in zip([*used.images, *used.actions, *used.state], wanted, strict=True):
        found = reader.fields[key].shape
        if shape != ((math.prod(found),) if key in used.state else found):
            raise InputError(
                f"{key} is {list(found)} in {reader.path}, and the policy learned from "
                f"{list(shape)}. Choose other --data."
            )


def _shuffled(data: Demonstrations, seed: int) -> Iterator[Episode]:
    for chunk in np.random.default_rng(seed).permutation(len(data)).tolist():
        yield from (episode for episode in data.read(chunk) if episode.mask.any())


def _dimensions(data: Demonstrations) -> list[str]:
    names: list[str] = []
    for key in data.keys.actions:
        field, name = data.reader.fields[key], keys.action_name(key)
        size = math.prod(field.shape)
        names += field.names or ([f"{name}[{at}]" for at in range(size)] if size > 1 else [name])
    return names


def _draw(episode: accuracy.Comparison, names: list[str], title: str, path: Path) -> None:
    # Matplotlib takes half a second to import.
    from matplotlib.figure import Figure

    columns = min(len(names), _PLOT_COLUMNS)
    rows = math.ceil(len(names) / columns)
    canvas = Figure(figsize=(max(6.4, 3.2 * columns), 1.2 + 1.7 * rows), layout="constrained")
    for index, name in enumerate(names):
        axes = canvas.add_subplot(rows, columns, index + 1)
        axes.plot(episode.recorded[:, index], color="0.6", linewidth=2.5, label="recorded")
        axes.plot(episode.predicted[:, index], color="C3", linewidth=1, label="predicted")
        axes.set_title(name, fontsize="medium", parse_math=False)
    canvas.axes[0].legend(fontsize="small")
    canvas.suptitle(Path(title).name, parse_math=False)
    canvas.supxlabel("Step")
    with outputs.written(path) as draft:
        canvas.savefig(draft, dpi=110)
