"""Spectral normalisation (Miyato et al., 2018), for the layers of any Flax network."""

import re

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array

from agents.networks.modules import AnyNetwork, as_network
from agents.settings import InputError
from agents.types import Network, Tree

_FIRST_ITERATIONS = 15


def spectral_norm(network: AnyNetwork, layers: str) -> Network:
    """`network`, with some of its kernels divided by their largest singular values.

    Each value is estimated from a vector that is kept under "spectral" among the parameters. An
    update moves it by one power iteration, so acting needs none.

    Args:
        network: A Flax module, or a pair of functions whose parameters are Flax's.
        layers: A regular expression for the layers' whole names, as "Conv_[12]" or "torso/.*".
    """
    inner = as_network(network)

    def init(key: Array, observation: Tree, **inputs: Tree) -> Tree:
        params, vectors = inner.init(key, observation, **inputs), {}
        weights = flatten_dict(params.get("params", {}))
        names = {path: "/".join(path[:-1]) for path in weights if path[-1] == "kernel"}
        for index, (path, name) in enumerate(names.items()):
            if re.fullmatch(layers, name):
                vectors[path] = _first_vector(jax.random.fold_in(key, index), weights[path])
        if not vectors:
            known = ", ".join(names.values()) or "no Flax layer with a kernel"
            raise InputError(
                f"spectral_norm: no layer is named {layers!r}. The network has {known}."
            )
        return {**params, "spectral": unflatten_dict(vectors)}

    def normalized(params: Tree) -> Tree:
        weights = flatten_dict(params["params"])
        for path, vector in flatten_dict(jax.lax.stop_gradient(params["spectral"])).items():
            weights[path] = weights[path] / _length(_matrix(weights[path]) @ _unit(vector))
        others = {name: each for name, each in params.items() if name != "spectral"}
        return others | {"params": unflatten_dict(weights)}

    def apply(params: Tree, observation: Tree, *key: Array | None, **inputs: Tree) -> Tree:
        return inner.apply(normalized(params), observation, *key, **inputs)

    def observe(params: Tree, observation: Tree) -> Tree:
        weights, vectors = flatten_dict(params["params"]), flatten_dict(params["spectral"])
        moved = {path: _iterate(weights[path], vector) for path, vector in vectors.items()}
        observed = inner.observe(normalized(params), observation) if inner.observe else params
        return {**observed, "params": params["params"], "spectral": unflatten_dict(moved)}

    def train(params: Tree, observation: Tree, *key: Array | None, **inputs: Tree) -> Tree:
        assert inner.train
        outputs, moved = inner.train(normalized(params), observation, *key, **inputs)
        return outputs, {**params, **moved, "params": params["params"]}

    return Network(init, apply, observe, inner.train and train)


def _first_vector(key: Array, kernel: Array) -> Array:
    vector = jax.random.normal(key, kernel.shape[-1:])
    return jax.lax.fori_loop(0, _FIRST_ITERATIONS, lambda _, x: _iterate(kernel, x), vector)


def _iterate(kernel: Array, vector: Array) -> Array:
    return _unit(_unit(_matrix(kernel) @ vector) @ _matrix(kernel))


def _matrix(kernel: Array) -> Array:
    """A convolution counts as the dense layer that it applies to each patch."""
    return kernel.reshape(-1, kernel.shape[-1])


def _unit(vector: Array) -> Array:
    return vector / _length(vector)


def _length(vector: Array) -> Array:
    return jnp.sqrt(jnp.square(vector).sum() + 1e-24)
