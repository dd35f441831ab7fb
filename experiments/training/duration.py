"""Tells a user at the start, not after the warm-up, that a run will take days."""

import logging
import time

import jax
import numpy as np

from agents.training import Training

_DAY = 86_400
# No CPU is slower, and no network does more for each parameter and example.
_SLOWEST, _MOST_USES = 1e10, 2000


def warn_of_days(training: Training, updates: int) -> None:
    """From the arithmetic of so many updates, at the speed of this CPU's best matrix product."""
    shapes = training.shapes
    parameters = sum(x.size for x in jax.tree.leaves(shapes.state.params))
    examples = max(sum(x.shape[:1]) for x in jax.tree.leaves(shapes.batch))
    is_short = _MOST_USES * parameters * examples * updates < _SLOWEST * _DAY
    if is_short or jax.default_backend() != "cpu":
        return
    inputs = shapes.state, jax.eval_shape(jax.random.key, 0), shapes.batch, 0
    cost = jax.jit(training.agent.update).lower(*inputs).cost_analysis() or {}
    each, speed = cost.get("flops", 0), _speed()
    if (days := each * updates / speed / _DAY) > 1:
        logging.getLogger(__name__).warning(
            f"This run will take at least {days:.1f} days here: it has {updates:,} updates of "
            f"{each / 1e9:,.1f} GFLOP, and this CPU does {speed / 1e9:,.0f} GFLOP/s. Use a GPU, "
            "or a shorter run."
        )


def _speed() -> float:
    x, seconds = np.ones((768, 768), np.float32), []
    for _ in range(3):
        start = time.perf_counter()
        x @ x
        seconds.append(time.perf_counter() - start)
    return 2 * len(x) ** 3 / min(seconds)
