"""The network at its published size."""

import dataclasses

import jax
import numpy as np
import optax
import pytest

from agents import specs
from agents.sequence import (
    RT1_ACTION,
    RT1_OBSERVATION,
    SequenceConfig,
    SequencePolicy,
    Steps,
    make_network,
)
from agents.sequence.efficientnet import EfficientNet
from experiments.recipes.sequence import keras_weights

KEY = jax.random.key(0)


def rt1(action=RT1_ACTION, **changes):
    config = SequenceConfig(**changes)
    return SequencePolicy(
        config, make_network(config, action), optax.adam(1e-4), action_spec=action
    )


def test_each_part_has_its_published_size():
    # The published transformer is the released robot's, whose action has three more tokens.
    action = {**RT1_ACTION, "base": specs.Bounded((3,), -1, 1)}
    params = jax.eval_shape(rt1(action).init, KEY).params
    sizes = {
        part: sum(x.size for kind in params.values() for x in jax.tree.leaves(kind.get(part)))
        for part in params["params"]
    }
    assert sizes == {
        "encoder": 14_485_343,
        "projection": 1_311_744,
        "token_learner": 34_376,
        "transformer": 19_376_384,
    }


@pytest.mark.slow
def test_it_learns_and_acts_on_the_default_specs():
    agent, rng = rt1(), np.random.default_rng(0)
    seen = specs.blank(RT1_OBSERVATION, 1, 6)
    seen["image"] = rng.integers(256, size=seen["image"].shape, dtype=np.uint8)
    action = agent.tokenizer.decode(np.ones((1, 6, 8), int))
    state, update, losses = jax.jit(agent.init)(KEY), jax.jit(agent.update), []
    for _ in range(2):
        state, report = update(state, KEY, Steps(seen, action, np.ones((1, 6), bool)))
        losses.append(report.metrics["loss"])
    assert losses[1] < losses[0]

    history, frame = agent.initial_history(state.params, 1), {k: x[:, 0] for k, x in seen.items()}
    chosen, history = jax.jit(agent.act)(state.params, history, frame, np.ones(1, bool))
    assert [x.shape for x in map(chosen.get, RT1_ACTION)] == [(1, 2), (1, 3), (1, 3), (1, 1)]
    assert history.tokens.shape == (1, 6, 8, 512)


@pytest.mark.slow
def test_with_keras_weights_the_encoder_gives_what_keras_does(tmp_path):
    import keras

    keras.utils.set_random_seed(0)
    model = keras.applications.EfficientNetB3(include_top=False, weights=None)
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(2, 300, 300, 3)).astype(np.float32)
    # As Keras starts it, the network's output is all but 0, which any weights would match.
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0
            layer.gamma.assign(rng.uniform(0.3, 0.7, layer.gamma.shape))
            layer.beta.assign(rng.normal(0, 0.3, layer.beta.shape))
    model(images, training=True)
    model.save_weights(tmp_path / "b3.weights.h5")

    first = jax.jit(rt1().init)(KEY).params
    params = keras_weights.transplant(keras_weights.read(str(tmp_path / "b3.weights.h5")), first)
    encoder = EfficientNet(dataclasses.replace(SequenceConfig(), normalization="frozen"))
    own = {kind: parts["encoder"] for kind, parts in params.items()}
    ours = jax.jit(encoder.apply)(own, images / 255, rng.standard_normal((2, 512), np.float32))
    theirs = np.asarray(model(images))
    assert theirs.shape == (2, 9, 9, 1536)
    assert np.abs(theirs[0] - theirs[1]).mean() > 0.01
    np.testing.assert_allclose(ours, theirs, atol=1e-4)
