"""RT-1's network, in the two halves that let a frame be encoded once and used many times."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from agents.networks.images import normalize_map
from agents.sequence.config import SequenceConfig
from agents.sequence.efficientnet import EfficientNet, FiLM, patches
from agents.sequence.resnet import ResNet18
from agents.sequence.tokenizer import Tokenizer
from agents.sequence.transformer import Transformer
from agents.sequence.weights import Dense, randomize
from agents.settings import InputError
from agents.specs import INSTRUCTION, STATE, ActionSpec, cameras
from agents.types import Tree

# The entry of a network's parameters that is measured and not learned.
STATISTICS = "batch_stats"
# Each kernel, stride and channels of `PatchEncoder`. A place of the last map sees 16 × 16 pixels.
_PATCH_LAYERS = ((4, 4, 32), (2, 2, 48), (2, 1, 64))


class SequenceNetwork(NamedTuple):
    """Pure functions. `key` is None except in training. Images are floats in [0, 1].

    Attributes:
        init: (key, observations) to a dictionary of parameters. Its entry "batch_stats", if it has
            one, is left alone by the optimiser.
        encode: (parameters, observations, key) to each frame's tokens [batch, ...] and a dictionary
            of the entries that have changed: "batch_stats", or none.
        predict: (parameters, tokens [batch, time, ...], key) to logits [batch, time, action tokens,
            bins], with a chunk's actions one after another. No step may depend on a later one.
    """

    init: Callable[..., Tree]
    encode: Callable[..., tuple[Array, Tree]]
    predict: Callable[..., Array]


def make_network(
    config: SequenceConfig, action_spec: ActionSpec, cpu_kernels: bool = True
) -> SequenceNetwork:
    """It reads any of an observation's `image`, `image2` and so on, `state` and
    `natural_language_embedding`. Cameras share the encoder, and the state is one more token.
    Without a camera, the instruction is part of that token.

    `cpu_kernels` changes the speed alone. Turn it off on a GPU or a TPU.
    """
    module = _RT1(config, len(Tokenizer(action_spec, config.bins).sizes), cpu_kernels)

    def apply(method: str, params: Tree, x: Tree, key: Array | None) -> tuple[Array, Tree]:
        train = key is not None
        rngs, mutable = ({"dropout": key}, [STATISTICS]) if key is not None else (None, [])
        return module.apply(params, x, train, method=method, rngs=rngs, mutable=mutable)

    return SequenceNetwork(
        init=lambda key, observation: randomize(key, module.init(key, observation)),
        encode=lambda *arguments: apply("encode", *arguments),
        predict=lambda *arguments: apply("predict", *arguments)[0],
    )


def with_frozen_encoder(optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
    """`optimizer` for the parameters of `make_network`. Of the encoder, it changes only FiLM."""

    def label(path: Any, leaf: Tree) -> str:
        _, part, layer, *_ = (entry.key for entry in path)
        return "frozen" if part == "encoder" and not layer.endswith("_film") else "learned"

    return optax.partition(
        {"frozen": optax.set_to_zero(), "learned": optimizer},
        lambda params: jax.tree.map_with_path(label, params),
    )


class _RT1(nn.Module):
    config: SequenceConfig
    action_tokens: int
    cpu_kernels: bool

    def setup(self) -> None:
        self.encoder = _encoder(self.config, self.cpu_kernels)
        self.projection = _Projection(self.config)
        self.token_learner = _TokenLearner(self.config.frame_tokens)
        self.state_encoder = _StateEncoder(self.config.width)
        self.transformer = Transformer(self.config, self.action_tokens)

    def __call__(self, observation: Tree) -> Array:
        return self.predict(self.encode(observation, False)[:, None], False)

    def encode(self, observation: Tree, train: bool) -> Array:
        images = [observation[name] for name in cameras(observation)]
        if not images:
            if STATE not in observation:
                raise InputError(f"An observation needs an image or a {STATE}.")
            fields = [observation[name] for name in (STATE, INSTRUCTION) if name in observation]
            return self.state_encoder(jnp.concatenate(fields, axis=1))
        image = _one_batch(images, self.config.image_size)
        instruction = observation.get(INSTRUCTION)
        if instruction is not None:
            instruction = jnp.repeat(instruction, len(images), axis=0)
        features = self.encoder(image, instruction, train)
        tokens = self.token_learner(self.projection(features, instruction))
        tokens = tokens.reshape(-1, len(images) * tokens.shape[1], tokens.shape[2])
        if STATE in observation:
            tokens = jnp.concatenate([tokens, self.state_encoder(observation[STATE])], axis=1)
        return tokens

    def predict(self, tokens: Array, train: bool) -> Array:
        return self.transformer(tokens, train)


def _encoder(config: SequenceConfig, cpu_kernels: bool) -> nn.Module:
    if config.encoder == "patches":
        return PatchEncoder()
    return ResNet18(config) if config.encoder == "resnet18" else EfficientNet(config, cpu_kernels)


def _one_batch(images: list[Array], size: int) -> Array:
    """Every camera's frames, resized, as [batch × cameras, height, width, channels]."""
    if size:
        images = [
            jax.image.resize(x, (x.shape[0], size, size, x.shape[3]), "linear") for x in images
        ]
    if len(shapes := {x.shape[1:] for x in images}) > 1:
        raise InputError(
            f"Cameras share an encoder, and these give {' and '.join(map(str, sorted(shapes)))}. "
            "Set `image_size`, and choose `image_keys` with the same number of channels."
        )
    return jnp.stack(images, axis=1).reshape(-1, *shapes.pop())


class PatchEncoder(nn.Module):
    """Three matrix products, from images in [0, 1] to a map with a place for each 8 × 8 pixels."""

    @nn.compact
    def __call__(self, image: Array, instruction: Array | None, train: bool = False) -> Array:
        x = 4 * image - 2
        for index, (kernel, stride, channels) in enumerate(_PATCH_LAYERS):
            x = Dense(channels, name=f"conv{index}")(patches(x, kernel, stride))
            x = nn.relu(FiLM(name=f"conv{index}_film")(x, instruction))
        return normalize_map(x)


class _StateEncoder(nn.Module):
    """The robot's own state [batch, numbers] as a token, [batch, 1, width]."""

    width: int

    @nn.compact
    def __call__(self, state: Array) -> Array:
        hidden = nn.gelu(Dense(2 * self.width, name="hidden")(state))
        return Dense(self.width, name="token")(hidden)[:, None]


class _Projection(nn.Module):
    config: SequenceConfig

    @nn.compact
    def __call__(self, features: Array, instruction: Array | None) -> Array:
        x = Dense(self.config.width, use_bias=False, name="conv")(features)
        x = FiLM(name="film")(x, instruction)
        if self.config.map_positions:
            # A token is a mean over places. A shallow encoder cannot tell where it is looking.
            x += Dense(self.config.width, name="position")(_waves(*x.shape[1:3]))
        return x


def _waves(rows: int, columns: int) -> np.ndarray:
    """Each place as slow cosines of its row and of its column, [1, rows, columns, 8]."""
    places = np.moveaxis(np.mgrid[:rows, :columns], 0, -1) / np.array([rows, columns])
    return np.float32(np.cos(np.pi * places[..., None] * np.arange(1, 5))).reshape(1, rows, -1, 8)


class _TokenLearner(nn.Module):
    """Each token is a learned weighted mean over the places of a map (Ryoo et al., 2021)."""

    tokens: int

    @nn.compact
    def __call__(self, features: Array) -> Array:
        batch, rows, columns, width = features.shape
        x = features.reshape(batch, rows * columns, width)
        hidden = nn.gelu(Dense(64, name="hidden")(nn.LayerNorm(name="norm")(x)))
        weights = nn.softmax(Dense(self.tokens, name="weights")(hidden).swapaxes(1, 2))
        return jnp.matmul(weights, x)
