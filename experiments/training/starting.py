"""What a run starts from: another run's parameters, or its own under a longer schedule."""

import logging
from collections.abc import Callable

from agents.settings import InputError
from agents.types import Tree
from experiments.settings import config
from experiments.storage import arrays, members, shared
from experiments.storage.checkpoints import Checkpoints
from experiments.storage.run_folder import RunFolder
from experiments.training.driver import Driver


def from_run(path: str, own: Tree, partial: bool, adapt: Callable[[Tree], Tree]) -> Tree:
    """The policy that `--init_from` names, in the form of `own`.

    With `partial`, a layer that is not there with the same name and shapes stays as in `own`.
    Before that, `adapt` may reshape the layers that its driver knows how to.
    """
    run, checkpoint = shared.checkpoint_of(path)
    with shared.opened(run) as folder:
        (source := RunFolder(folder)).stored_values()
        policy = Checkpoints(folder).load_policy(checkpoint)[1]
        policy = adapt(members.first_policy(source, policy))
    if not (differences := arrays.shape_differences(policy, own)):
        return policy
    if not partial:
        raise InputError(
            f"--init_from={path} has another network: {differences[0]}. Give the "
            "environment and the network's settings as in its config.yaml, or add --init_partial "
            "to load the layers that fit."
        )
    there, here = _layers(policy), _layers(own)
    fit = [name for name in here if _shapes(there.get(name, {})) == _shapes(here[name])]
    if not fit:
        raise InputError(
            f"No layer of --init_from={path} fits. It has {', '.join(there)}, and this "
            f"network has {', '.join(here)}."
        )
    groups = {
        f"Loaded from {path}": fit,
        "Left at their initial values": [name for name in here if name not in fit],
        "Not loaded": [name for name in there if name not in fit],
    }
    lines = [f"{title}: {', '.join(names)}." for title, names in groups.items() if names]
    logging.getLogger(__name__).warning("\n".join(lines))
    layers = here | {name: there[name] for name in fit}
    return arrays.unflatten(own, {k: x for layer in layers.values() for k, x in layer.items()})


def _layers(params: Tree) -> dict[str, dict[str, Tree]]:
    """Arrays that share a parent are a layer. A bias is of no use without its kernel."""
    layers: dict[str, dict[str, Tree]] = {}
    for name, leaf in arrays.flatten(params).items():
        layers.setdefault(name.rpartition(".")[0] or name, {})[name] = leaf
    return layers


def _shapes(layer: dict[str, Tree]) -> dict[str, Tree]:
    return {name: (leaf.shape, leaf.dtype) for name, leaf in layer.items()}


def warn_of_new_length(folder: RunFolder, settings: config.Settings, driver: Driver) -> None:
    """A schedule jumps when its length changes, as it may when a run is extended."""
    values, stored = settings.flat(), folder.stored_values()
    for name in settings.declared("whole_run"):
        before, now = (each.get(name) or each[settings.length_flag] for each in (stored, values))
        if before == now:
            continue
        old, new = (driver.learning_rate(settings.replace(**{name: n})) for n in (before, now))
        if old is not None and old == new:
            continue
        effect = "its schedule jumps"
        if old is not None and new is not None:
            verb = "raises" if new > old else "lowers"
            effect = f"that {verb} the learning rate from {old:.3g} to {new:.3g}"
        advice = f" To avoid that, stop and add --{name}={before} --workdir={folder.path}."
        logging.getLogger(__name__).warning(
            f"--{name} was in effect {before:,} and is now {now:,}: {effect}."
            + ("" if values[name] else advice)
        )
