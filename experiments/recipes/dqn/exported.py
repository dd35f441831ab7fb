"""A DQN or PQN policy as a model to export: its interface in each format, and its description."""

from typing import Any

import numpy as np

from agents.types import Tree
from envs.pool import Pool, PoolConfig, evaluation_seeds
from experiments.formats.model import Arrays, Model, argmax
from experiments.recipes.dqn.stored import Stored
from experiments.runtime import arrays
from experiments.runtime.versions import FORMAT_VERSION

_EXAMPLES, _STEPS_BETWEEN_EXAMPLES = 16, 10


def make_model(stored: Stored, format: str) -> Model:
    """ONNX has the interface that `torch.onnx.export` gives a PyTorch DQN."""
    env = stored.recipe.settings.env
    q_values, seen = stored.q_values, observations(env)
    scale = 255 if seen.dtype == np.uint8 and format == "onnx" else 1

    def like_torch(params: Tree, inputs: Arrays) -> Arrays:
        return {"output": q_values(params, inputs["input"] * scale)}

    def serve(params: Tree, inputs: Arrays) -> Arrays:
        q = q_values(params, inputs["observation"])
        return {"q_values": q, "action": argmax(q)}

    metadata: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        **describe(env),
        "preprocessing": env.preprocessing + " Divide by 255." * (scale == 255),
        "step": stored.step,
        "params_sha256": arrays.sha256(stored.params),
        "config": stored.recipe.flat(),
    }
    if format == "onnx":
        return Model(like_torch, stored.params, {"input": seen / np.float32(scale)}, metadata)
    return Model(serve, stored.params, {"observation": seen}, metadata)


def describe(env: PoolConfig) -> dict[str, Any]:
    return {
        "env": env.name,
        "preprocessing": env.preprocessing,
        "action_meanings": env.action_meanings(),
        "envpool_arguments": env.envpool_arguments(),
    }


def observations(env: PoolConfig) -> np.ndarray:
    """Moments from a game of random play."""
    pool, rng = Pool(env, evaluation_seeds(0, 1)), np.random.default_rng(0)
    pool.reset()
    actions = rng.integers(len(env.action_meanings()), size=_EXAMPLES * _STEPS_BETWEEN_EXAMPLES)
    seen = [pool.step(action[None]).observation for action in actions]
    return np.concatenate(seen[::_STEPS_BETWEEN_EXAMPLES])
