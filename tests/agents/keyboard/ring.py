"""A ring of states as a `World`, with its exact successor features."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from agents.types import TimeStep

STATES, GAMMA = 7, 0.8
# What arriving in each state gives. Action 0 goes down the ring and 1 goes up.
CUMULANTS = np.array([[1, 0], [0, 0], [0, 0.6], [0, 0], [0, 1], [0, 0], [0, 0]], np.float32)
NEXT = (np.arange(STATES)[:, None] + np.array([[-1, 1]])) % STATES


@dataclasses.dataclass(frozen=True)
class Ring:
    w: tuple = (1.0, -2.0)
    max_steps: int = 25
    start: int | None = None
    num_actions = 2

    def reset(self, key):
        at = jax.random.randint(key, (), 0, STATES) if self.start is None else self.start
        return self._arrive(jnp.asarray(at), jnp.zeros((), int), jnp.zeros(()), jnp.zeros(2))

    def step(self, state, action):
        at = jnp.asarray(NEXT)[state[0], action]
        return self._arrive(at, state[1] + 1, state[2], jnp.asarray(CUMULANTS)[at])

    def _arrive(self, at, steps, score, cumulants):
        reward, no = cumulants @ jnp.asarray(self.w), jnp.zeros((), bool)
        seen = {"arena": jax.nn.one_hot(at, STATES), "cumulants": cumulants}
        limit, score = steps >= self.max_steps, score + reward
        return (at, steps, score), TimeStep(
            seen, reward, jnp.ones(()), no, no, no, no, limit, score
        )


def exact_features(policy):
    """ψ [states, actions, cumulants] of a deterministic policy, by a linear solve."""
    arrives = NEXT[np.arange(STATES), policy]
    values = np.linalg.solve(np.eye(STATES) - GAMMA * np.eye(STATES)[arrives], CUMULANTS[arrives])
    return CUMULANTS[NEXT] + GAMMA * values[NEXT]


def optimal_features(w):
    policy = np.zeros(STATES, int)
    for _ in range(20):
        policy = (exact_features(policy) @ w).argmax(axis=1)
    return exact_features(policy)


# Neither task has two equally good actions anywhere.
WEIGHTS = np.array([[1, 0.1], [-0.1, 1]])
EXACT = np.stack([optimal_features(w) for w in WEIGHTS], axis=1).astype(np.float32)
