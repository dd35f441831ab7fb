import re

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from agents import specs
from agents.dqn import DQNConfig, make_network
from agents.networks import convolution
from agents.observations import EnvSpec, Grid
from agents.settings import InputError

KEY = jax.random.key(0)
FRAMES = np.random.default_rng(0).integers(0, 256, (3, 4, 84, 84), np.uint8)


@pytest.mark.parametrize("seed", range(8))
def test_the_cpu_convolution_and_its_gradients_equal_xlas(seed):
    rng = np.random.default_rng(seed)
    n, size, stride, channels, features = rng.integers(1, 6, 5).tolist()
    images = rng.normal(size=(n, *rng.integers(6, 14, 2), channels)).astype(np.float32)
    kernel = rng.normal(size=(size, size, channels, features)).astype(np.float32)

    def results(convolve):
        value = jax.value_and_grad(lambda x, w: jnp.sin(convolve(x, w, stride)).mean(), (0, 1))
        return jax.tree.leaves(jax.jit(value)(images, kernel))

    pairs = zip(results(convolution.cpu_conv), results(convolution.xla_conv), strict=True)
    for ours, xlas in pairs:
        np.testing.assert_allclose(ours, xlas, atol=1e-5)


@pytest.mark.parametrize(
    ("network", "hidden_size", "convolutions", "features"),
    [
        ("nature", 512, (256 + 1) * 32 + (512 + 1) * 64 + (576 + 1) * 64, 7 * 7 * 64),
        ("compact", 256, (64 + 1) * 16 + (144 + 1) * 32, 7 * 7 * 32),
        ("data_efficient", 256, (100 + 1) * 32 + (800 + 1) * 64, 3 * 3 * 64),
        ("impala", 256, 37 * 16 + 4 * 145 * 16 + 145 * 32 + 9 * 289 * 32, 11 * 11 * 32),
    ],
)
def test_networks_have_their_published_sizes(network, hidden_size, convolutions, features):
    init = make_network(DQNConfig(network=network, hidden_size=hidden_size), 6).init
    size = sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(init, KEY, FRAMES)))
    assert size == convolutions + (features + 1) * hidden_size + (hidden_size + 1) * 6


def test_the_compact_network_is_two_strided_convolutions():
    network = make_network(DQNConfig(network="compact", hidden_size=8), 3)
    params = jax.jit(network.init)(KEY, FRAMES)
    w = {name: np.asarray(layer["kernel"]) for name, layer in params["params"].items()}
    x = FRAMES.transpose(0, 2, 3, 1) / np.float32(255)
    x = convolution.xla_conv(x, w["conv0"].reshape(4, 4, 4, 16).transpose(1, 2, 0, 3), 4).clip(0)
    x = convolution.xla_conv(x, w["conv1"].reshape(3, 3, 16, 32), 3).clip(0)
    expected = (x.reshape(3, -1) @ w["hidden"].T).clip(0) @ w["output"]
    np.testing.assert_allclose(network.apply(params, FRAMES)[..., 0], expected, atol=1e-5)


def test_dueling_makes_the_value_stream_the_mean_over_actions():
    network, seen = make_network(DQNConfig(network="mlp", dueling=True), 5), np.ones((1, 4))
    params = network.init(KEY, seen)
    params["params"]["value_output"] = {"kernel": np.zeros((512, 1)), "bias": np.array([7.0])}
    q = network.apply(params, seen)
    assert q.mean() == pytest.approx(7)
    assert q.std() > 0


def test_noise_differs_between_examples_and_is_off_without_a_key():
    network, seen = make_network(DQNConfig(network="mlp", noisy=0.5), 2), np.ones((4000, 4))
    params = network.init(KEY, seen[:1])
    plain, noisy = network.apply(params, seen), network.apply(params, seen, KEY)
    assert np.ptp(plain, axis=0).max() < 1e-5
    assert noisy.std(axis=0).min() > 0.05


@pytest.mark.parametrize("name", ["nature", "compact"])
def test_a_screen_that_equals_the_background_is_seen_as_blank(name):
    network = make_network(DQNConfig(network=name, hidden_size=8, subtract_background=True), 3)
    params, apply = jax.jit(network.init)(KEY, FRAMES), jax.jit(network.apply)
    for screen in (np.full_like(FRAMES, 10), np.full_like(FRAMES, 30)):
        params = jax.jit(network.observe)(params, screen)
    assert np.abs(apply(params, np.full_like(FRAMES, 20))).max() < 1e-5
    assert np.abs(apply(params, FRAMES)).max() > 1e-3


def test_minatars_network_has_its_published_size_and_does_not_scale_a_grid():
    env = EnvSpec(observation=specs.Array((10, 10, 4), "float32"), num_actions=3)
    network = make_network(DQNConfig(network="minatar", hidden_size=128), env)
    params = jax.tree.map(np.ones_like, jax.jit(network.init)(KEY, env.blank()))
    assert sum(x.size for x in jax.tree.leaves(params)) == 37 * 16 + 1025 * 128 + 129 * 3
    assert network.apply(params, env.blank() + 1)[0, 0] == (37 * 1024 + 1) * 128 + 1


def test_a_grid_gets_a_kernel_over_its_channels_and_an_unknown_layout_is_asked_for():
    def layers(observation, name="small"):
        env = EnvSpec(observation=observation, num_actions=3)
        network = make_network(DQNConfig(network=name), env)
        return jax.eval_shape(network.init, KEY, env.blank())["params"]

    grid, unknown = Grid((4, 84, 84), channels_first=True), Grid((3, 3, 5), channels_first=None)
    assert layers(grid)["conv0"]["kernel"].shape == (3, 3, 4, 16)
    assert layers({"a": grid, "b": specs.Array((2,))})["a_conv0"]["kernel"].shape == (3, 3, 4, 16)
    assert len(layers(unknown, "mlp")["input"]["kernel"]) == 45
    with pytest.raises(InputError, match="Add `image_layout="):
        layers(unknown)


def test_every_convolution_of_a_gradient_is_rearranged_at_any_depth():
    module, images = nn.Conv(3, (3, 2), strides=2, padding=1), FRAMES[:, :, :9, :7] / 255
    params = module.init(KEY, images)

    def gradients(params):
        gradient = jax.jit(jax.grad(lambda *both: jnp.sin(module.apply(*both)).sum(), (0, 1)))
        return jax.lax.map(lambda x: gradient(params, x), images[:, None])

    def layouts(function):
        text = jax.jit(function).lower(params).as_text()
        return set(re.findall(r"dim_numbers = (\S+),window", text.replace(", ", ",")))

    rearranged = convolution.channels_last(gradients)
    chex.assert_trees_all_close(rearranged(params), gradients(params), atol=1e-5)
    assert len(layouts(gradients)) == 3
    assert layouts(rearranged) == {"[b,0,1,f]x[0,1,i,o]->[b,0,1,f]"}


@pytest.mark.parametrize("seed", range(12))
def test_a_transposed_convolution_gives_the_same_without_the_zeros_between_its_pixels(seed):
    rng, axes = np.random.default_rng(seed), 1 + seed % 3
    strides, sizes = (2 + seed % 2, *rng.integers(1, 4, axes - 1)), rng.integers(1, 5, axes)
    x = rng.integers(-9, 9, (2, 3, *rng.integers(6, 9, axes))).astype(np.float32)
    kernel = rng.integers(-9, 9, (4, 3, *sizes)).astype(np.float32)
    padding = rng.integers(-1, 5, (axes, 2)).tolist()

    def transposed(x, kernel):
        return jax.lax.conv_general_dilated(x, kernel, (1,) * axes, padding, strides)

    rearranged = jax.jit(convolution.channels_last(transposed))
    np.testing.assert_array_equal(rearranged(x, kernel), transposed(x, kernel), strict=True)
    assert f"lhs_dilate = {[1] * axes}" in rearranged.lower(x, kernel).as_text()


def test_the_gradient_of_a_convolutions_bias_becomes_a_matrix_product():
    module, images = nn.Conv(3, (2, 2)), np.zeros((2, 5, 4, 1), np.float32)
    params, weights = module.init(KEY, images), np.arange(120.0).reshape(2, 5, 4, 3)
    gradient = jax.grad(lambda params: (module.apply(params, images) * weights).sum())
    rearranged = jax.jit(convolution.channels_last(gradient))
    # Channel c has the 40 weights c, c + 3, ..., c + 117.
    assert rearranged(params)["params"]["bias"].tolist() == [2340, 2380, 2420]
    assert "dot_general" in rearranged.lower(params).as_text()


def test_the_compact_network_has_the_same_gradients_in_pieces():
    options = {"normalization": "feature_map", "subtract_background": True, "hidden_size": 8}
    config, frames = DQNConfig(network="compact", **options), np.tile(FRAMES, (4, 1, 1, 1))
    plain, pieces = (make_network(config, four_actions(cpu_kernels=each)) for each in (False, True))
    params = jax.jit(plain.init)(KEY, frames)

    def gradient(network):
        return jax.jit(jax.grad(lambda p: jnp.sin(network.apply(p, frames)).sum()))(params)

    chex.assert_trees_all_close(gradient(pieces), gradient(plain), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(("option", "tolerance"), [("cpu_kernels", 1e-5), ("bfloat16", 0.02)])
def test_options_change_how_the_network_is_computed_and_not_what(option, tolerance):
    config = DQNConfig(hidden_size=32)
    plain, other = make_network(config, 4), make_network(config, four_actions(**{option: True}))
    params = jax.jit(plain.init)(KEY, FRAMES)
    q = jax.jit(other.apply)(params, FRAMES)
    assert q.dtype == np.float32
    np.testing.assert_allclose(q, jax.jit(plain.apply)(params, FRAMES), atol=tolerance)


def four_actions(**options):
    return EnvSpec(observation=None, num_actions=4, **options)
