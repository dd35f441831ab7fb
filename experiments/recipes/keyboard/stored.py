"""Keyboards and φ in a run folder. docs/keyboard.md gives their layout."""

import os
from typing import Any, NamedTuple

import jax
import numpy as np

from agents.settings import InputError
from agents.types import Tree
from experiments.recipes.keyboard import origins
from experiments.recipes.keyboard.settings import ArenaConfig
from experiments.storage.checkpoints import Checkpoints
from experiments.storage.run_folder import RunFolder

EXPERIMENT = "option_keyboard"


class Stored(NamedTuple):
    """A keyboard or a φ, whose arrays have a first axis of seeds, and its run's settings."""

    path: str
    values: dict[str, Any]
    step: int
    tree: Tree

    @property
    def seeds(self) -> int:
        return len(jax.tree.leaves(self.tree)[0])

    def seed(self, index: int) -> Tree:
        if not 0 <= index < self.seeds:
            raise InputError(f"{self.path} has the seeds 0 to {self.seeds - 1}, and no {index}.")
        return jax.tree.map(lambda x: x[index], self.tree)

    def for_study(self, arena: ArenaConfig, num_seeds: int) -> Tree:
        """Its first `num_seeds` seeds. If it has only one, that is repeated."""
        origins.check_fits(self.path, origins.from_values(self.values), arena)
        if "policy_weights" in self.tree and (function := self.values.get("cumulants")):
            raise InputError(
                f"{self.path} was trained on the cumulant function {function}, and the studies "
                "need Scavenger's own cumulants or a learned φ. Use it with load_keyboard."
            )
        if 1 < self.seeds < num_seeds:
            raise InputError(
                f"{self.path} has {self.seeds} seeds, fewer than --num_seeds={num_seeds}. "
                "Ask for no more, or give a run of one seed for all to share."
            )
        return jax.tree.map(lambda x: x[np.arange(num_seeds) % self.seeds], self.tree)


def load(
    path: str | os.PathLike[str], part: str | None = None, checkpoint: str | int = "latest"
) -> Stored:
    """The keyboard or φ named `part`; by default the run's keyboard, or else its φ."""
    folder = RunFolder(path)
    values = folder.stored_values()
    if values["experiment"] != EXPERIMENT or values["preset"] in ("atari", "universal", "trip"):
        raise InputError(
            f"{folder.path} holds no keyboard or φ for Scavenger: it is a run of "
            f"{values['experiment']} ({values['preset']})."
        )
    # An earlier checkpoint has the later stages untrained, which nothing in it would show.
    if not folder.summary() and not str(checkpoint).isdecimal():
        raise InputError(f"{folder.path} has not finished. Run its command again to resume it.")
    step, policy = Checkpoints(folder.path).load_policy(checkpoint)
    parts = {name: tree for name, tree in policy.items() if "params" in tree}
    if "phi" in parts.get("keyboard", {}):
        parts.setdefault("phi", parts["keyboard"]["phi"])
    if len(phis := [tree for tree in parts.values() if "policy_weights" not in tree]) == 1:
        parts.setdefault("phi", phis[0])
    name = part.strip().lower() if part else "keyboard" if "keyboard" in parts else "phi"
    if name not in parts:
        message = f"{folder.path} holds no {name}. It has {', '.join(sorted(parts))}."
        if name == "phi" and len(phis) > 1:
            message += " Take one out with load_phi(path, part=NAME).save(new_path)."
        raise InputError(message)
    return Stored(str(folder.path), values, step, parts[name])
