"""A small sequence policy with everything that a robot may have, and what it should answer."""

import dataclasses
import functools
import os
import subprocess

import jax
import numpy as np
import pytest

from agents import specs
from agents.sequence import SMALL
from experiments.policies import Policy
from experiments.recipes.sequence.interface import Interface
from experiments.recipes.sequence.policy import make_agent

# TF-Agents and openpi-client need older packages than qdeck does. `.ci/run` gives them their own.
ROBOT_PYTHON = os.environ.get("QDECK_ROBOT_PYTHON", "")
needs_robot_python = pytest.mark.skipif(not ROBOT_PYTHON, reason="QDECK_ROBOT_PYTHON is not set")

STEPS, WINDOW, CHUNK = 7, 3, 2
# The steps at which an episode begins. The first is long enough for the window to slide.
STARTS = (0, 5)
_INTERFACE = Interface(
    observation={
        "image": specs.Array((12, 16, 3), "uint8"),
        "image2": specs.Array((8, 8, 3), "uint8"),
        "state": specs.Standardized((3,), mean=[1, 2, 3], deviation=[2, 2, 2]),
        "natural_language_embedding": specs.Array((4,)),
    },
    action={
        "stop": specs.OneHot(2),
        "move": specs.Bounded((2,), [-1, 0], [1, 5]),
        "grip": specs.Discrete(3, start=-1),
    },
    origin={
        "keys": {
            "image": "observation/front",
            "other_images": ["observation/wrist"],
            "state": [["joints", 2], ["gripper", 1]],
            "instruction": "embedding",
        }
    },
)


@functools.cache
def policy():
    sizes = {"width": 16, "layers": 1, "heads": 2, "head_size": 8, "frame_tokens": 2, "bins": 16}
    config = dataclasses.replace(SMALL, image_size=8, window=WINDOW, action_chunk=CHUNK, **sizes)
    agent, rng = make_agent(config, _INTERFACE), np.random.default_rng(0)
    shapes = jax.eval_shape(agent.init, jax.random.key(0)).params
    params = jax.tree.map(lambda x: np.float32(rng.normal(0, 0.4, x.shape)), shapes)
    params["batch_stats"] = jax.tree.map(np.abs, params["batch_stats"])
    return Policy({}, 120, agent, params, _INTERFACE)


def observations(robots):
    """[STEPS, robots, ...] for each field."""
    rng = np.random.default_rng(1)
    return {
        name: rng.uniform(0, 256 if x.dtype == np.uint8 else 4, x.shape).astype(x.dtype)
        for name, x in specs.blank(_INTERFACE.observation, STEPS, robots).items()
    }


def expected_actions(seen):
    """[STEPS, robots, CHUNK, ...] for each field, from whole windows and with no kept history."""
    agent, chosen = policy().agent, []
    for time in range(STEPS):
        start = max(time - WINDOW + 1, *(each for each in STARTS if each <= time))
        # The network is causal, so frames after this one only fill the window.
        frames = np.minimum(start + np.arange(WINDOW), time)
        logits = _logits()(policy().params, {k: x[frames].swapaxes(0, 1) for k, x in seen.items()})
        chosen.append(agent.choose(np.asarray(logits)[:, time - start]))
    actions = jax.device_get(jax.jit(agent.tokenizer.decode)(np.stack(chosen)))
    assert len(np.unique(actions["move"], axis=0)) > STEPS // 2
    return actions


@functools.cache
def _logits():
    return jax.jit(policy().agent.logits)


def robot_python(code, *arguments, **options):
    """`code` in the interpreter that has TF-Agents and openpi-client, and neither JAX nor qdeck."""
    command = [ROBOT_PYTHON, "-I", "-c", code, *map(str, arguments)]
    # Its XLA aborts on the flags of a newer one.
    env = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True, **options)
