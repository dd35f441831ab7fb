"""A sequence policy as a model to export, with the names that RT-1's saved policy has."""

import jax
import numpy as np

from agents import specs
from agents.sequence.agent import History
from agents.settings import InputError
from agents.types import Tree
from experiments.formats.model import AgentsPolicy, Arrays
from experiments.recipes.sequence.policy import Policy
from experiments.runtime import arrays
from experiments.runtime.versions import FORMAT_VERSION

_EXAMPLES = 8
# Of TF-Agents' `StepType`.
_FIRST, _MID = 0, 1


def make_model(policy: Policy, format: str) -> AgentsPolicy:
    if format != "saved_model":
        raise InputError(f"A sequence policy exports as --format=saved_model, not as {format}.")
    agent, spec = policy.agent, policy.interface.observation

    def action(params: Tree, inputs: Arrays) -> Arrays:
        history = History(inputs["1/context_image_tokens"], inputs["1/seq_idx"])
        observation = {name: inputs[f"0/observation/{name}"] for name in spec}
        chosen, history = agent.act(params, history, observation, inputs["0/step_type"] == _FIRST)
        state = {"state/context_image_tokens": history.tokens, "state/seq_idx": history.length}
        return {f"action/{name}": value for name, value in chosen.items()} | state

    # The data may be gone, so the file is checked on noise, with histories of every length.
    rng = np.random.default_rng(0)
    tokens = jax.eval_shape(lambda: agent.initial_history(policy.params, _EXAMPLES)).tokens
    examples = {
        "0/step_type": np.array([_MID] * (_EXAMPLES - 1) + [_FIRST], np.int32),
        "0/reward": np.zeros(_EXAMPLES, np.float32),
        "0/discount": np.ones(_EXAMPLES, np.float32),
        "1/context_image_tokens": rng.standard_normal(tokens.shape, np.float32),
        "1/seq_idx": np.int32((agent.config.window - np.arange(_EXAMPLES)).clip(0)),
    }
    for name, blank in specs.blank(spec, _EXAMPLES).items():
        scale = 256 if name in specs.cameras(spec) else blank.shape[-1] ** -0.5
        examples[f"0/observation/{name}"] = (scale * rng.random(blank.shape)).astype(blank.dtype)
    metadata = {
        "format_version": FORMAT_VERSION,
        "interface": policy.interface.to_json(),
        "step": policy.step,
        "params_sha256": arrays.sha256(policy.params),
        "config": policy.config,
    }
    return AgentsPolicy(action, policy.params, examples, metadata)
