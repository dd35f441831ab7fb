"""What every Q-learning agent shares, recurrent or not: ε-greedy actions, and an optimiser."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import Array

from agents import observations, parallel, schedules, usage
from agents.agent import BaseAgent
from agents.dqn.config import OptimizerConfig, QConfig, ReplayConfig
from agents.settings import InputError
from agents.types import Tree

C = TypeVar("C", bound=QConfig)


class State(NamedTuple):
    """An agent's state. `last_update` is the step of the latest update.

    PQN has neither that nor `target_params`.
    """

    params: Tree
    target_params: Tree
    optimizer: Tree
    updates: Array
    last_update: Tree = None


class QLearning(BaseAgent, Generic[C]):
    _CONFIG: ClassVar[type[QConfig]]

    def __init__(
        self, config: C, axis_name: str | None, optimizer: optax.GradientTransformation | None
    ) -> None:
        if not isinstance(config, self._CONFIG):
            kinds = type(self).__name__, self._CONFIG.__name__, type(config).__name__
            raise InputError("{} needs a {}, not a {}.".format(*kinds))
        if isinstance(axis_name, optax.GradientTransformation):
            raise InputError("Pass the optimiser by name, as optimizer=optax.adam(1e-3).")
        if optimizer is not None and not hasattr(optimizer, "update"):
            raise InputError("optimizer must be one that optax has made, as optax.adam(1e-3).")
        self.config = config
        self._shared = functools.partial(parallel.mean, axis_name=axis_name)
        self._has_own_optimizer = optimizer is not None
        self._optimizer = optimizer or _descent_direction(config)

    def with_params(self, state: Tree, params: Tree) -> Tree:
        if not isinstance(state, State):
            return super().with_params(state, params)
        target = None if state.target_params is None else jax.tree.map(jnp.array, params)
        return state._replace(params=params, target_params=target)

    def metrics(self, state: State, step: Tree) -> dict[str, Tree]:
        if self._has_own_optimizer:
            return {"epsilon": self.epsilon(step)}
        rate = self._learning_rate(step, state.updates)
        return {"epsilon": self.epsilon(step), "learning_rate": rate}

    def epsilon(self, step: Tree) -> Array:
        """The chance of a random action. With `epsilon_spread`, it is the first environment's."""
        config = self.config
        if not (steps := config.epsilon_steps or -(-config.anneal_steps // 10)):
            raise InputError("epsilon_steps=0 means a tenth of anneal_steps. Set one of them.")
        late = step - config.epsilon_hold
        decay = schedules.linear if config.epsilon_decay == "linear" else schedules.exponential
        epsilon = decay(config.epsilon_start, config.epsilon_end, steps, late)
        return epsilon * (step < config.epsilon_until) if config.epsilon_until else epsilon

    def _learning_rate(self, step: Tree, updates: Tree) -> Array:
        config = self.config
        if not config.anneal_steps and config.learning_rate_end != 1:
            raise InputError(
                "learning_rate_end would be ignored: outside a run, anneal_steps=0 has no length "
                "to anneal over. Set anneal_steps."
            )
        falling = config.learning_rate, config.learning_rate_end, config.anneal_steps
        return schedules.learning_rate(*falling, step, config.warmup_updates, updates)

    def _explore(self, key: Array, q: Tree, observation: Tree, step: Tree) -> tuple[Array, Array]:
        """Which environments act at random, and their actions, for values shaped like `q`."""
        envs, actions = q.shape
        uniform, legal = jax.random.uniform(key, (2, envs)), observations.action_mask(observation)
        random = observations.random_action(uniform[1], actions if legal is None else legal)
        epsilon = schedules.spread(self.epsilon(step), self.config.epsilon_spread, envs)
        return uniform[0] < epsilon, random

    def _refuse_ignored(self, group: Any, part: str) -> None:
        """Of the settings of a built-in part, those that were chosen and that nothing has read."""
        config = self.config
        ignored = {*usage.chosen(config)} & {*usage.unread(config)}
        for field in dataclasses.fields(group):
            if field.name not in ignored or not (value := vars(config)[field.name]):
                continue
            message = (
                f"{field.name}={value} would be ignored: it is a setting of the built-in {part}, "
                f"and this agent has its own. Leave it out, or use config.{field.name} in yours."
            )
            # A network of one's own may well be what these describe, with the numbers written out.
            if field.name not in ("network", "hidden_size"):
                raise InputError(message)
            warnings.warn(message, stacklevel=3)

    def _first_state(self, params: Tree) -> State:
        if self._has_own_optimizer:
            self._refuse_ignored(OptimizerConfig, "optimizer")
        return State(params, None, self._optimizer.init(params), jnp.zeros((), jnp.int32))

    def _step(
        self, state: State, gradients: Tree, step: Tree, observe: Callable | None, seen: Tree
    ) -> State:
        """One step of the optimiser. The network's `observe` is then shown the batch's `seen`."""
        gradients = _keeping_statistics(self._shared(gradients), optax.tree.zeros_like(gradients))
        change, optimizer = self._optimizer.update(gradients, state.optimizer, state.params)
        if not self._has_own_optimizer:
            change = optax.tree.scale(-self._learning_rate(step, state.updates), change)
        params = _keeping_statistics(optax.apply_updates(state.params, change), state.params)
        if observe:
            observed = observe(params, seen)
            params = jax.tree.map(lambda a, b: a if a is b else self._shared(b), params, observed)
        return state._replace(params=params, optimizer=optimizer, updates=state.updates + 1)


def with_target(state: State) -> State:
    """A new agent's state, with a target network."""
    target = jax.tree.map(jnp.copy, state.params)
    return state._replace(target_params=target, last_update=jnp.int32(0))


def update_step(state: State, config: ReplayConfig, step: Tree) -> Array:
    """`step`. If it is None, each update is taken to come `update_period` steps after the last."""
    return jnp.int32(state.last_update + config.update_period if step is None else step)


def move_target(state: State, config: ReplayConfig, step: Array) -> State:
    """After an update: by Polyak averaging, or by a copy if one is due."""
    if config.polyak:
        target = optax.incremental_update(state.params, state.target_params, config.polyak)
    else:
        due = state.last_update, step, config.target_period
        target = schedules.sync_target(state.params, state.target_params, *due)
    return state._replace(target_params=target, last_update=step)


def _keeping_statistics(new: Tree, old: Tree) -> Tree:
    """Of Flax's collections, only "params" holds weights. The others are as in `old`."""
    if not (isinstance(old, Mapping) and isinstance(old.get("params"), Mapping)):
        return new
    return type(old)({**old, "params": new["params"]})  # type: ignore[call-arg]


def _descent_direction(config: QConfig) -> optax.GradientTransformation:
    """The built-in optimiser without its learning rate, which follows steps and not updates."""
    decay, eps = config.optimizer_decay, config.optimizer_epsilon
    scale = {
        "adam": optax.scale_by_adam(b2=decay, eps=eps),
        "radam": optax.scale_by_radam(b2=decay, eps=eps),
        "rmsprop": optax.scale_by_stddev(decay, eps),
    }[config.optimizer]
    norm = config.max_gradient_norm
    return optax.chain(optax.clip_by_global_norm(norm) if norm else optax.identity(), scale)
