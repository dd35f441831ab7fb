import flax.linen as nn
import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from agents.dqn import DQN, DQNConfig, make_network
from agents.networks import layers
from agents.networks.spectral import spectral_norm
from agents.replay import Transition
from agents.settings import InputError

KEY = jax.random.key(0)
FRAMES = np.zeros((1, 4, 84, 84), np.uint8)


def test_adaptive_pooling_has_pytorchs_windows():
    x = np.random.default_rng(0).normal(size=(2, 11, 12, 3)).astype(np.float32)
    rows = [(0, 2), (1, 4), (3, 6), (5, 8), (7, 10), (9, 11)]
    expected = [[x[:, a:b, c : c + 2].max((1, 2)) for c in range(0, 12, 2)] for a, b in rows]
    pooled = jax.jit(lambda x: layers.adaptive_max_pool(x, 6))(x)
    np.testing.assert_array_equal(pooled, np.transpose(expected, (2, 0, 1, 3)))


@pytest.mark.parametrize(
    ("network", "message"),
    [("compact", "has no feature map for `adaptive_pool`"), ("data_efficient", "than the 3 × 3")],
)
def test_adaptive_pooling_needs_a_large_enough_map(network, message):
    with pytest.raises(InputError, match=message):
        jax.eval_shape(
            make_network(DQNConfig(network=network, adaptive_pool=6), 2).init, KEY, FRAMES
        )


def test_the_implicit_network_multiplies_its_features_by_embedded_cosines():
    rng = np.random.default_rng(0)
    network = make_network(DQNConfig(network="mlp", hidden_size=8, implicit_quantile=True), 3)
    seen, levels = rng.normal(size=(2, 4)), rng.random((2, 5))
    params = jax.tree.map(
        lambda x: rng.normal(size=x.shape), jax.eval_shape(network.init, KEY, seen)
    )
    w = {"/".join(path): x for path, x in flatten_dict(params["params"]).items()}
    features = (seen @ w["input/kernel"] + w["input/bias"]).clip(0)
    cosines = np.cos(np.pi * np.arange(1, 65) * levels[..., None])
    x = (cosines @ w["embedding/Dense_0/kernel"] + w["embedding/Dense_0/bias"]).clip(0)
    x = ((features[:, None] * x) @ w["hidden/kernel"].T + w["hidden/bias"]).clip(0)
    expected = (x @ w["output/kernel"] + w["output/bias"]).transpose(0, 2, 1)
    result = jax.jit(network.apply)(params, seen, levels=levels)
    np.testing.assert_allclose(result, expected, rtol=1e-3, atol=1e-3)


def test_an_examples_levels_share_their_noise():
    network = make_network(DQNConfig(network="mlp", noisy=True, implicit_quantile=True), 1)
    seen, levels = np.ones((2, 4)), np.full((2, 3), 0.3)
    quantiles = jax.jit(lambda: network.apply(network.init(KEY, seen), seen, KEY, levels=levels))()
    assert np.ptp(quantiles, axis=2).max() < 1e-6
    assert np.ptp(quantiles, axis=0).min() > 1e-3


@pytest.mark.parametrize(("name", "bound"), [("torch", 1), ("iqn", 3**0.25)])
def test_uniform_initialisers_have_their_sources_bounds(name, bound):
    network = make_network(DQNConfig(network="mlp", initializer=name), 2)
    kernel = jax.jit(network.init)(KEY, np.ones((1, 100)))["params"]["input"]["kernel"]
    assert abs(kernel).max() == pytest.approx(bound / 10, rel=1e-3)


class Two(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.Dense(4, use_bias=False)(x)
        return nn.Dense(3, use_bias=False)(x)


def test_spectral_norm_follows_a_kernels_largest_singular_value_and_has_its_gradient():
    network, seen = spectral_norm(Two(), "Dense_0"), np.eye(5, dtype=np.float32)
    agent, rng = DQN(DQNConfig(learning_rate=1e-30), network), np.random.default_rng(0)
    state, first, second = agent.init(KEY, seen), rng.normal(size=(5, 4)), rng.normal(size=(4, 3))
    state.params["params"] = {"Dense_0": {"kernel": first}, "Dense_1": {"kernel": second}}
    batch = Transition(seen, np.zeros(5, int), np.ones(5), np.zeros(5), seen)
    params = jax.lax.scan(lambda s, _: agent.update(s, KEY, batch), state, length=60)[0].params

    def expected(kernel):
        return kernel / np.linalg.norm(kernel, 2) @ second

    np.testing.assert_allclose(network.apply(params, seen), expected(first), atol=1e-5)
    gradient = jax.jit(jax.grad(lambda p: network.apply(p, seen).sum()))(params)
    nudges = np.eye(20).reshape(20, 5, 4) * 1e-6
    slopes = [(expected(first + each) - expected(first)).sum() / 1e-6 for each in nudges]
    np.testing.assert_allclose(gradient["params"]["Dense_0"]["kernel"].ravel(), slopes, atol=1e-4)
    with pytest.raises(InputError, match="The network has Dense_0, Dense_1"):
        spectral_norm(Two(), "Conv_0").init(KEY, seen)


@pytest.mark.parametrize(
    ("network", "names"),
    [
        ("impala", {f"conv{stage}{name}" for stage in "012" for name in ("a0", "a1", "b0", "b1")}),
        ("nature", {"hidden", "value_hidden"}),
    ],
)
def test_the_built_in_network_normalises_residual_convolutions_or_else_hidden_layers(
    network, names
):
    config = DQNConfig(network=network, spectral_norm=True, dueling=True, noisy=True)
    assert jax.eval_shape(make_network(config, 2).init, KEY, FRAMES)["spectral"].keys() == names


def test_spectral_norm_keeps_the_running_background():
    config = DQNConfig(network="mlp", hidden_size=4, spectral_norm=True, subtract_background=True)
    network, seen = make_network(config, 2), np.full((1, 3), 7.0)
    params = jax.jit(lambda: network.observe(network.init(KEY, 0 * seen), seen))()
    assert params["statistics"]["background"]["mean"].tolist() == [[7, 7, 7]]
