"""Against Haiku's LSTM, which Acme's R2D2 has, and Flax's GRU, which PureJaxQL has."""

import dataclasses

import flax.linen as nn
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from agents import specs
from agents.dqn import PQNConfig
from agents.observations import EnvSpec, Image
from agents.recurrent import R2D2Config, cells, make_network
from agents.types import Context

KEY, TIME, BATCH, SIZE = jax.random.key(0), 4, 2, 3
FIRST = np.array([[False, True], [False, False], [True, False], [False, False]])


def randomised(shapes):
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda x: np.float32(rng.normal(0, 0.3, x.shape)), shapes)


def count(params):
    return sum(leaf.size for leaf in jax.tree.leaves(params))


def haiku_lstm(params, carry, x):
    """Haiku adds 1 to the forget gate."""
    kernel = jnp.concatenate([params["input"]["kernel"], params["kernel"]])
    bias = params["input"]["bias"] - np.repeat([0, 0, 1, 0], SIZE)
    cell = hk.transform(lambda: hk.LSTM(SIZE)(x, hk.LSTMState(*carry))[1])
    return tuple(cell.apply({"lstm/linear": {"w": kernel, "b": bias}}, None))


def flax_gru(params, carry, x):
    layers = {}
    for index, gate in enumerate("rzn"):
        part = jax.tree.map(lambda x, at=index * SIZE: x[..., at : at + SIZE], params)
        layers |= {f"i{gate}": part["input"], f"h{gate}": {"kernel": part["kernel"]}}
    layers["hn"]["bias"] = params["candidate_bias"]
    return (nn.GRUCell(SIZE).apply({"params": layers}, carry[0], x)[0],)


@pytest.mark.parametrize(
    ("cell", "theirs", "arrays"), [(cells.LSTM(0), haiku_lstm, 2), (cells.GRU(0), flax_gru, 1)]
)
def test_a_cell_and_its_gradients_are_the_librarys_with_zeros_before_an_episode(
    cell, theirs, arrays
):
    carry, x = (np.zeros((BATCH, SIZE)),) * arrays, np.zeros((TIME, BATCH, 5))
    inputs = randomised((jax.eval_shape(cell.init, KEY, carry, x, FIRST)["params"], carry, x))

    def unrolled(params, carry, x):
        return cell.apply({"params": params}, carry, x, FIRST)

    def stepped(params, carry, x):
        outputs = []
        for t in range(TIME):
            carry = theirs(params, [each * ~FIRST[t][:, None] for each in carry], x[t])
            outputs.append(carry[0])
        return jnp.stack(outputs), carry

    def with_gradients(function):
        result, pull_back = jax.vjp(function, *inputs)
        return result, pull_back(randomised(result))

    ours, wanted = jax.jit(lambda: (with_gradients(unrolled), with_gradients(stepped)))()
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=1e-6), ours, wanted)


@pytest.mark.parametrize(("cell", "gates"), [(cells.LSTM, [0, 0, 2, 0]), (cells.GRU, [0, 2, 0])])
def test_the_forget_bias_is_that_of_the_gate_which_keeps_the_state(cell, gates):
    inputs = (np.zeros((BATCH, SIZE)),) * 2, np.zeros((1, BATCH, 5)), FIRST[:1]
    inputs = (inputs[0][: len(gates) - 2], *inputs[1:])
    bias = jax.jit(lambda: cell(2.0).init(KEY, *inputs)["params"]["input"]["bias"])()
    np.testing.assert_array_equal(bias, np.repeat(gates, SIZE))


def shapes_of(network, env, time=1):
    seen = jax.tree.map(lambda x: np.repeat(x[None], time, 0), env.blank(BATCH))
    past = FIRST[:time], np.zeros((time, BATCH), int), np.zeros((time, BATCH))
    context = Context(network.initial_carry(BATCH), *past)
    return jax.eval_shape(network.init, KEY, seen, context), seen, context


def test_r2d2_has_as_many_parameters_as_acmes_network_on_its_colour_frame():
    def described_in_haiku(x):
        for channels in (16, 32, 32):
            x = hk.max_pool(hk.Conv2D(channels, 3)(x), (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
            for _ in range(4):
                x = hk.Conv2D(channels, 3)(hk.LayerNorm((1, 2, 3), True, True, param_axis=-1)(x))
        x = jnp.concatenate([hk.Linear(512)(x.reshape(1, -1)), jnp.zeros((1, 18 + 1))], axis=1)
        core = hk.LSTM(512)
        x = core(x, core.initial_state(1))[0]
        return hk.nets.MLP([512, 1])(x), hk.nets.MLP([512, 18])(x)

    theirs = jax.eval_shape(hk.transform(described_in_haiku).init, KEY, np.zeros((1, 84, 84, 3)))
    env = EnvSpec(observation=Image((3, 84, 84), channels_first=True), num_actions=18)
    config = R2D2Config(network="impala", normalization="residual", dueling=True)
    assert count(shapes_of(make_network(config, env), env)[0]) == count(theirs) == 4_754_387


def test_recurrent_pqn_has_as_many_parameters_as_purejaxqls_network():
    class DescribedInFlax(nn.Module):
        @nn.compact
        def __call__(self, x):
            for _ in range(2):
                x = nn.LayerNorm()(nn.Dense(256)(x))
            x = jnp.concatenate([x, jnp.zeros((1, 2))], axis=1)
            return nn.Dense(2)(nn.GRUCell(256)(jnp.zeros((1, 256)), x)[1])

    theirs = jax.eval_shape(DescribedInFlax().init, KEY, np.zeros((1, 4)))
    env = EnvSpec(observation=specs.Array((4,)), num_actions=2)
    config = PQNConfig(recurrent=True, network="mlp", hidden_size=256, normalization="layer")
    assert count(shapes_of(make_network(config, env), env)[0]) == count(theirs) == 464_386


def test_impala_step_by_step_on_a_cpu_gives_the_values_of_the_whole_batch():
    env = EnvSpec(observation=Image((1, 8, 8), channels_first=True), num_actions=2)
    config = R2D2Config(network="impala", normalization="residual", hidden_size=4)
    whole = make_network(config, env)
    stepwise = make_network(config, dataclasses.replace(env, cpu_kernels=True))
    params, seen, context = shapes_of(whole, env, TIME)
    inputs = randomised(params), np.random.default_rng(0).integers(256, size=seen.shape), context
    inputs[0]["params"]["torso"]["hidden"]["kernel"] /= 10
    ours, wanted = (jax.jit(each.apply)(*inputs)[0] for each in (stepwise, whole))
    np.testing.assert_allclose(ours, wanted, atol=1e-5)
