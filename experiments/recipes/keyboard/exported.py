"""Keyboards and φ as models to export. Every format has the same inputs and outputs."""

from typing import Any

import jax
import numpy as np

from agents.keyboard import gpe
from agents.keyboard.episodes import unroll
from agents.types import Network, Tree
from envs.scavenger import Scavenger
from experiments.formats.model import Arrays, Model
from experiments.recipes.keyboard import parts
from experiments.recipes.keyboard.settings import ArenaConfig
from experiments.recipes.keyboard.stored import Stored
from experiments.runtime import arrays
from experiments.runtime.versions import FORMAT_VERSION

_EXAMPLES = 32


def of_stored(saved: Stored, seed_index: int) -> Model:
    origin = {"step": saved.step, "seed_index": seed_index, "config": saved.values}
    return of_part(saved.seed(seed_index), saved.arena, origin)


def of_part(part: Tree, arena: ArenaConfig, origin: dict[str, Any]) -> Model:
    """`part` is one seed of a keyboard or a φ, as a run stores it."""
    params, seen = part["params"], _arenas(arena.make())
    metadata = origin | {
        "env": "Scavenger",
        "preprocessing": "The observation's arena, as float32.",
        "action_meanings": list(Scavenger.action_meanings),
        **vars(arena),
    }
    if "policy_weights" in part:
        weights = np.asarray(part["policy_weights"])
        metadata["cumulants"] = "a learned phi" if "phi" in part else "the kinds of object"
        return _keyboard(parts.keyboard_network(params, weights), params, weights, seen, metadata)
    apply = parts.phi_network(params)[0].apply

    def phi(params: Tree, inputs: Arrays) -> Arrays:
        return {"phi": apply(params, inputs["observation"])}

    return Model(phi, params, {"observation": seen}, metadata | _identity(params))


def _keyboard(
    network: Network, params: Tree, weights: np.ndarray, seen: np.ndarray, metadata: dict[str, Any]
) -> Model:
    def serve(params: Tree, inputs: Arrays) -> Arrays:
        features = network.apply(params, inputs["observation"])
        values = jax.vmap(gpe)(features, inputs["w"])
        return {"successor_features": features, "action": values.max(axis=1).argmax(axis=1)}

    w = np.random.default_rng(0).normal(size=(len(seen), weights.shape[1])).astype(np.float32)
    metadata = metadata | _identity(params) | {"policy_weights": weights.tolist()}
    return Model(serve, params, {"observation": seen, "w": w}, metadata)


def _identity(params: Tree) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, "params_sha256": arrays.sha256(params)}


def _arenas(env: Scavenger) -> np.ndarray:
    """Moments from an episode of random play."""
    actions = np.random.default_rng(0).integers(env.num_actions, size=_EXAMPLES)
    play = jax.jit(lambda key: unroll(env, env.reset(key), lambda _, action: action, actions))
    return np.asarray(play(jax.random.key(0))[1].arena)
