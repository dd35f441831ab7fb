"""An agent's policy as a model to export: its interface in each format, and its description."""

import contextlib
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from agents import actions, checks
from agents.agent import Agent, RecurrentAgent, outputs
from agents.observations import Image, action_mask, to_json
from agents.settings import InputError
from agents.types import Tree
from envs.config import EnvConfig
from envs.seeds import evaluation_seeds
from experiments.formats.model import Arrays, Model
from experiments.settings.versions import FORMAT_VERSION
from experiments.storage import arrays
from experiments.training.probes import Probe
from experiments.training.stored import Stored

_EXAMPLES, _STEPS_BETWEEN_EXAMPLES = 16, 10


def make_model(stored: Stored, format: str) -> Model:
    """docs/export.md names the inputs and outputs."""
    agent, env = stored.agent, stored.settings.env
    seen = observations(env) if env.name else _made_up(stored)
    metadata: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        **(env.metadata() if env.name else _without_env(stored)),
        "step": stored.step,
        "params_sha256": arrays.sha256(stored.params),
        "config": stored.settings.record(),
        **agent.export_metadata(),
    }
    is_plain = isinstance(agent, Agent) and not agent.tasks() and not isinstance(seen, Mapping)
    names = checks.policy_outputs(agent, stored.params, stored.env).keys()
    if format == "onnx" and is_plain and stored.env.num_actions and names == {"q_values", "action"}:
        return _like_torch(stored, seen, metadata)

    tasks = list(agent.tasks().values()) or [{}]
    inputs = {
        name: np.stack([np.asarray(tasks[row % len(tasks)][name]) for row in range(_EXAMPLES)])
        for name in tasks[0]
    }
    if isinstance(agent, RecurrentAgent):
        inputs |= _recurrent_examples(agent, stored.env.action)
    examples = inputs | (dict(seen) if isinstance(seen, Mapping) else {"observation": seen})
    if len(examples) < len(inputs) + len(jax.tree.leaves(seen)):
        raise InputError(f"An observation's key is also the name of another input: {[*inputs]}.")

    def in_own_units(chosen: Tree) -> Arrays:
        """One discrete action stays an index, which `action_meanings` explains."""
        named = outputs(chosen)
        if stored.env.num_actions:
            return named
        action = actions.as_sent(stored.env.action, named["action"])
        return named | {"action": env.as_played(action) if env.name else action}

    def serve(params: Tree, given: Arrays) -> Arrays:
        is_dict = isinstance(seen, Mapping)
        observation = {key: given[key] for key in seen} if is_dict else given["observation"]
        task = {name: given[name] for name in tasks[0]}
        if not isinstance(agent, RecurrentAgent):
            return in_own_units(agent.policy(params, observation, **task))
        structure: Any = jax.tree.structure(agent.initial_carry(1))
        carry = structure.unflatten(given[f"carry_{i}"] for i in range(structure.num_leaves))
        past = given["first"], given["previous_action"], given["previous_reward"]
        chosen, carry = agent.policy(params, observation, agent.context(carry, *past), **task)
        new = {f"next_carry_{i}": x for i, x in enumerate(jax.tree.leaves(carry))}
        return {**in_own_units(chosen), **new}

    return Model(serve, stored.params, examples, metadata)


def observations(env: EnvConfig) -> Tree:
    """Moments from a game of random play."""
    rng, spec, seen = np.random.default_rng(0), env.spec().action, []
    with contextlib.closing(env.make(evaluation_seeds(0, 1))) as game:
        observation = game.reset().observation
        for _ in range(_EXAMPLES * _STEPS_BETWEEN_EXAMPLES):
            uniform = rng.random((1, actions.width(spec)))
            action = np.asarray(actions.at_random(spec, uniform, action_mask(observation)))
            seen.append(observation := game.step(action).observation)
    return jax.tree.map(lambda *x: np.concatenate(x), *seen[::_STEPS_BETWEEN_EXAMPLES])


def _made_up(stored: Stored) -> Tree:
    return jax.tree.map(lambda x: x[:_EXAMPLES], Probe(stored.agent, stored.env).observations)


def _without_env(stored: Stored) -> dict[str, Any]:
    preprocessing = stored.settings.env.preprocessing
    return {"preprocessing": preprocessing, "action_spec": to_json(stored.env.action)}


def _like_torch(stored: Stored, seen: np.ndarray, metadata: dict[str, Any]) -> Model:
    """The interface that `torch.onnx.export` gives a PyTorch DQN."""
    agent: Any = stored.agent
    is_image = isinstance(stored.env.observation, Image)

    def q_values(params: Tree, inputs: Arrays) -> Arrays:
        observation = inputs["input"] * 255 if is_image else inputs["input"]
        return {"output": agent.policy(params, observation)["q_values"]}

    if is_image:
        metadata["preprocessing"] += " Divide by 255."
        seen = seen / np.float32(255)
    return Model(q_values, stored.params, {"input": seen}, metadata)


def _recurrent_examples(agent: RecurrentAgent, spec: actions.ActionSpec) -> dict[str, np.ndarray]:
    """Some begin an episode, and the others have a carry of noise."""
    rng, examples = np.random.default_rng(0), {}
    for index, x in enumerate(jax.tree.leaves(jax.device_get(agent.initial_carry(_EXAMPLES)))):
        noise = rng.uniform(-0.5, 0.5, x.shape) if x.dtype.kind == "f" else 0
        examples[f"carry_{index}"] = (x + noise).astype(x.dtype)
    return examples | {
        "first": np.arange(_EXAMPLES) % 4 == 3,
        "previous_action": actions.blank(spec, _EXAMPLES),
        "previous_reward": rng.random(_EXAMPLES, np.float32),
    }
