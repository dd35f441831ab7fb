"""ε-greedy exploration, on the schedule that a config describes."""

import jax
from jax import Array

from agents import observations, schedules
from agents.dqn.config import QConfig
from agents.settings import InputError
from agents.types import Tree


def epsilon(config: QConfig, step: Tree) -> Array:
    """The chance of a random action. With `epsilon_spread`, it is the first environment's."""
    if not (steps := config.epsilon_steps or -(-config.anneal_steps // 10)):
        raise InputError("epsilon_steps=0 means a tenth of anneal_steps. Set one of them.")
    decay = schedules.linear if config.epsilon_decay == "linear" else schedules.exponential
    chance = decay(config.epsilon_start, config.epsilon_end, steps, step - config.epsilon_hold)
    return chance * (step < config.epsilon_until) if config.epsilon_until else chance


def epsilon_greedy(config: QConfig, key: Array, q: Array, observation: Tree, chance: Tree) -> Array:
    """The best of the values `q` [envs, actions], or by chance any legal action."""
    uniform = jax.random.uniform(key, (2, len(q)))
    chance = schedules.spread(chance, config.epsilon_spread, len(q))
    return observations.explored(q.argmax(axis=1), observation, q.shape[1], uniform, chance)
