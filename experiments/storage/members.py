"""Runs that hold several members: seeds, or values of a setting, that were trained side by side.

`run.json` lists each member's own settings. Its policy has them on the first axis of every array.
"""

import logging
from typing import Any

import jax
import numpy as np

from agents.settings import InputError
from agents.types import Tree
from experiments.storage.run_folder import RunFolder


def pick(tree: Tree, index: int) -> Tree:
    return jax.tree.map(lambda x: x[index], tree)


def means(each: dict[str, np.ndarray], left_out: np.ndarray) -> dict[str, Any]:
    """Metrics [members] as a line has them: their means, and under `seeds` each member's.

    With a member `left_out` there are no means, since the others' would flatter the method.
    """
    seeds = {
        name: np.ma.masked_where(left_out | ~np.isfinite(values), values).tolist()
        for name, values in each.items()
    }
    known = {name: [x for x in values if x is not None] for name, values in seeds.items()}
    whole = {name: float(np.mean(x)) for name, x in known.items() if x and not left_out.any()}
    return whole | {"seeds": seeds}


def merged(line: dict[str, Any], more: dict[str, Any]) -> dict[str, Any]:
    seeds = line.get("seeds", {}) | more.get("seeds", {})
    return line | more | ({"seeds": seeds} if seeds else {})


def finite(leaves: list[np.ndarray], members: int) -> np.ndarray:
    """For each member, whether all its values are finite."""
    found = np.ones(members, bool)
    for leaf in leaves:
        found &= np.isfinite(leaf).reshape(members, -1).all(axis=1)
    return found


def pick_settings(folder: RunFolder, listed: list[dict[str, Any]], index: int | None) -> Tree:
    """Those of the member `index`. With None, the first's."""
    if not 0 <= (index or 0) < len(listed):
        has = f"{len(listed)} seeds, from 0 to {len(listed) - 1}" if listed[1:] else "one seed"
        raise InputError(f"There is no seed_index {index}: {folder.path} has {has}.")
    if index is None and listed[1:]:
        logging.getLogger(__name__).info(
            f"{folder.path} has {len(listed)} seeds. This is the policy of seed_index 0."
        )
    return listed[index or 0]


def first_policy(folder: RunFolder, policy: Tree) -> Tree:
    pick_settings(folder, listed := folder.description().get("members", [{}]), None)
    return pick(policy, 0) if listed[1:] else policy
