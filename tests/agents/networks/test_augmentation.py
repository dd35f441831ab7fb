import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from agents import specs
from agents.dqn import DQN, PQN, DQNConfig, PQNConfig, make_network
from agents.networks.augmentation import augment
from agents.observations import EnvSpec, Image, Integers
from agents.replay import Target, Transition
from agents.settings import InputError

KEY = jax.random.key(0)


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize(
    ("spec", "axes"),
    [(Image((4, 7, 7), True), (1, 2)), (Image((6, 8, 3)), (0, 1)), (Image((6, 8)), (0, 1))],
)
def test_a_whole_stack_moves_by_any_shift_in_range_and_its_edge_fills_the_gap(spec, axes, known):
    image, moved = np.random.default_rng(0).integers(256, size=spec.shape, dtype=np.uint8), set()
    for shifts in itertools.product(range(-2, 3), repeat=2):
        x = image
        for axis, shift in zip(axes, shifts, strict=True):
            x = x.take(np.arange(x.shape[axis]) + shift, axis, mode="clip")
        moved.add(x.astype(np.float32).tobytes())
    change = jax.jit(lambda x: augment(KEY, x, 2, 0.0, spec if known else None))
    assert {each.tobytes() for each in np.asarray(change(np.stack([image] * 400)))} == moved


def test_brightness_is_one_clipped_normal_draw_for_each_image():
    images = np.full((20_000, 2, 3, 3), 250, np.uint8)
    draws = (np.asarray(jax.jit(lambda x: augment(KEY, x, 1, 0.05))(images)) / 250 - 1) / 0.05
    assert np.ptp(draws, axis=(1, 2, 3)).max() == 0
    assert (draws.min(), draws.max()) == pytest.approx((-2, 2), abs=1e-4)
    # Of a standard normal, 4.55% lies beyond ±2, and clipping there leaves a deviation of 0.959.
    assert np.mean(abs(draws) > 1.9999) == pytest.approx(0.0455, abs=0.005)
    assert (draws.mean(), draws.std()) == pytest.approx((0, 0.959), abs=0.02)


def test_only_a_dictionarys_images_change():
    spec = {"cells": Integers(9, (5, 5, 2), dtype="uint8"), "view": Image((5, 5, 2))}
    x = np.random.default_rng(0).integers(9, size=(3, 5, 5, 2), dtype=np.uint8)
    changed = jax.jit(lambda x: augment(KEY, {"cells": x, "view": x}, 1, 0.05, spec))(x)
    assert np.array_equal(changed["cells"], x)
    assert not np.array_equal(changed["view"], x)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (specs.Array((4,)), "`augment` needs images"),
        (Integers(3, (7, 7, 3), dtype="uint8"), "`augment` needs images"),
        (specs.Array((4, 10, 2)), "`augment=4` could move a 4 × 10 image away"),
    ],
)
def test_what_cannot_be_augmented_is_refused(spec, message):
    config, env = DQNConfig(network="mlp", augment=True), EnvSpec(observation=spec, num_actions=2)
    agent, seen, one = DQN(config, make_network(config, env)), env.blank(), np.ones(1, int)
    state = jax.eval_shape(agent.init, KEY, seen)
    with pytest.raises(InputError, match=message):
        jax.eval_shape(agent.update, state, KEY, Transition(seen, one, one, one, seen))


def test_learning_sees_a_draw_for_each_of_the_two_observations_and_acting_sees_none():
    # Its one Q-value is the corner pixel.
    network = (lambda *_: jnp.ones(()), lambda w, x: w * x[:, 0, 0, :1])
    seen, zero = np.full((4_000, 1, 3, 3), 100, np.uint8), np.zeros(4_000, int)
    for kind, config, batch, draws in (
        (DQN, DQNConfig, Transition(seen, zero, zero, zero + 1, seen), 2),
        (PQN, PQNConfig, Target(seen, zero, zero + 100, zero + 1), 1),
    ):
        agent = kind(config(augment=1), network)
        state = agent.init(KEY, seen)
        squared_error = jax.jit(agent.update)(state, KEY, batch)[1].metrics["loss"]
        assert squared_error == pytest.approx(draws * (5 * 0.959) ** 2, rel=0.08)
    assert (jax.jit(agent.act)(state, KEY, seen, 0).value == 100).all()
