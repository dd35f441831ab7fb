"""How well a policy repeats demonstrations, when each step has the history that acting gives it."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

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

# A window, and the place in it of the step that is decided.
Case = tuple[Steps, int]


class Comparison(NamedTuple):
    """Recorded and predicted actions, [steps, dimensions], and the share of equal tokens, [steps].

    Of a chunk, the first action counts.
    """

    recorded: np.ndarray
    predicted: np.ndarray
    token_accuracy: np.ndarray

    def errors(self) -> tuple[np.ndarray, np.ndarray]:
        """Each dimension's mean absolute error: the policy's, and that of these steps' mean."""
        recorded = self.recorded.astype(np.float64)
        own, of_mean = (np.abs(x - recorded) for x in (self.predicted, recorded.mean(axis=0)))
        return own.mean(axis=0), of_mean.mean(axis=0)

    def summary(self, spec: specs.ActionSpec) -> dict[str, float]:
        """The errors are over an action's real numbers, in their own units."""
        scores = {"token_accuracy": float(self.token_accuracy.mean())}
        real = np.repeat(
            [isinstance(field, specs.Bounded) for field in spec.values()],
            [math.prod(field.shape) for field in spec.values()],
        )
        if real.any():
            own, of_mean = (float(error[real].mean()) for error in self.errors())
            scores |= {"action_error": own, "baseline_error": of_mean}
        return scores


def measure(
    policy: Policy, data: windows.Episodes, steps: int, batch_size: int
) -> dict[str, float]:
    """Over `steps` steps: some of each episode, from chunks in a fixed, shuffled order."""

    def some() -> Iterator[Case]:
        for chunk in np.random.default_rng(0).permutation(len(data)).tolist():
            for episode in data[chunk]:
                times = np.flatnonzero(episode.mask)
                yield from cases(policy, episode, times[:: 1 + len(times) // _STEPS_EACH])

    comparison = compare(policy, itertools.islice(some(), steps), batch_size)
    return comparison.summary(policy.agent.tokenizer.spec) if comparison else {}


def cases(policy: Policy, episode: Steps, times: np.ndarray) -> Iterator[Case]:
    """The episode is decoded a piece at a time."""
    length = policy.agent.config.window
    for _, group in itertools.groupby(times.tolist(), lambda time: time // windows.PIECE_STEPS):
        own = list(group)
        first = max(0, own[0] - length + 1)
        piece = windows.load(episode, first, own[-1] + 1)
        for time in own:
            start = max(0, time - length + 1)
            yield windows.window(piece, start - first, length), time - start


def compare(policy: Policy, steps: Iterable[Case], batch_size: int) -> Comparison | None:
    rows, steps, params = [], iter(steps), jax.device_put(policy.params)
    while batch := list(itertools.islice(steps, batch_size)):
        padded, now = zip(*(batch + batch[:1] * (batch_size - len(batch))), strict=True)
        parts = _compare(policy.agent, params, windows.stack(padded), np.array(now))
        rows.append([np.asarray(part)[: len(batch)] for part in parts])
    return Comparison(*map(np.concatenate, zip(*rows, strict=True))) if rows else None


@functools.partial(jax.jit, static_argnums=0)
def _compare(agent: SequencePolicy, params: Tree, batch: Steps, now: Array) -> list[Array]:
    tokenizer, rows = agent.tokenizer, jnp.arange(len(now))
    tokens = agent.choose(agent.logits(params, batch.observation)[rows, now])[:, 0]
    wanted = jax.tree.map(lambda x: x[rows, now], batch.action)

    def flat(action: Tree) -> Array:
        fields = [action[name].reshape(len(now), -1) for name in tokenizer.spec]
        return jnp.concatenate(fields, axis=1, dtype=jnp.float32)

    equal = (tokens == tokenizer.encode(wanted)).mean(axis=1)
    return [flat(wanted), flat(tokenizer.decode(tokens)), equal]
