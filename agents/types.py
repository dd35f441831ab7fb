"""The few types that agents, environments and loops share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

# NumPy arrays on the host and JAX arrays under `jit` both pass through these types.
Tree = Any


class TimeStep(NamedTuple):
    """What a batch of environments gives for one action. Every field is [envs, ...].

    Attributes:
        observation: What the agent sees now.
        reward: For the action, clipped if the protocol says so.
        discount: 0 where the return ends (game over, or a lost life if the protocol says so),
            otherwise 1. It is 1 at a time limit, where a learner should bootstrap.
        first: A reset step. The action was ignored, so no transition leads here.
        new_game: A reset step that also begins a game; the others follow a lost life.
        life_lost: The action cost a life.
        game_over: The game has ended by its own rules.
        time_limit: The game was cut off before it ended.
        score: The unclipped rewards of this game so far, over all its lives.
    """

    observation: Tree
    reward: Tree
    discount: Tree
    first: Tree
    new_game: Tree
    life_lost: Tree
    game_over: Tree
    time_limit: Tree
    score: Tree

    @classmethod
    def restart(cls, observation: Tree, batch_size: int | None = None) -> "TimeStep":
        """The first step of an episode, in one environment or in a batch."""
        zero = jnp.zeros(() if batch_size is None else batch_size)
        return cls.transition(observation, zero)._replace(first=zero == 0, new_game=zero == 0)

    @classmethod
    def transition(
        cls, observation: Tree, reward: Tree, terminated: Tree = False, truncated: Tree = False
    ) -> "TimeStep":
        """A step that an action led to, in Gymnasium's terms. Its `score` is just that reward."""
        reward = jnp.float32(reward)
        no = jnp.zeros(reward.shape, bool)
        over, cut = (no | jnp.bool(each) for each in (terminated, truncated))
        discount = 1 - jnp.float32(over)
        return cls(observation, reward, discount, no, no, no, over, cut & ~over, reward)


class Steps(NamedTuple):
    """Demonstrated steps: an episode [time, ...], or a batch of windows [batch, time, ...].

    A window begins with its oldest frame. One from a shorter episode is padded at its end.

    Attributes:
        observation: A dictionary of arrays.
        action: A dictionary of arrays.
        mask: False where there is nothing to learn: padding, or an episode's closing step.
    """

    observation: Tree
    action: Tree
    mask: Tree


class Network(NamedTuple):
    """A Flax module's or a transformed Haiku function's pair of functions.

    Attributes:
        init: (key, observations) to parameters.
        apply: (parameters, observations) to outputs. A noisy network also takes a key.
        observe: (parameters, observations) to parameters, for a network that keeps statistics of
            its input among them. It is called with each batch that is learned from.
        train: For a network with batch statistics, `apply` in the pass that is differentiated. It
            gives the outputs, and the parameters with new statistics.
    """

    init: Callable[..., Tree]
    apply: Callable[..., Tree]
    observe: Callable[..., Tree] | None = None
    train: Callable[..., tuple[Tree, Tree]] | None = None


class Context(NamedTuple):
    """What a recurrent agent knows besides the observation. Every array is [batch, ...].

    Attributes:
        carry: The recurrent state from the step before, or the initial one where `first` is true.
        first: An episode begins with this observation.
        action: The action that was played before, or 0 where `first` is true.
        reward: The environment's reward for that action, or 0.
    """

    carry: Tree
    first: Tree
    action: Tree
    reward: Tree


class Decision(NamedTuple):
    """Actions [envs], with the greedy action's value [envs] if the agent learns from it."""

    action: jax.Array
    value: jax.Array | None = None


class Report(NamedTuple):
    """Scalars that an update logs, and for a prioritised replay each example's error, [batch]."""

    metrics: dict[str, jax.Array]
    errors: Tree = None
