"""Keyboards and φ as models to export. Every format has the same inputs and outputs."""

from typing import Any

import jax
import numpy as np

from agents.keyboard.episodes import unroll
from agents.keyboard.gpi import gpi_actions
from agents.types import Tree
from envs.scavenger import Scavenger
from experiments.formats.model import Arrays, Model
from experiments.recipes.keyboard import origins, parts
from experiments.runtime import arrays
from experiments.runtime.versions import FORMAT_VERSION

_EXAMPLES = 32


def make_model(part: Tree, config: dict[str, Any], **facts: Any) -> Model:
    """`part` is one seed of a keyboard or a φ, as a run stores it. `facts` join the metadata."""
    params, origin = part["params"], origins.from_values(config)
    env, seen = origin.spec(), _examples(origin)
    metadata = facts | {
        "format_version": FORMAT_VERSION,
        "env": env.name,
        "preprocessing": f"The observation's arena, as {seen.dtype}.",
        **vars(origin),
        "params_sha256": arrays.sha256(params),
        "config": config,
    }
    if is_scavenger := not isinstance(origin, origins.OwnWorld):
        metadata["action_meanings"] = list(Scavenger.action_meanings)
    if "policy_weights" not in part:
        phi = parts.phi_network(params, env.num_actions)[0]

        def predict(params: Tree, inputs: Arrays) -> Arrays:
            return {"phi": phi.apply(params, inputs["observation"])}

        return Model(predict, params, {"observation": seen}, metadata)

    weights = np.asarray(part["policy_weights"])
    network = parts.keyboard_network(params, weights)
    metadata["policy_weights"] = weights.tolist()
    if "phi" in part:
        metadata["cumulants"] = "a learned phi"
    elif function := config.get("cumulants"):
        metadata["cumulants"] = f"those of the function {function}"
    else:
        metadata["cumulants"] = "the kinds of object" if is_scavenger else "the world's own"

    def serve(params: Tree, inputs: Arrays) -> Arrays:
        features = network.apply(params, inputs["observation"])
        return {"successor_features": features, "action": gpi_actions(features, inputs["w"])}

    w = np.random.default_rng(0).normal(size=(len(seen), weights.shape[1])).astype(np.float32)
    return Model(serve, params, {"observation": seen, "w": w}, metadata)


def _examples(origin: origins.Origin) -> np.ndarray:
    """Arenas from random play. A user's world is not at hand, so it gets random 0s and 1s."""
    rng = np.random.default_rng(0)
    if isinstance(origin, origins.OwnWorld):
        shape = _EXAMPLES, *origin.observation_shape
        return rng.integers(2, size=shape).astype(origin.observation_dtype)
    env, actions = origin.make(), rng.integers(Scavenger.num_actions, size=_EXAMPLES)
    play = jax.jit(lambda key: unroll(env, env.reset(key), lambda _, action: action, actions))
    return np.asarray(play(jax.random.key(0))[1].arena)
