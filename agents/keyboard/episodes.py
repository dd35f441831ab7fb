"""Whole episodes in a `World`, as functions to `jit`, `vmap` and `scan`."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from agents.keyboard.agent import Keyboard, State
from agents.keyboard.worlds import World, has_ended
from agents.replay import Transition
from agents.types import TimeStep, Tree

L = TypeVar("L")


class Moves(NamedTuple):
    """Consecutive actions, each with what was seen before it and the time step that it led to.

    `valid` is false for those after the episode's end.
    """

    arena: Tree
    action: Array
    step: TimeStep
    valid: Array


def unroll(
    world: World, now: tuple[Tree, TimeStep], choose: Callable[[Tree, Tree], Array], rows: Tree
) -> tuple[tuple[Tree, TimeStep], Moves]:
    """Goes on from the state and time step `now`, by `choose(arena, row)` for each of `rows`.

    The last time step keeps the episode's final score, and goes on saying that it has ended.
    """

    def move(now: tuple[Tree, TimeStep], row: Tree) -> tuple[tuple[Tree, TimeStep], Moves]:
        state, before = now
        arena, over = before.observation["arena"], has_ended(before)
        action = choose(arena, row)
        state, step = world.step(state, action)
        step = step._replace(
            score=jnp.where(over, before.score, step.score), time_limit=step.time_limit | over
        )
        return (state, step), Moves(arena, action, step, ~over)

    return jax.lax.scan(move, now, rows)


def play(world: World, policy: Callable[[Tree], Array], key: Array, episodes: int) -> Array:
    """The returns [episodes] of `policy`, which maps a batch of arenas to actions."""

    def episode(key: Array) -> Array:
        now, rows = world.reset(key), jnp.arange(world.max_steps)
        return unroll(world, now, lambda arena, _: policy(arena[None])[0], rows)[0][1].score

    return jax.vmap(episode)(jax.random.split(key, episodes))


def learn_online(
    world: World,
    learner: L,
    key: Array,
    choose: Callable[[L, Tree, Array], Array],
    update: Callable[[L, Moves], L],
    batch_size: int,
    draws_per_step: int,
) -> tuple[L, Array]:
    """Plays an episode, with an `update` after every `batch_size` steps and at its end.

    `choose(learner, arena, uniform)` gets `draws_per_step` uniform numbers. They are drawn for the
    whole episode at once, because a draw costs a CPU as much as a small network's step.
    Returns the learner and the episode's return.
    """
    reset_key, draw_key = jax.random.split(key)
    batches = -(-world.max_steps // batch_size)
    uniform = jax.random.uniform(draw_key, (batches, batch_size, draws_per_step))

    def learn(carry: Tree) -> Tree:
        batch, now, learner = carry
        now, moves = unroll(world, now, lambda *both: choose(learner, *both), uniform[batch])
        return batch + 1, now, update(learner, moves)

    _, (_, last), learner = jax.lax.while_loop(
        lambda carry: (carry[0] < batches) & ~has_ended(carry[1][1]),
        learn,
        (0, world.reset(reset_key), learner),
    )
    return learner, last.score


def learn_episode(agent: Keyboard, world: World, state: State, key: Array) -> tuple[State, Array]:
    """One episode of a random base policy, ε-greedy, that updates that policy's features."""
    config, (policy_key, key) = agent.config, jax.random.split(key)
    policy = jax.random.randint(policy_key, (1,), 0, len(agent.policy_weights))

    def choose(state: State, arena: Tree, uniform: Array) -> Array:
        random = (uniform[1] * world.num_actions).astype(jnp.int32)
        greedy = agent.follow(state.params, arena[None], policy)[0]
        return jnp.where(uniform[0] < config.epsilon, random, greedy)

    def update(state: State, moves: Moves) -> State:
        after = moves.step.observation
        batch = Transition(
            observation=moves.arena,
            action=moves.action,
            reward=after["cumulants"],
            discount=config.discount * moves.step.discount,
            next_observation=after["arena"],
            weight=moves.valid,
        )
        return agent.update(state, batch, policy.repeat(config.batch_size))[0]

    return learn_online(world, state, key, choose, update, config.batch_size, draws_per_step=2)
