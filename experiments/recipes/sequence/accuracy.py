"""How well a policy repeats demonstrations, when each step has the history that acting gives it."""

import functools
import itertools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from agents import specs
from agents.sequence import SequencePolicy
from agents.types import Steps, Tree
from envs.datasets import windows
from experiments.recipes.sequence.policy import Policy

# A long episode gives about so many steps, evenly spaced, so that many episodes count.
_STEPS_EACH = 250


def measure(
    policy: Policy, data: windows.Episodes, steps: int, batch_size: int
) -> dict[str, float]:
    """Over `steps` steps: some of each episode, from chunks in a fixed, shuffled order.

    `action_error` is the mean absolute error of an action's real numbers, in their own units.
    """
    cases = itertools.islice(_cases(data, policy.agent.config.window), steps)
    rows = []
    while batch := list(itertools.islice(cases, batch_size)):
        padded, now = zip(*(batch + batch[:1] * (batch_size - len(batch))), strict=True)
        scores = _score(policy.agent, policy.params, windows.stack(padded), np.array(now))
        rows.append({name: np.asarray(score)[: len(batch)] for name, score in scores.items()})
    names = rows[0] if rows else ()
    return {name: float(np.concatenate([row[name] for row in rows]).mean()) for name in names}


def _cases(data: windows.Episodes, length: int) -> Iterator[tuple[Steps, int]]:
    """For each step, the window that it is decided on, and its place there."""
    for chunk in np.random.default_rng(0).permutation(len(data)).tolist():
        for episode in data[chunk]:
            times = np.flatnonzero(episode.mask)
            for time in times[:: 1 + len(times) // _STEPS_EACH].tolist():
                start = max(0, time - length + 1)
                yield windows.window(episode, start, length), time - start


@functools.partial(jax.jit, static_argnums=0)
def _score(agent: SequencePolicy, params: Tree, batch: Steps, now: Array) -> dict[str, Array]:
    tokenizer, rows = agent.tokenizer, jnp.arange(len(now))
    tokens = agent.choose(agent.logits(params, batch.observation)[rows, now])[:, 0]
    wanted, got = jax.tree.map(lambda x: x[rows, now], batch.action), tokenizer.decode(tokens)
    scores = {"token_accuracy": (tokens == tokenizer.encode(wanted)).mean(axis=1)}
    errors = [
        jnp.abs(got[name] - wanted[name]).reshape(len(now), -1)
        for name, field in tokenizer.spec.items()
        if isinstance(field, specs.Bounded)
    ]
    return scores | ({"action_error": jnp.concatenate(errors, 1).mean(axis=1)} if errors else {})
