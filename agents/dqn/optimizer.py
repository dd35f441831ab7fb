"""The optimiser of a Q-learning agent: the one that its config describes, or the user's."""

import functools
from collections.abc import Callable

import jax
import optax
from jax import Array

from agents import parallel, schedules
from agents.dqn.config import OptimizerConfig
from agents.networks.modules import weights_of, with_weights
from agents.settings import InputError
from agents.types import Tree


class Optimizer:
    """It changes only the weights among the parameters. `mean` is over the devices of a batch."""

    def __init__(
        self,
        config: OptimizerConfig,
        own: optax.GradientTransformation | None = None,
        axis_name: str | None = None,
    ) -> None:
        if isinstance(axis_name, optax.GradientTransformation):
            raise InputError("Pass the optimiser by name, as optimizer=optax.adam(1e-3).")
        if own is not None and not hasattr(own, "update"):
            raise InputError("optimizer must be one that optax has made, as optax.adam(1e-3).")
        self._config, self._is_own = config, own is not None
        self._inner = own or _descent_direction(config)
        self.mean = functools.partial(parallel.mean, axis_name=axis_name)

    def init(self, params: Tree) -> Tree:
        return self._inner.init(weights_of(params))

    def step(
        self,
        state: Tree,
        gradients: Tree,
        step: Tree,
        moved: Tree = None,
        observe: Callable | None = None,
        seen: Tree = None,
    ) -> Tree:
        """An agent's `state` after one step.

        Its statistics are as `moved` has them, and the network's `observe` is then shown `seen`.
        """
        weights = weights_of(state.params)
        change, optimizer = self._inner.update(self.mean(gradients), state.optimizer, weights)
        if not self._is_own:
            if isinstance(decay := self._config.weight_decay, jax.Array) or decay:
                change = jax.tree.map_with_path(
                    lambda path, x, w: x + decay * _decays(path, w) * w, change, weights
                )
            change = optax.tree.scale(-self._learning_rate(step, state.updates), change)
        weights = optax.apply_updates(weights, change)
        before = with_weights(state.params, weights)
        params = before if moved is None else with_weights(moved, weights)
        params = observe(params, seen) if observe else params
        params = jax.tree.map(
            lambda a, b: a if a is b else self.mean(b).astype(a.dtype), before, params
        )
        return state._replace(params=params, optimizer=optimizer, updates=state.updates + 1)

    def metrics(self, step: Tree, updates: Tree) -> dict[str, Array]:
        return {} if self._is_own else {"learning_rate": self._learning_rate(step, updates)}

    def _learning_rate(self, step: Tree, updates: Tree) -> Array:
        config = self._config
        if not config.anneal_steps and config.learning_rate_end != 1:
            raise InputError(
                "learning_rate_end would be ignored: outside a run, anneal_steps=0 has no length "
                "to anneal over. Set anneal_steps."
            )
        falling = config.learning_rate, config.learning_rate_end, config.anneal_steps
        return schedules.learning_rate(*falling, step, config.warmup_updates, updates)


def _descent_direction(config: OptimizerConfig) -> optax.GradientTransformation:
    """The built-in optimiser without its learning rate, which follows steps and not updates."""
    decay, eps = config.optimizer_decay, config.optimizer_epsilon
    scale = {
        "adam": optax.scale_by_adam(b2=decay, eps=eps),
        "radam": optax.scale_by_radam(b2=decay, eps=eps),
        "rmsprop": optax.scale_by_stddev(decay, eps),
    }[config.optimizer]
    norm = config.max_gradient_norm
    return optax.chain(optax.clip_by_global_norm(norm) if norm else optax.identity(), scale)


def _decays(path: Tree, weight: jax.Array) -> bool:
    """Biases and scales do not. An attention layer's biases have an axis for its heads."""
    return weight.ndim > 1 and "bias" not in jax.tree_util.keystr(path[-1:])
