"""What the keyboard plays in, and ways to see the same world differently."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Protocol

import jax
import jax.numpy as jnp
from jax import Array

from agents.keyboard.cumulants import Cumulants
from agents.keyboard.gpi import gpi_action
from agents.types import TimeStep, Tree

# A batch of arenas to a batch of results.
Function = Callable[[Tree], Array]


class World(Protocol):
    """One environment, as pure functions. An episode has at most `max_steps` steps.

    An observation is a dictionary: networks see its `arena`, and `cumulants` are the features of
    the step that led to it. An episode's return is read from `score`, and `discount` must be 0 at
    a `game_over`. Whatever `step` gives after an episode's end is ignored.
    """

    @property
    def num_actions(self) -> int: ...

    @property
    def max_steps(self) -> int: ...

    def reset(self, key: Array) -> tuple[Tree, TimeStep]: ...

    def step(self, state: Tree, action: Tree) -> tuple[Tree, TimeStep]: ...


def has_ended(step: TimeStep) -> Array:
    return step.game_over | step.time_limit


def as_dictionary(observation: Tree) -> dict[str, Tree]:
    """A world that is given its cumulants may show just the arena."""
    return dict(observation) if isinstance(observation, Mapping) else {"arena": observation}


@dataclasses.dataclass(frozen=True)
class _View:
    world: World

    @property
    def num_actions(self) -> int:
        return self.world.num_actions

    @property
    def max_steps(self) -> int:
        return self.world.max_steps


@dataclasses.dataclass(frozen=True)
class RewardAsCumulant(_View):
    """A world whose one cumulant is the reward, so that successor features are Q-values."""

    def reset(self, key: Array) -> tuple[Tree, TimeStep]:
        state, step = self.world.reset(key)
        return state, _with_cumulants(step, step.reward[None])

    def step(self, state: Tree, action: Tree) -> tuple[Tree, TimeStep]:
        state, step = self.world.step(state, action)
        return state, _with_cumulants(step, step.reward[None])


@dataclasses.dataclass(frozen=True)
class WithCumulants(_View):
    """A world whose cumulants are a function of each transition."""

    cumulants: Cumulants

    def reset(self, key: Array) -> tuple[Tree, TimeStep]:
        state, step = self.world.reset(key)
        zeros = jnp.zeros_like(self._of(step.observation, 0, step))
        return (state, step.observation), _with_cumulants(step, zeros)

    def step(self, state: Tree, action: Tree) -> tuple[Tree, TimeStep]:
        state, before = state
        state, step = self.world.step(state, action)
        return (state, step.observation), _with_cumulants(step, self._of(before, action, step))

    def _of(self, *transition: Tree) -> Array:
        batch = jax.tree.map(lambda x: jnp.asarray(x)[None], transition)
        return self.cumulants(*batch)[0].astype(jnp.float32)


@dataclasses.dataclass(frozen=True)
class LearnedCumulants(_View):
    """A world whose cumulants are `phi` [batch, actions, width] of the arena and the action."""

    phi: Function

    def reset(self, key: Array) -> tuple[Tree, TimeStep]:
        state, step = self.world.reset(key)
        arena = as_dictionary(step.observation)["arena"]
        return (state, arena), _with_cumulants(step, jnp.zeros_like(self.phi(arena[None])[0, 0]))

    def step(self, state: Tree, action: Tree) -> tuple[Tree, TimeStep]:
        state, before = state
        state, step = self.world.step(state, action)
        step = _with_cumulants(step, self.phi(before[None])[0, action])
        return (state, step.observation["arena"]), step


@dataclasses.dataclass(frozen=True)
class Chords(_View):
    """A world whose actions are weight vectors w, which the paper calls chords.

    The keyboard acts on the chosen w by GPI for one step. With `call_and_return` it goes on until
    w · cumulants > 0 or the episode ends, unless no weight is positive. The reward and discount
    then cover all those steps, so the action is worth `reward + γ * discount * value` as usual.

    Attributes:
        features: Arenas to their successor features, [batch, policies, actions, cumulants].
        chords: [chords, cumulants].
        discount: γ.
    """

    features: Function
    chords: Tree
    discount: float
    call_and_return: bool = False

    @property
    def num_actions(self) -> int:
        return len(self.chords)

    def reset(self, key: Array) -> tuple[Tree, TimeStep]:
        state, step = self.world.reset(key)
        return (state, step), step

    def step(self, state: Tree, action: Tree) -> tuple[Tree, TimeStep]:
        w = jnp.asarray(self.chords)[action]

        def press(state: Tree, step: TimeStep) -> tuple[Tree, TimeStep]:
            features = self.features(step.observation["arena"][None])[0]
            return self.world.step(state, gpi_action(features, w))

        def is_held(carry: tuple[Tree, TimeStep]) -> Array:
            reached = (w * carry[1].observation["cumulants"]).sum() > 0
            return (w > 0).any() & ~reached & ~has_ended(carry[1])

        def hold(carry: tuple[Tree, TimeStep]) -> tuple[Tree, TimeStep]:
            state, step = press(*carry)
            scale = carry[1].discount * self.discount
            reward = carry[1].reward + scale * step.reward
            return state, step._replace(reward=reward, discount=scale * step.discount)

        state = press(*state)
        if self.call_and_return:
            state = jax.lax.while_loop(is_held, hold, state)
        return state, state[1]


def _with_cumulants(step: TimeStep, cumulants: Array) -> TimeStep:
    return step._replace(observation=as_dictionary(step.observation) | {"cumulants": cumulants})
