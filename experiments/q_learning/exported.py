"""A DQN or PQN policy as a model to export: its interface in each format, and its description."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from agents.types import Tree
from envs.pool import Pool, PoolConfig, evaluation_seeds
from experiments.formats.model import Arrays, Model
from experiments.q_learning.methods import make_method
from experiments.q_learning.stored import Stored
from experiments.runtime import arrays
from experiments.runtime.config import FORMAT_VERSION

_EXAMPLES, _STEPS_BETWEEN_EXAMPLES = 16, 10


def make_model(stored: Stored, format: str) -> Model:
    """ONNX has the interface that `torch.onnx.export` gives a PyTorch DQN."""
    env = stored.recipe.settings.env
    q_values, seen = make_method(stored.recipe.settings).agent.q_values, _observations(env)
    scale = 255 if seen.dtype == np.uint8 and format == "onnx" else 1

    def like_torch(params: Tree, inputs: Arrays) -> Arrays:
        return {"output": q_values(params, inputs["input"] * scale)}

    def serve(params: Tree, inputs: Arrays) -> Arrays:
        q = q_values(params, inputs["observation"])
        return {"q_values": q, "action": _argmax(q)}

    metadata: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "env": env.name,
        "preprocessing": env.preprocessing + " Divide by 255." * (scale == 255),
        "action_meanings": env.action_meanings(),
        "envpool_arguments": env.envpool_arguments(),
        "step": stored.step,
        "params_sha256": arrays.sha256(stored.params),
        "config": stored.recipe.flat(),
    }
    if format == "onnx":
        return Model(like_torch, stored.params, {"input": seen / np.float32(scale)}, metadata)
    return Model(serve, stored.params, {"observation": seen}, metadata)


def _observations(env: PoolConfig) -> np.ndarray:
    """Moments from a game of random play."""
    pool, dice = Pool(env, evaluation_seeds(0, 1)), np.random.default_rng(0)
    pool.reset()
    actions = dice.integers(len(env.action_meanings()), size=_EXAMPLES * _STEPS_BETWEEN_EXAMPLES)
    seen = [pool.step(action[None]).observation for action in actions]
    return np.concatenate(seen[::_STEPS_BETWEEN_EXAMPLES])


def _argmax(q: Array) -> Array:
    """TFLite cannot convert JAX's own for a batch of unknown size."""
    actions = np.arange(q.shape[1], dtype=np.int32)[None]
    return jnp.where(q == q.max(axis=1, keepdims=True), actions, q.shape[1] - 1).min(axis=1)
