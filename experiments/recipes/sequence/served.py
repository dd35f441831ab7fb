"""A sequence policy as `experiments.serve` offers it: observations to chunks of actions."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from agents.settings import InputError
from experiments.recipes.sequence.observations import Observations
from experiments.recipes.sequence.policy import Controller, Policy

# openpi's client sends nothing when it is reset, so an observation has to say it.
_RESET = "reset"


class Served:
    """Connections share the parameters and the sentence encoder, and each has its own history.

    Attributes:
        example: An observation that the policy accepts, of zeros.
    """

    def __init__(self, policy: Policy, encoder: str = "") -> None:
        self._policy = dataclasses.replace(policy, params=jax.device_put(policy.params))
        self._observations = Observations(policy.interface, encoder)
        self.example = {
            key: "" if shape is None else np.zeros(shape, np.uint8)
            for key, shape in self._observations.expected.items()
        }

    def connect(self) -> Callable[[dict[str, Any]], dict[str, Any]]:
        controller = Controller(self._policy, self._observations)

        def infer(observation: dict[str, Any]) -> dict[str, Any]:
            if not isinstance(reset := observation.get(_RESET, False), bool):
                raise InputError(f"{_RESET} must be True or False, not {type(reset).__name__}.")
            if reset:
                controller.reset()
            return {"actions": controller(observation)}

        return infer

    def metadata(self) -> dict[str, Any]:
        config, fields = self._policy.agent.config, self._policy.interface.action
        return {
            "observation": self._observations.expected,
            "action_fields": [[name, math.prod(field.shape)] for name, field in fields.items()],
            "action_chunk": config.action_chunk,
            "window": config.window,
            "step": self._policy.step,
        }

    def describe(self) -> str:
        config, expected = self._policy.agent.config, self._observations.expected
        takes = (f"{k} {'(text)' if x is None else list(x)}" for k, x in expected.items())
        sizes = dict(self.metadata()["action_fields"])
        lines = [
            f"The policy of step {self._policy.step:,} takes {', '.join(takes)}.",
            f"It gives actions [{config.action_chunk}, {sum(sizes.values())}]: {', '.join(sizes)}.",
        ]
        if config.action_chunk > 1 and config.window > 1:
            lines.append(
                f"It learned from {config.window} consecutive frames, so send every step's "
                "observation, also while a chunk is played."
            )
        return "\n".join(lines)
