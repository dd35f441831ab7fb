"""What changes as a run goes on: exploration, the importance exponent, and the optimiser's pace."""

import jax.numpy as jnp
import optax
from jax import Array

from agents.dqn.config import DQNConfig, QConfig
from agents.types import Tree


def epsilon(config: QConfig, step: Tree) -> Array:
    """The chance of a random action."""
    progress = (step - config.epsilon_hold) / config.epsilon_steps
    return _between(config.epsilon_start, config.epsilon_end, progress)


def importance_exponent(config: DQNConfig, step: Tree) -> Array:
    return _between(config.importance_exponent, 1.0, _annealed(config, step))


def learning_rate(config: QConfig, step: Tree, updates: Tree) -> Array:
    warmup = jnp.minimum((updates + 1) / (config.warmup_updates + 1), 1)
    scale = _between(1.0, config.learning_rate_end, _annealed(config, step))
    return config.learning_rate * warmup * scale


def descent_direction(config: QConfig) -> optax.GradientTransformation:
    """The optimiser, without its learning rate."""
    decay, eps = config.optimizer_decay, config.optimizer_epsilon
    scale = {
        "adam": optax.scale_by_adam(b2=decay, eps=eps),
        "radam": optax.scale_by_radam(b2=decay, eps=eps),
        "rmsprop": optax.scale_by_stddev(decay, eps),
    }[config.optimizer]
    norm = config.max_gradient_norm
    return optax.chain(optax.clip_by_global_norm(norm) if norm else optax.identity(), scale)


def _annealed(config: QConfig, step: Tree) -> Tree:
    # The training programs replace 0 with the run's length. Without a run, nothing anneals.
    return step / config.anneal_steps if config.anneal_steps else 0.0


def _between(start: float, end: float, progress: Tree) -> Array:
    return end + (start - end) * (1 - jnp.clip(progress, 0, 1))
