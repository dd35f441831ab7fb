import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from agents import specs
from agents.sequence import SMALL, SequenceNetwork, SequencePolicy, Steps, make_network
from agents.settings import InputError

KEY = jax.random.key(0)
CONFIG = dataclasses.replace(SMALL, image_size=0, width=16, layers=1, normalization="batch")
OBSERVATION = {
    "image": specs.Array((16, 16, 3), "uint8"),
    "natural_language_embedding": specs.Array((5,)),
}
ACTION = {"stop": specs.OneHot(2), "move": specs.Bounded((2,), -1, 1)}
AGENT = SequencePolicy(CONFIG, make_network(CONFIG, ACTION), optax.sgd(1), OBSERVATION, ACTION)
ACT, LOGITS = jax.jit(AGENT.act), jax.jit(AGENT.logits)


@functools.cache
def params():
    """With noise on every weight, since FiLM starts as the identity."""
    rng, first = np.random.default_rng(0), jax.jit(AGENT.init)(KEY).params
    noisy = jax.tree.map(lambda x: x + np.float32(rng.normal(0, 0.1, x.shape)), first["params"])
    return {**first, "params": noisy}


def frames(seed, time):
    rng = np.random.default_rng(seed)
    return {
        "image": rng.integers(256, size=(2, time, 16, 16, 3), dtype=np.uint8),
        "natural_language_embedding": rng.standard_normal((2, time, 5), np.float32),
    }


def at(observations, *index):
    return {name: values[index] for name, values in observations.items()}


@pytest.mark.parametrize("field", OBSERVATION)
@pytest.mark.parametrize("time", range(3))
def test_a_frame_changes_only_its_own_episode_from_its_own_step_on(field, time):
    seen, changed = frames(0, 3), frames(0, 3)
    changed[field][0, time] = frames(1, 3)[field][0, time]
    differs = np.any(LOGITS(params(), seen) != LOGITS(params(), changed), axis=(2, 3))
    assert differs.tolist() == [[step >= time for step in range(3)], [False] * 3]


def test_acting_equals_a_pass_over_each_episodes_own_window_as_it_slides():
    seen, history = frames(2, 9), AGENT.initial_history(params(), 2)
    starts, chosen = [[0] * 9, [0] * 4 + [4] * 5], set()
    for time in range(9):
        first = np.array([start[time] == time for start in starts])
        action, history = ACT(params(), history, at(seen, slice(None), time), first)
        for env in range(2):
            oldest = max(starts[env][time], time - 2)
            window = at(seen, slice(None), np.minimum(oldest + np.arange(3), 8))
            tokens = LOGITS(params(), window)[env, time - oldest].argmax(axis=-1)
            assert AGENT.tokenizer.encode(at(action, env)).tolist() == tokens.tolist()
            chosen.add(tuple(tokens.tolist()))
    assert len(chosen) > 5


def test_floats_in_the_unit_range_act_as_bytes_do_and_larger_ones_are_refused():
    seen = at(frames(3, 1), slice(None), 0)
    history, first = AGENT.initial_history(params(), 2), np.ones(2, bool)
    unit, large = (seen | {"image": seen["image"] / np.float32(scale)} for scale in (255, 1))
    actions = [ACT(params(), history, each, first)[0]["move"] for each in (seen, unit)]
    np.testing.assert_array_equal(*actions)
    with pytest.raises(InputError, match="spans 0 to 255"):
        AGENT.act(params(), history, large, first)
    with pytest.raises(Exception, match="spans 0 to 255"):
        jax.block_until_ready(ACT(params(), history, large, first))


def test_a_missing_field_lists_those_that_are_there():
    with pytest.raises(InputError, match=r"has no 'image'. It has rgb, depth"):
        AGENT.logits(params(), {"rgb": 0, "depth": 0})


def test_a_network_of_ones_own_learns_the_cross_entropy_of_unmasked_steps():
    network = SequenceNetwork(
        init=lambda key, observation: {"table": jnp.log(jnp.array([[1.0, 3], [1, 1]]))},
        encode=lambda params, observation, key: (params["table"][observation["room"]], {}),
        predict=lambda params, tokens, key: tokens[:, :, None],
    )
    spec = {"room": specs.Array((), "int32")}, {"door": specs.Discrete(2)}
    agent = SequencePolicy(dataclasses.replace(SMALL, bins=2), network, optax.sgd(1), *spec)
    rooms, doors, mask = np.array([[[0, 1, 0]], [[1, 0, 0]], [[1, 1, 0]]])
    batch = Steps({"room": rooms}, {"door": doors}, mask == 1)
    state, report = jax.jit(agent.update)(agent.init(KEY), KEY, batch)
    assert report.metrics["loss"] == pytest.approx(-(math.log(0.75) + math.log(0.5)) / 2)
    # The gradient of each row is its probabilities less its label, over the two steps.
    expected = np.log([[1, 3], [1, 1]]) - np.array([[0.25, -0.25], [-0.5, 0.5]]) / 2
    np.testing.assert_allclose(state.params["table"], expected, atol=1e-6)


def test_xlas_convolutions_give_what_the_cpu_kernels_do():
    network = make_network(CONFIG, ACTION, cpu_kernels=False)
    other = SequencePolicy(CONFIG, network, optax.sgd(1), OBSERVATION, ACTION)
    seen = frames(0, 3)
    np.testing.assert_allclose(
        jax.jit(other.logits)(params(), seen), LOGITS(params(), seen), atol=1e-3
    )


def test_a_chunk_learns_the_actions_that_follow_until_the_episode_ends():
    network = SequenceNetwork(
        init=lambda key, observation: {"table": jnp.log(jnp.array([[1.0, 3], [4, 1]]))},
        encode=lambda params, observation, key: (observation["room"], {}),
        predict=lambda params, x, key: jnp.broadcast_to(params["table"], (*x.shape, 2, 2)),
    )
    spec = {"room": specs.Array((), "int32")}, {"door": specs.Discrete(2)}
    config = dataclasses.replace(SMALL, bins=2, action_chunk=2)
    agent = SequencePolicy(config, network, optax.sgd(1), *spec)
    rooms, state = {"room": np.zeros((1, 2), np.int32)}, agent.init(KEY)
    batch = Steps(rooms, {"door": np.array([[1, 0, 1]])}, np.array([[True, True, False]]))
    # The first step's chunk is (1, 0). The second's is (0, past the end).
    loss = jax.jit(agent.update)(state, KEY, batch)[1].metrics["loss"]
    assert loss == pytest.approx(-math.log(0.75 * 0.8 * 0.25) / 3)
    history, first = agent.initial_history(state.params, 1), np.ones(1, bool)
    action, _ = jax.jit(agent.act)(state.params, history, at(rooms, slice(None), 0), first)
    assert action["door"].tolist() == [[1, 0]]


def test_every_camera_and_the_state_reach_only_their_own_episodes_chunk():
    config = dataclasses.replace(CONFIG, image_size=8, action_chunk=4, window=1)
    spec = {
        "image": specs.Array((16, 16, 3), "uint8"),
        "image2": specs.Array((8, 12, 3), "uint8"),
        "state": specs.Standardized((2,), mean=[100, 0], deviation=[50, 1]),
    }
    agent = SequencePolicy(config, make_network(config, ACTION), optax.sgd(1), spec, ACTION)
    own, logits = jax.jit(agent.init)(KEY).params, jax.jit(agent.logits)
    plain = logits(own, specs.blank(spec, 2, 1))
    assert plain.shape == (2, 1, 4 * 3, 256)
    for name in spec:
        changed = specs.blank(spec, 2, 1)
        changed[name][1] = 200
        assert np.any(logits(own, changed) != plain, axis=(1, 2, 3)).tolist() == [False, True]
