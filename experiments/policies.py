"""Trained sequence policies, for notebooks and scripts."""

from experiments.recipes.sequence.policy import Policy, load_policy

__all__ = ["Policy", "load_policy"]
