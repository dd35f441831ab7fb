"""Two ways to take RT-1's acting step, for `experiments.benchmark`."""

import time
from collections.abc import Callable

import jax
import numpy as np

from agents import specs
from agents.sequence import RT1_ACTION, RT1_OBSERVATION, SequenceConfig
from agents.types import Tree
from experiments.recipes.sequence.interface import Interface
from experiments.recipes.sequence.policy import make_agent


def ways_to_act() -> dict[str, Callable[[int], float]]:
    """Each takes so many steps in one environment, with one transformer pass, and gives steps/s."""
    config = SequenceConfig()
    agent = make_agent(config, Interface(RT1_OBSERVATION, RT1_ACTION, {}))
    params = jax.jit(agent.init)(jax.random.key(0)).params

    def again(params: Tree, window: Tree) -> Tree:
        return agent.tokenizer.decode(agent.logits(params, window)[:, -1].argmax(axis=-1))

    window, frame = (specs.blank(RT1_OBSERVATION, *axes) for axes in ((1, config.window), (1,)))
    history = agent.initial_history(params, 1)
    return {
        "the whole window again": _timer(again, params, window),
        "one new frame": _timer(agent.act, params, history, frame, np.zeros(1, bool)),
    }


def _timer(function: Callable[..., Tree], *arguments: Tree) -> Callable[[int], float]:
    compiled = jax.jit(function)

    def run(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            jax.block_until_ready(compiled(*arguments))
        return steps / (time.perf_counter() - start)

    run(1)
    return run
