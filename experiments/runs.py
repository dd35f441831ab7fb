"""Trained policies, for notebooks and scripts."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any

from jax import Array

from agents.types import Tree
from experiments.recipes.dqn import stored

__all__ = ["Run", "load_run"]


@dataclasses.dataclass(frozen=True)
class Run:
    """A policy from a run folder. Its functions are pure, and take a batch of observations.

    Attributes:
        config: Every setting of the run, by the name of its flag.
        step: When the policy was saved.
        params: Nested dictionaries of NumPy arrays.
        q_values: (params, observations) to each action's value, [batch, actions].
        policy: (params, observations) to the greedy actions, [batch].
    """

    config: dict[str, Any]
    step: int
    params: Tree = dataclasses.field(repr=False)
    q_values: Callable[[Tree, Tree], Array]
    policy: Callable[[Tree, Tree], Array]


def load_run(path: str | os.PathLike[str], checkpoint: str | int = "best") -> Run:
    """Loads a policy on any machine, whatever devices wrote it. The replay is not read.

    Args:
        path: The run's folder.
        checkpoint: "best", "latest" or a step.
    """
    recipe, step, params, q_values = stored.load(path, checkpoint)
    return Run(recipe.flat(), step, params, q_values, lambda p, seen: q_values(p, seen).argmax(1))
