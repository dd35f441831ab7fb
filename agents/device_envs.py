"""Environments that are pure JAX functions, and so run inside a compiled loop."""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from agents import actions
from agents.observations import EnvSpec, Integers
from agents.settings import InputError
from agents.types import TimeStep, Tree

_RECENT_EPISODES = 32
_FINITE = "must be finite in float32, and it has NaN or infinity"
_FAULTS = (
    *(f"{part} {_FINITE}" for part in ("sum of rewards", "reward", "observation")),
    "observation has an integer outside its declared space",
)


class DeviceEnv(Protocol):
    """One environment, with no batch axis. Its caller begins each episode, and sums the score."""

    def spec(self) -> EnvSpec:
        """Its observations and actions."""

    def reset(self, key: Array) -> tuple[Tree, TimeStep]:
        """The state of a new episode, and `TimeStep.restart(observation)`."""

    def step(self, state: Tree, action: Array, key: Array) -> tuple[Tree, TimeStep]:
        """The next state, and `TimeStep.transition(observation, reward, terminated, truncated)`."""


class Faults(NamedTuple):
    """Compiled code cannot raise, so it notes what went wrong in each environment.

    Attributes:
        part: 0, or which part of a time step was wrong.
        action: One that the spec does not allow, or else one that it does.
    """

    part: Array
    action: Array

    def check(self, spec: EnvSpec) -> None:
        """Raises `InputError` for any. The arrays may have further leading axes."""
        if part := np.max(self.part, initial=0):
            raise InputError(f"{spec.name}'s {_FAULTS[part - 1]}. Fix its reset and step.")
        actions.checked(spec.action, np.reshape(self.action, (-1, *spec.action.shape)))


class Episodes(NamedTuple):
    """A batch of environments. Its names are part of the checkpoint format.

    Attributes:
        state: Each one's own.
        time_step: What the agent is about to see.
        scores: Of the latest episodes that have finished, in a ring.
        finished: How many have.
        actions_played: The time steps seen so far that were no reset steps.
    """

    state: Tree
    time_step: TimeStep
    faults: Faults
    scores: Array
    finished: Array
    actions_played: Array

    def mean_score(self) -> Array:
        return self.scores.sum() / jnp.minimum(self.finished, _RECENT_EPISODES)


def begin(env: DeviceEnv, keys: Array) -> Episodes:
    """A new episode for each key."""
    state, step = reset(env, keys)
    counts = jnp.zeros(_RECENT_EPISODES), jnp.int32(0), jnp.int32(0)
    # One array in two places could not be donated.
    return jax.tree.map(jnp.copy, Episodes(state, step, first_faults(env, step), *counts))


def play(env: DeviceEnv, keys: Array, before: Episodes, action: Array) -> Episodes:
    """One action in each environment. One whose episode has ended begins the next instead."""
    seen = before.time_step
    ended = seen.game_over | seen.time_limit
    played = step(env, keys, before.state, seen, action)
    state, time_step = where(ended, reset(env, keys), played)
    number, finished = before.finished + jnp.cumsum(ended) - 1, before.finished + ended.sum()
    is_recent = ended & (number >= finished - _RECENT_EPISODES)
    place = jnp.where(is_recent, number % _RECENT_EPISODES, -1)
    scores = before.scores.at[place].set(seen.score, mode="drop", wrap_negative_indices=False)
    faults = noted(env, before.faults, action, time_step)
    count = before.actions_played + (~seen.first).sum()
    return Episodes(state, time_step, faults, scores, finished, count)


def reset(env: DeviceEnv, keys: Array) -> tuple[Tree, TimeStep]:
    """`env.reset` for a batch."""
    spec = env.spec()

    def one(key: Array) -> tuple[Tree, TimeStep]:
        state, step = env.reset(key)
        # A new state may hold Python's numbers where later ones hold arrays.
        later = jax.eval_shape(env.step, state, actions.blank(spec.action, 1)[0], key)[0]
        return _typed(state, later), _checked(spec, step)

    return jax.vmap(one)(keys)


def step(
    env: DeviceEnv, keys: Array, state: Tree, before: TimeStep, action: Array
) -> tuple[Tree, TimeStep]:
    """`env.step` for a batch, with each episode's score."""
    spec = env.spec()

    def one(state: Tree, action: Array, key: Array) -> tuple[Tree, TimeStep]:
        after, step = env.step(state, action, key)
        return _typed(after, state), _checked(spec, step)

    state, step = jax.vmap(one)(state, actions.as_sent(spec.action, action), keys)
    return state, step._replace(score=before.score + step.reward)


def first_faults(env: DeviceEnv, step: TimeStep) -> Faults:
    action = jnp.asarray(actions.blank(env.spec().action, len(step.first)))
    return noted(env, Faults(jnp.zeros(len(action), jnp.int32), action), action, step)


def noted(env: DeviceEnv, faults: Faults, action: Array, step: TimeStep) -> Faults:
    """`faults`, and any in a batch of actions or in the time steps that they led to."""
    part, is_allowed = faults.part, actions.are_allowed(env.spec().action, action)
    checked = [(jnp.isfinite(step.score), 1), (jnp.isfinite(step.reward), 2)]
    specs = jax.tree.leaves(env.spec().observation)
    for spec, x in zip(specs, jax.tree.leaves(step.observation), strict=True):
        checked.append((jnp.isfinite(x), 3))
        if isinstance(spec, Integers):
            checked.append(((x >= spec.start) & (x <= spec.start + spec.count - 1), 4))
    for fits, code in checked:
        # What follows an action that is not finite is no fault of the environment's.
        is_sound = fits.all(axis=range(1, fits.ndim)) | ~is_allowed
        part = jnp.maximum(part, jnp.where(is_sound, 0, code))
    return Faults(part, where(is_allowed, faults.action, action.astype(faults.action.dtype)))


def where(mask: Array, chosen: Tree, other: Tree) -> Tree:
    return jax.tree.map(lambda *both: jax.vmap(jax.lax.select)(mask, *both), chosen, other)


def _typed(tree: Tree, like: Tree) -> Tree:
    def typed(x: Tree, y: Tree) -> Array:
        return x if jnp.issubdtype(y.dtype, jax.dtypes.prng_key) else jnp.asarray(x, y.dtype)

    return jax.tree.map(typed, tree, like)


def _checked(spec: EnvSpec, step: TimeStep) -> TimeStep:
    """In the types that `spec` declares."""
    blank = jax.tree.map(lambda x: x[0], spec.blank_step(1))
    wanted, found = (jax.tree.map(np.shape, each) for each in (blank, step))
    if found != wanted:
        raise InputError(
            f"The environment's reset and step must give a TimeStep of the shapes {wanted}, as its "
            f"spec says. They give {found}."
        )
    return _typed(step, blank)
