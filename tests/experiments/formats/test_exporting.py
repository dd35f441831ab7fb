import sys

import flax.linen as nn
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest

from agents.settings import InputError
from experiments.formats import Model, export, onnx_rules
from tests.programs import contents
from tests.runtimes import FORMATS

RNG = np.random.default_rng(0)
VECTORS = RNG.normal(size=(6, 5)).astype(np.float32)


@pytest.fixture(autouse=True)
def layers_may_promote_ranks():
    with jax.numpy_rank_promotion("allow"):
        yield


def plain(function, x=VECTORS):
    return Model(lambda _, inputs: {"y": function(inputs["x"])}, {}, {"x": x})


def in_onnx_runtime(path, **inputs):
    return onnxruntime.InferenceSession(path).run(None, inputs)


class Vision(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.Conv(8, (3, 3), strides=2)(x)
        x = nn.leaky_relu(nn.BatchNorm(use_running_average=True)(x))
        x = nn.Conv(8, (3, 3), feature_group_count=8, kernel_dilation=2)(x)
        x = nn.avg_pool(nn.silu(nn.GroupNorm(2)(x)), (2, 2), (2, 2))
        return nn.Dense(3)(nn.elu(x).mean((1, 2)))


class Transformer(nn.Module):
    @nn.compact
    def __call__(self, tokens):
        x = nn.Embed(10, 8)(tokens)
        mask = nn.make_causal_mask(tokens)
        x += nn.MultiHeadDotProductAttention(2)(nn.LayerNorm()(x), mask=mask)
        return nn.log_softmax(nn.Dense(3)(nn.gelu(nn.RMSNorm()(x)))[:, -1])


def haiku_layers(x):
    x = hk.Conv2D(4, 3)(x)
    return hk.nets.MLP([8, 3], activation=jax.nn.softplus)(hk.Flatten()(jnp.tanh(x)))


IMAGES = RNG.normal(size=(6, 9, 9, 2)).astype(np.float32)
NETWORKS = {
    "vision": (Vision(), IMAGES),
    "transformer": (Transformer(), RNG.integers(10, size=(6, 4), dtype=np.int32)),
    "haiku": (hk.without_apply_rng(hk.transform(haiku_layers)), IMAGES),
}


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_users_network_of_ordinary_layers_exports_to_onnx(tmp_path, name, opset):
    network, x = NETWORKS[name]
    params, path = jax.jit(network.init)(jax.random.key(0), x), tmp_path / "a.onnx"
    model = Model(lambda p, inputs: {"y": network.apply(p, inputs["x"])}, params, {"x": x})
    export(model, "onnx", path, opset=opset)
    onnx.checker.check_model(path, full_check=True)
    assert [each.version for each in onnx.load(path).opset_import] == [opset]
    wanted = jax.jit(network.apply)(params, x)[2:5]
    np.testing.assert_allclose(in_onnx_runtime(path, x=x[2:5])[0], wanted, atol=1e-5)


@pytest.mark.parametrize(
    "function",
    [
        lambda xp, x: xp.stack([x[:, ::2], x[:, ::-1][:, :3]], axis=1),
        lambda xp, x: xp.concatenate(xp.split(x, [2], axis=1)[::-1], axis=1),
        lambda xp, x: xp.where((x >= 0) & ~(x > 1), xp.floor(x * 9), xp.sign(x) * x**3),
        lambda xp, x: xp.pad(xp.clip(x, -1, 0.5), ((0, 0), (1, 2)), constant_values=7),
        lambda xp, x: xp.einsum("bi,bj->bji", x, xp.cos(x[:, :2])).reshape(x.shape[0], -1),
        lambda xp, x: xp.maximum(x.argmax(1), x.argmin(1)) - x.min(1) * x.var(1),
        lambda xp, x: x - x.mean(0, keepdims=True),
        lambda xp, x: xp.tile(xp.cumsum(x, axis=1), (1, 2)),
        lambda xp, x: xp.where(xp.isfinite(xp.where(x > 0, x, xp.inf)), x, 9),
        lambda xp, x: xp.einsum("bi,bj->bij", x, x + 1)[:, 1:3, 0],
        lambda xp, x: xp.einsum("bi,bj->bij", x, x + 1)[:, ::2, ::3],
        lambda xp, x: xp.einsum("bi,bj->bij", x, x + 1)[:, 1:, np.array([[2, 0], [1, 4]])],
    ],
)
def test_onnx_computes_what_numpy_does(tmp_path, function):
    export(plain(lambda x: function(jnp, x)), "onnx", tmp_path / "a.onnx")
    (got,) = in_onnx_runtime(tmp_path / "a.onnx", x=VECTORS[1:4])
    np.testing.assert_allclose(got, function(np, VECTORS[1:4]), atol=1e-5)


@pytest.mark.parametrize("format", FORMATS)
def test_a_model_may_have_state_and_a_second_input(tmp_path, format):
    cell, state = nn.GRUCell(3), RNG.normal(size=(6, 3)).astype(np.float32)
    params = jax.jit(cell.init)(jax.random.key(0), state, VECTORS)

    def step(params, inputs):
        state, y = cell.apply(params, inputs["state"], inputs["x"])
        return {"next_state": state, "value": (y * inputs["task"]).sum(axis=1)}

    model = Model(step, params, {"x": VECTORS, "state": state, "task": state[::-1]})
    assert export(model, format, tmp_path / "a") < 1e-5


@pytest.mark.parametrize(
    ("format", "function", "message"),
    [
        ("onnx", jnp.sort, "operation sort has no translation to ONNX"),
        ("onnx", lambda x: x.astype(int) & 3, "operation and, with bits of integers"),
        ("tflite", lambda x: jnp.fft.fft(x).imag, "TFLite cannot"),
    ],
)
def test_an_operation_that_a_format_lacks_is_named(tmp_path, format, function, message):
    with pytest.raises(InputError, match=message):
        export(plain(function), format, tmp_path / "a")
    assert not list(tmp_path.iterdir())


def test_a_recurrent_layer_is_refused_by_name(tmp_path):
    network, x = nn.RNN(nn.GRUCell(2)), VECTORS[:, :, None]
    params = network.init(jax.random.key(0), x)
    with pytest.raises(InputError, match="operation scan has no translation"):
        export(plain(lambda x: network.apply(params, x), x), "onnx", tmp_path / "a")


def test_an_export_through_a_link_goes_where_it_points(tmp_path):
    (tmp_path / "link.onnx").symlink_to("real.onnx")
    export(plain(jnp.sin), "onnx", tmp_path / "link.onnx")
    assert (tmp_path / "link.onnx").is_symlink()
    onnx.checker.check_model(tmp_path / "real.onnx")


def test_a_wrong_translation_is_caught_and_the_earlier_file_stays(tmp_path, monkeypatch):
    export(plain(jnp.cos), "onnx", tmp_path / "a.onnx")
    before = contents(tmp_path)
    monkeypatch.setitem(onnx_rules.RULES, "sin", onnx_rules.RULES["tanh"])
    with pytest.raises(InputError, match=r"differs from JAX's by .* Nothing was written"):
        export(plain(jnp.sin), "onnx", tmp_path / "a.onnx", overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("format", "extra"), [("onnx", "onnx"), ("tflite", "tensorflow")])
def test_a_missing_extra_gives_its_install_command(tmp_path, monkeypatch, format, extra):
    monkeypatch.setitem(sys.modules, extra, None)
    with pytest.raises(InputError, match=rf"pip install '.\[{extra}\]'"):
        export(plain(jnp.sin), format, tmp_path / "a")
