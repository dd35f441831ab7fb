"""A replay of windows within episodes, each step with the return that was still to come."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from agents.replay import ring as rings
from agents.replay.replay import BaseReplay
from agents.types import TimeStep, Tree


class Window(NamedTuple):
    """Consecutive steps, [batch, length, ...].

    Attributes:
        observation: What the agent saw.
        action: What it then did.
        return_to_go: The undiscounted sum of the rewards from that action to the episode's end.
        time: The steps that the episode had had before.
        mask: False from the episode's end on, and in an episode whose end is still unknown.
    """

    observation: Tree
    action: Tree
    return_to_go: Tree
    time: Tree
    mask: Tree


class Progress(NamedTuple):
    """Of an environment: which episode it is in, and that one's steps and rewards so far."""

    episode: Array
    time: Array
    earned: Array


class WindowsState(NamedTuple):
    """`progress` has each row's, and `now` the newest. `returns` is a ring of whole episodes'."""

    ring: rings.Ring
    progress: Progress
    now: Progress
    returns: Array


@dataclasses.dataclass(frozen=True, kw_only=True)
class Windows(BaseReplay):
    """Its batches are `Window`s of `length` steps, which begin at any step with the same chance."""

    length: int

    def init(self, step: TimeStep, decision: Tree = None, carry: Tree = None) -> Tree:
        envs = len(step.first)
        rows = -(-self.capacity // envs) + self.frame_stack

        def zeros(*shape: int) -> Progress:
            return Progress(*(jnp.zeros(shape, kind) for kind in ("int32", "int32", "float32")))

        ring = rings.empty(step, rows, self.stack, decision)
        return WindowsState(ring, zeros(rows, envs), zeros(envs), jnp.zeros((rows, envs)))

    def add(self, state: Tree, step: TimeStep) -> Tree:
        ring, (episode, time, earned) = state.ring, state.now
        going_on = (jnp.where(step.first, 0, x) for x in (time + 1, earned + step.reward))
        now = Progress(episode + step.first, *going_on)
        return WindowsState(
            ring=rings.add(ring, step, self.stack),
            progress=rings.put(state.progress, ring.count % ring.rows, now),
            now=now,
            returns=state.returns.at[now.episode % ring.rows, jnp.arange(ring.envs)].set(
                now.earned
            ),
        )

    def sample(self, state: Tree, key: Array, importance_exponent: Tree = 1.0) -> Tree:
        ring = state.ring
        oldest = jnp.maximum(ring.count - ring.rows + self.frame_stack - 1, 0)
        slot = jax.random.randint(key, (self.batch_size, 1), 0, (ring.count - oldest) * ring.envs)
        rows, env = oldest + slot // ring.envs + jnp.arange(self.length)[None], slot % ring.envs
        episode, time, earned = rings.take(ring, state.progress, rows, env)
        following = rings.take(ring, state.progress.episode, rows + 1, env)
        own = episode[:, :1]
        mask = (following == own) & (own < state.now.episode[env]) & (rows + 1 < ring.count)
        seen = rings.observations(ring, rows.ravel(), env.repeat(self.length), self.stack)
        window = Window(
            observation=jax.tree.map(lambda x: x.reshape(*rows.shape, *x.shape[1:]), seen),
            action=rings.take(ring, ring.action, rows, env),
            return_to_go=rings.take(ring, state.returns, episode, env) - earned,
            time=time,
            mask=mask,
        )
        return window, None
