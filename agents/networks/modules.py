"""A user's network, in whichever form, as a `Network`."""

import inspect
from collections.abc import Callable
from typing import TypeAlias

import flax.linen as nn
import jax
from jax import Array

from agents.settings import InputError
from agents.types import Network, Tree

AnyNetwork: TypeAlias = nn.Module | Network | tuple[Callable, Callable]


def as_network(network: AnyNetwork) -> Network:
    """A Flax module's `apply` also takes a key, which becomes its "dropout" and "noise" streams."""
    if isinstance(network, tuple | list):
        arguments = [*inspect.signature(network[1]).parameters]
        if arguments[1:2] == ["state"] and type(network).__name__ == "TransformedWithState":
            raise InputError(
                "This Haiku network has state besides its parameters, and this agent would not "
                "update it. Use hk.LayerNorm in place of hk.BatchNorm, and hk.transform."
            )
        if arguments[1:2] == ["rng"]:
            raise InputError("Wrap a Haiku network as hk.without_apply_rng(hk.transform(f)).")
        return network if isinstance(network, Network) else Network(*network)
    if not isinstance(network, nn.Module):
        raise InputError(
            "A network must be a flax.linen module, such as MyNetwork(env.num_actions), or a pair "
            f"(init, apply). It is {network!r}."
        )

    def init(key: Array, observation: Tree, **inputs: Tree) -> Tree:
        variables = network.init(key, observation, **inputs)
        if others := sorted(variables.keys() - {"params"}):
            raise InputError(
                f"The network keeps {others[0]} besides its parameters, and this agent would not "
                "update it. Use LayerNorm in place of BatchNorm, or write an Agent that does."
            )
        return variables

    def apply(params: Tree, observation: Tree, key: Array | None = None, **inputs: Tree) -> Tree:
        if key is None:
            return network.apply(params, observation, **inputs)
        dropout, noise = jax.random.split(key)
        rngs = {"dropout": dropout, "noise": noise}
        return network.apply(params, observation, rngs=rngs, **inputs)

    return Network(init, apply)
