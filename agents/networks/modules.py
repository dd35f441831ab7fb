"""A user's network, in whichever form, as a `Network`.

Parameters are laid out as Flax's variables are: the weights under "params", and any statistics in
other collections. Any other tree is all weights.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import flax.errors
import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array

from agents.settings import InputError
from agents.types import Network, Tree

AnyNetwork: TypeAlias = nn.Module | Network | tuple[Callable, Callable] | Callable[[Any], Any]

_FORMS = (
    "A network must be a flax.linen module, such as MyNetwork(env.num_actions), a pair (init, "
    "apply), or a function from nnx.Rngs to an NNX module, so that each seed has its own weights."
)


def weights_of(params: Tree) -> Tree:
    """What an optimiser may change."""
    return type(params)({"params": params["params"]}) if _has_collections(params) else params


def with_weights(params: Tree, weights: Tree) -> Tree:
    return type(params)({**params, **weights}) if _has_collections(params) else weights


def as_network(network: AnyNetwork) -> Network:
    """A module's `apply` also takes a key, for its dropout and its noise."""
    if isinstance(network, nn.Module):
        return _from_linen(network)
    if not isinstance(network, tuple | list):
        return _from_nnx(network)
    arguments = [*inspect.signature(network[1]).parameters]
    if type(network).__name__ == "TransformedWithState":
        raise InputError(
            "Give a Haiku network with state as agents.types.Network(init, apply, train=train), "
            'with parameters {"params": params, "state": state}.'
        )
    if arguments[1:2] == ["rng"]:
        raise InputError("Wrap a Haiku network as hk.without_apply_rng(hk.transform(f)).")
    return network if isinstance(network, Network) else Network(*network)


def _has_collections(params: Tree) -> bool:
    return isinstance(params, Mapping) and isinstance(params.get("params"), Mapping)


def _from_linen(module: nn.Module) -> Network:
    """If its `__call__` has an argument `train` or `training`, that says which pass it is."""
    switches = {"train", "training"} & inspect.signature(module.__call__).parameters.keys()

    def options(is_training: bool, key: Array | None, inputs: Tree) -> dict[str, Any]:
        keys = () if key is None else jax.random.split(key)
        rngs = dict(zip(("dropout", "noise"), keys, strict=False))
        mode = {} if "method" in inputs else dict.fromkeys(switches, is_training)
        return {"rngs": rngs, **mode, **inputs}

    def init(key: Array, observation: Tree, **inputs: Tree) -> Tree:
        inputs |= dict.fromkeys(switches, False)
        variables = module.init(key, observation, **inputs)
        if others := sorted(variables.keys() - {"params"}):
            try:
                jax.eval_shape(lambda: module.apply(variables, observation, **inputs))
            except flax.errors.ModifyScopeVariableError as error:
                raise InputError(
                    f"The network changes its {others[0]} in every pass. Give its __call__ an "
                    "argument train, and write nn.BatchNorm(use_running_average=not train)."
                ) from error
        return variables

    def apply(params: Tree, observation: Tree, key: Array | None = None, **inputs: Tree) -> Tree:
        return module.apply(params, observation, **options(False, key, inputs))

    def train(params: Tree, observation: Tree, key: Array | None = None, **inputs: Tree) -> Tree:
        others, given = [name for name in params if name != "params"], options(True, key, inputs)
        outputs, moved = module.apply(params, observation, mutable=others, **given)
        return outputs, {**params, **moved}

    return Network(init, apply, train=train)


def _from_nnx(make: Any) -> Network:
    """It is in `train()` mode in the pass that is differentiated, and otherwise in `eval()`."""
    from flax import nnx

    is_linen = isinstance(make, type) and issubclass(make, nn.Module)
    if is_linen or isinstance(make, nnx.Module) or not callable(make):
        raise InputError(f"{_FORMS} It is {make if isinstance(make, type) else type(make)}.")
    if not isinstance(abstract := nnx.eval_shape(lambda: make(nnx.Rngs(0))), nnx.Module):
        raise InputError(f"{_FORMS} This function returns {type(abstract)}.")
    graph, layout = nnx.split(abstract)

    def name(path: tuple, variable: Any) -> tuple[str, ...]:
        return "params" if isinstance(variable, nnx.Param) else "batch_stats", *map(str, path)

    def variables(module: Any) -> Tree:
        flat = nnx.to_flat_state(nnx.state(module, nnx.Not(nnx.RngState)))
        return unflatten_dict(
            {name(path, x): x.get_value() if isinstance(x, nnx.Variable) else x for path, x in flat}
        )

    def merged(params: Tree, key: Array | None) -> Any:
        values, filled = flatten_dict(params), []
        for index, (path, x) in enumerate(nnx.to_flat_state(layout)):
            if not isinstance(x, nnx.RngState):
                value = jnp.asarray(values[name(path, x)])
            elif isinstance(x, nnx.RngKey):
                value = x.get_value() if key is None else jax.random.fold_in(key, index)
            else:
                value = jnp.zeros_like(x.get_value())
            filled.append((path, x.replace(value) if isinstance(x, nnx.Variable) else value))
        return nnx.merge(graph, nnx.from_flat_state(filled), copy=True)

    def apply(params: Tree, observation: Tree, key: Array | None = None, **inputs: Tree) -> Tree:
        (module := merged(params, key)).eval()
        return getattr(module, inputs.pop("method", "__call__"))(observation, **inputs)

    def train(params: Tree, observation: Tree, key: Array | None = None, **inputs: Tree) -> Tree:
        (module := merged(params, key)).train()
        return module(observation, **inputs), variables(module)

    return Network(lambda key, _, **inputs: variables(make(nnx.Rngs(key))), apply, train=train)
