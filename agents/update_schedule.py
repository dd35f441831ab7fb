"""When to update. It depends on the count of steps alone, in Python's numbers or in JAX's."""

import dataclasses
import fractions
from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from agents.types import Tree


@dataclasses.dataclass(frozen=True, kw_only=True)
class UpdateSchedule:
    """So many `updates` for every so many `steps`, summed over the environments.

    >>> [UpdateSchedule(start=10, updates=3, steps=2).due(step) for step in (10, 11, 12, 14)]
    [0, 1, 3, 6]

    Attributes:
        start: The steps before the first that counts.
        together: All those updates wait for the last of those steps, as after a rollout.
        not_before: Until this step the memory has no batch, and updates that fall due wait.
    """

    updates: int = 1
    steps: int = 1
    start: int = 0
    together: bool = False
    not_before: int = 0

    def with_ratio(self, updates_per_step: float) -> Self:
        ratio = fractions.Fraction(updates_per_step).limit_denominator(10_000)
        return dataclasses.replace(self, updates=ratio.numerator, steps=ratio.denominator)

    def due(self, step: Tree) -> Tree:
        """How many updates have fallen due by `step`."""
        # In this order, no product is too large for int32.
        periods, rest = divmod((step - self.start) * (step > self.start), self.steps)
        more = 0 if self.together else rest * self._ratio.numerator // self._ratio.denominator
        return (periods * self.updates + more) * (step >= self.not_before)

    def step_of(self, update: Tree, step: Tree) -> Tree:
        """When the run's `update`-th update, from 0, fell due, if it is made at `step`."""
        if self.together:
            return step
        updates, steps = self._ratio.as_integer_ratio()
        periods, rest = divmod(update + 1, updates)
        return self.start + periods * steps - (-rest * steps // updates)

    def outline(self, num_envs: int) -> list[int]:
        """What is due at steps all over the longest run, for comparing schedules."""
        rows = np.unique(np.geomspace(1, 2**31 // num_envs, 200).astype(int))
        return list(map(self.due, (rows * num_envs).tolist()))

    @property
    def _ratio(self) -> fractions.Fraction:
        return fractions.Fraction(self.updates, self.steps)


@dataclasses.dataclass(frozen=True, kw_only=True)
class UpdateRule(UpdateSchedule):
    """Any other schedule, as a Python function. Compiled code calls back to the host for it.

    Attributes:
        rule: From the time steps of each environment, and `num_envs`, to the updates by then.
    """

    rule: Callable[[int, int], int]
    num_envs: int
    together: bool = True

    def due(self, step: Tree) -> Tree:
        if not isinstance(step, jax.core.Tracer):
            return self.rule(int(step) // self.num_envs, self.num_envs)
        count = jax.ShapeDtypeStruct((), jnp.int32)
        return jax.pure_callback(
            lambda x: np.int32(self.due(x)), count, step, vmap_method="sequential"
        )
