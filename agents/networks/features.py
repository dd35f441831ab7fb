"""What each layer of a network gives, and how many of its units are dormant."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from agents.settings import InputError


@contextlib.contextmanager
def captured(kind: type = object) -> Iterator[dict[str, Array]]:
    """Collects the outputs of the Linen and Haiku modules that are called inside, in their order.

    A name is the module's path, as `torso/conv0`. A second call has `#2` after it.

    >>> layer, x = nn.Sequential([nn.Dense(3), nn.relu, nn.Dense(2)]), jnp.ones((1, 4))
    >>> params = layer.init(jax.random.key(0), x)
    >>> with captured() as outputs:
    ...     _ = layer.apply(params, x)
    >>> {name: each.shape for name, each in outputs.items()}
    {'layers_0': (1, 3), 'layers_2': (1, 2)}
    """
    outputs: dict[str, Array] = {}

    def keep(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        result, module = method(*args, **kwargs), context.module
        if context.method_name == "__call__" and isinstance(context.module, kind):
            name = "/".join(module.path) if isinstance(module, nn.Module) else module.module_name
            if name and isinstance(result, jax.Array):
                count = sum(each.partition("#")[0] == name for each in outputs)
                outputs[f"{name}#{count + 1}" if count else name] = result
        return result

    haiku = sys.modules.get("haiku")
    with (
        nn.intercept_methods(keep),
        haiku.intercept_methods(keep) if haiku else contextlib.nullcontext(),
    ):
        yield outputs


def dormant_share(activations: list[Array], threshold: float) -> Array:
    """The share of dormant units in layers of [batch, ..., units] (Sokar et al., 2023).

    A unit is if its mean absolute output is at most `threshold` times its layer's.
    """
    if not activations:
        raise InputError(
            "To count dormant units, use agents.networks.layers.ReLU() in the network."
        )
    means = [jnp.abs(x.astype(jnp.float32)).reshape(-1, x.shape[-1]).mean(0) for x in activations]
    return jnp.concatenate([x <= threshold * x.mean() for x in means]).mean()
