"""A sequence policy as a model to export. A SavedModel has the names of RT-1's saved policy."""

from typing import NamedTuple

import jax
import numpy as np

from agents import specs
from agents.sequence.agent import History
from agents.sequence.tokenizer import limits
from agents.settings import InputError
from agents.types import Tree
from experiments.formats.model import AgentsPolicy, Arrays, Model
from experiments.recipes.sequence.policy import Policy
from experiments.settings.versions import FORMAT_VERSION
from experiments.storage import arrays

_EXAMPLES = 8
# Of TF-Agents' `StepType`.
_FIRST, _MID = 0, 1


class _Names(NamedTuple):
    """The fields of a history, and what comes before each kind of name in a file."""

    history_fields: tuple[str, str]
    observation: str
    history: str
    next_history: str


_AGENTS = _Names(("context_image_tokens", "seq_idx"), "0/observation/", "1/", "state/")
_PLAIN = _Names(History._fields, "observation/", "history/", "next_history/")


def make_model(policy: Policy, format: str) -> Model:
    if format == "tflite":
        raise InputError("A sequence policy exports as saved_model or onnx, and not as tflite.")
    agent, spec = policy.agent, policy.interface.observation
    names = _AGENTS if format == "saved_model" else _PLAIN

    def named(prefix: str, history: Tree) -> dict[str, Tree]:
        return {prefix + name: x for name, x in zip(names.history_fields, history, strict=True)}

    def step(params: Tree, inputs: Arrays) -> Arrays:
        history = History(*(inputs[names.history + name] for name in names.history_fields))
        observation = {name: inputs[names.observation + name] for name in spec}
        # An empty history begins an episode, so only TF-Agents' interface has a word for that.
        first = inputs["0/step_type"] == _FIRST if names is _AGENTS else False
        action, history = agent.act(params, history, observation, first)
        return {f"action/{k}": x for k, x in action.items()} | named(names.next_history, history)

    observation, history = _examples(policy)
    examples = {names.observation + name: x for name, x in observation.items()}
    examples |= named(names.history, history)
    metadata = {
        "format_version": FORMAT_VERSION,
        "interface": policy.interface.to_json(),
        "step": policy.step,
        "params_sha256": arrays.sha256(policy.params),
        "config": policy.config,
    }
    choices = [f"action/{name}" for name in policy.interface.action]
    if names is _PLAIN:
        return Model(step, policy.params, examples, metadata, choices)
    examples |= {
        "0/step_type": np.array([_MID] * (_EXAMPLES - 1) + [_FIRST], np.int32),
        "0/reward": np.zeros(_EXAMPLES, np.float32),
        "0/discount": np.ones(_EXAMPLES, np.float32),
    }
    bounds = {name: limits(field) for name, field in policy.interface.action.items()}
    return AgentsPolicy(step, policy.params, examples, metadata, choices, bounds)


def _examples(policy: Policy) -> tuple[dict[str, np.ndarray], Tree]:
    """The data may be gone, so the file is checked on noise, with histories of every length."""
    agent, rng, observation = policy.agent, np.random.default_rng(0), {}
    spec = policy.interface.observation
    for name, blank in specs.blank(spec, _EXAMPLES).items():
        scale = 256 if name in specs.cameras(spec) else blank.shape[-1] ** -0.5
        observation[name] = (scale * rng.random(blank.shape)).astype(blank.dtype)
    tokens = jax.eval_shape(lambda: agent.initial_history(policy.params, _EXAMPLES)).tokens
    lengths = (agent.config.window - np.arange(_EXAMPLES)).clip(0).astype(np.int32)
    return observation, (rng.standard_normal(tokens.shape, np.float32), lengths)
