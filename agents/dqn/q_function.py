"""Any network, with the head that a config describes, as a function to Q-values."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from agents import observations
from agents.dqn import losses
from agents.dqn.heads import make_head
from agents.dqn.networks import NOT_DISCRETE, BuiltInNetwork
from agents.networks.modules import AnyNetwork, as_network
from agents.settings import InputError
from agents.types import Tree


class QFunction:
    """Outputs are [batch, actions, atoms]. IQN has an atom for each of its levels [batch, n].

    It draws one number of levels `to_learn` from, and another for Q-values.
    """

    def __init__(self, config: Any, network: AnyNetwork) -> None:
        self._config, self.network, self.head = config, as_network(network), make_head(config)
        self._takes_key = bool(config.noisy) if isinstance(network, tuple | list) else True
        self.observation_spec = getattr(network, "observation", None)

    def init(self, key: Array, observation: Tree) -> Tree:
        """New parameters. A network that does not take what the config gives it is refused."""
        inputs = _named(self.levels(None, observation))
        try:
            params = self.network.init(key, observation, **inputs)
        except TypeError as error:
            if not inputs or "unexpected keyword argument 'levels'" not in str(error):
                raise
            raise InputError(
                "With `implicit_quantile`, the network must take levels [batch, n] after the "
                "observation, and give [batch, actions, n]. Add it, or turn that off."
            ) from error
        if self._config.noisy and not isinstance(self.network, BuiltInNetwork):
            self._try_with_key(params, observation, key, inputs)
        return params

    def levels(self, key: Array | None, observation: Tree, to_learn: bool = False) -> Array | None:
        """Random ones, or without `key` evenly spaced ones. Only IQN has any."""
        if not self._config.is_implicit:
            return None
        count = self._config.implicit_quantile if to_learn else self._config.policy_quantiles
        shape = jax.tree.leaves(observation)[0].shape[0], count
        if key is None:
            return jnp.broadcast_to(losses.midpoints(count), shape)
        return jax.random.uniform(jax.random.fold_in(key, 2), shape)

    def outputs(
        self, params: Tree, observation: Tree, key: Array | None, to_learn: bool = False
    ) -> Array:
        return self._outputs(params, observation, key, self.levels(key, observation, to_learn))

    def legal_values(self, outputs: Array, observation: Tree) -> Array:
        return observations.mask_illegal(self.head.value(outputs), observation)

    def outputs_and_values(
        self, params: Tree, observation: Tree, key: Array, other_key: Array
    ) -> tuple[Array, Array]:
        """Outputs to learn from, and the values that choose between their actions, in one pass."""
        if (levels := self.levels(key, observation, to_learn=True)) is None:
            outputs = choosing = self._outputs(params, observation, key, None)
        else:
            # A choice by the same draws would favour the lucky action.
            both = jnp.concatenate([levels, self.levels(other_key, observation)], axis=1)  # type: ignore[list-item]
            outputs = self._outputs(params, observation, key, both)
            outputs, choosing = jnp.split(outputs, [levels.shape[1]], axis=2)
        return outputs, self.legal_values(choosing, observation)

    def train(
        self, params: Tree, observation: Tree, key: Array, levels: Array | None
    ) -> tuple[Array, Tree, Tree]:
        """The pass that is differentiated: outputs, heads, and `params` with new statistics."""
        inputs = params, observation, *[key] * self._takes_key
        if self.network.train:
            result, params = self.network.train(*inputs, **_named(levels))
        else:
            result = self.network.apply(*inputs, **_named(levels))
        return *self._split(result, observation, levels), params

    def equals_its_target(self) -> bool:
        """Whether the target is a copy after every update. `double` then needs no second pass."""
        config = self._config
        is_random = not isinstance(self.network, BuiltInNetwork) or config.noisy
        if is_random or config.polyak or isinstance(config.target_period, jax.Array):
            return False
        return config.target_period == 1

    def _outputs(self, params: Tree, observation: Tree, key: Array | None, levels: Tree) -> Array:
        result = self.network.apply(params, observation, *[key] * self._takes_key, **_named(levels))
        return self._split(result, observation, levels)[0]

    def _split(self, result: Tree, observation: Tree, levels: Array | None) -> tuple[Array, Tree]:
        outputs, heads = result if type(result) is tuple and len(result) == 2 else (result, None)
        atoms = self._config.atoms if levels is None else levels.shape[1]
        shape, examples = getattr(outputs, "shape", None), jax.tree.leaves(observation)[0].shape[0]
        fits = shape and len(shape) > 1 and shape[0] == examples and (shape[2:] or (1,)) == (atoms,)
        if shape and shape[1:2] == (0,):
            raise InputError(NOT_DISCRETE)
        if not fits:
            wanted = f"[batch, actions, {atoms}]" if atoms > 1 else "[batch, actions]"
            found = f"a {type(outputs).__name__}" if shape is None else list(shape)
            raise InputError(
                f"The network must give {wanted}, and for a batch of {examples} it gives {found}."
            )
        return outputs[..., None] if outputs.ndim == 2 else outputs, heads

    def _try_with_key(self, params: Tree, observation: Tree, key: Array, inputs: Tree) -> None:
        try:
            jax.eval_shape(self.network.apply, params, observation, key, **inputs)
        except TypeError as error:
            jax.eval_shape(self.network.apply, params, observation, **inputs)
            raise InputError(
                "With `noisy`, the network's apply must take a key after the observation. Add one, "
                "or turn that off."
            ) from error


def _named(levels: Array | None) -> dict[str, Array]:
    return {} if levels is None else {"levels": levels}
