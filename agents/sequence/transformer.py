"""The causal transformer, from each frame's tokens to the logits of its action's."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from agents.sequence.config import SequenceConfig
from agents.sequence.weights import Dense, deviation


class Transformer(nn.Module):
    """[batch, time, frame tokens, width] to [batch, time, chunk × action tokens, bins].

    A step is its frame's tokens and then a blank for each of its action's, so no action is ever an
    input. Each token of the action is read from the place before its own. That place gives the
    token for every action of a chunk, so a longer chunk adds nothing to the sequence.
    """

    config: SequenceConfig
    action_tokens: int

    @nn.compact
    def __call__(self, tokens: Array, train: bool = False) -> Array:
        config, (batch, time, seen, width) = self.config, tokens.shape
        step = seen + self.action_tokens
        x = Dense(width, name="token")(tokens)
        x = jnp.pad(x, ((0, 0), (0, 0), (0, self.action_tokens), (0, 0)))
        places = np.eye(time * step, config.window * step, dtype=np.float32)[None]
        x = x.reshape(batch, time * step, width) + Dense(width, name="position")(places)
        shape = width, config.heads, config.head_size, config.dropout
        for index in range(config.layers):
            x = Layer(*shape, config.feed_forward == "swiglu", name=f"layer{index}")(x, train)
        x = x.reshape(batch, time, step, width)[:, :, seen - 1 : -1]
        x = Dense(config.action_chunk * config.bins, name="output")(x)
        x = x.reshape(batch, time, self.action_tokens, config.action_chunk, config.bins)
        return x.swapaxes(2, 3).reshape(batch, time, -1, config.bins)


class Layer(nn.Module):
    """Of [batch, tokens, width]. Its kernels need `weights.randomize`."""

    width: int
    heads: int
    head_size: int
    dropout: float
    swiglu: bool

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        attention = nn.MultiHeadDotProductAttention(
            self.heads,
            qkv_features=self.heads * self.head_size,
            dropout_rate=self.dropout,
            kernel_init=deviation,
            broadcast_dropout=False,
            deterministic=not train,
            name="attention",
        )
        causal = np.tri(x.shape[1], dtype=bool)[None, None]
        x += attention(nn.LayerNorm(name="attention_norm")(x), mask=causal)
        y = nn.LayerNorm(name="feed_forward_norm")(x)
        if self.swiglu:
            gate, value = (Dense(2 * self.width, name=name)(y) for name in ("gate", "value"))
            y = nn.silu(gate) * value
        y = Dense(self.width, name="feed_forward")(y)
        return x + nn.Dropout(self.dropout, deterministic=not train)(y)
