"""Shrink-and-perturb resets (D'Oro et al., 2023), and BBF's horizon (Schwarzer et al., 2023).

Both follow the count of updates alone, so a resumed run has them at the same places.
"""

import re

import jax
import jax.numpy as jnp
from jax import Array

from agents.dqn.config import DQNConfig
from agents.networks.modules import weights_of, with_weights
from agents.settings import InputError
from agents.types import Tree

# A layer with one of these in its name keeps a part of its weights.
_TORSO = "conv", "torso", "encoder", "input", "transition"


def since_reset(config: DQNConfig, updates: Tree) -> Tree:
    """The updates since the last reset, or since the start, once so many have been made."""
    if not config.resets:
        return updates
    return updates - config.reset_updates * jnp.minimum(
        updates // config.reset_updates, config.resets
    )


def horizon(config: DQNConfig, updates: Tree) -> tuple[Array, Array]:
    """n and γ. Over `horizon_updates`, n and 1 − γ move to their final values by equal ratios."""
    done = jnp.minimum(since_reset(config, updates) / config.horizon_updates, 1)

    def between(first: Tree, last: Tree) -> Array:
        return first * (last / first) ** done

    n = jnp.round(between(config.initial_n_step, config.n_step)).astype(jnp.int32)
    return n, 1 - between(1 - config.initial_discount, 1 - config.discount)


def shrunk_and_perturbed(params: Tree, fresh: Tree, keep: Tree) -> Tree:
    """The torso's weights become keep × old + (1 − keep) × fresh, and all others fresh."""
    old, is_torso = weights_of(params), re.compile("|".join(_TORSO), re.IGNORECASE).search
    kept = jax.tree.map_with_path(lambda path, _: bool(is_torso(jax.tree_util.keystr(path))), old)
    if not (isinstance(keep, jax.Array) or keep == 0 or any(jax.tree.leaves(kept))):
        raise InputError(
            f"A reset keeps a part of the layers whose names have {', '.join(_TORSO)}, and the "
            "network has none. Name its first layers so, or set `reset_keep=0`."
        )

    def mixed(is_kept: bool, x: Array, new: Array) -> Array:
        return (keep * x + (1 - keep) * new).astype(x.dtype) if is_kept else new

    return with_weights(params, jax.tree.map(mixed, kept, old, weights_of(fresh)))
