"""An agent's first state, with another run's parameters."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from agents.copies import with_params
from agents.dqn import DQN, DQNConfig
from agents.settings import InputError

SEEN, NETWORK = np.ones((1, 3)), nn.Sequential([nn.Dense(4), nn.Dense(2)])
OLD = NETWORK.init(jax.random.key(0), SEEN)
NEW = jax.tree.map(lambda x: x + 1, NETWORK.init(jax.random.key(1), SEEN))


class State(NamedTuple):
    params: Any
    rest: Any


@pytest.mark.parametrize(
    "derive",
    [
        lambda params: params["params"]["layers_0"],
        lambda params: {"slow": [params, params], "key": jax.random.key(0)},
        lambda params: tuple(jax.tree.leaves(params)),
        lambda params: jax.tree.map(lambda x: x.astype(jnp.bfloat16), params),
        lambda params: optax.adam(1).init(params),
        lambda params: NETWORK.init(jax.random.key(2), SEEN),
    ],
)
def test_the_state_is_what_init_would_have_made_of_those_parameters(derive):
    got, wanted = with_params(State(OLD, derive(OLD)), NEW), State(NEW, derive(NEW))
    assert jax.tree.all(
        jax.tree.map(lambda x, y: x.dtype == y.dtype and (x == y).all(), got, wanted)
    )


def test_a_wrapped_agents_networks_are_replaced_and_its_optimiser_is_not():
    inner = DQN(DQNConfig(), NETWORK).init(jax.random.key(0), SEEN)
    got = with_params(State(inner.params, inner), NEW).rest
    np.testing.assert_equal(*jax.device_get(([got.params, got.target_params], [NEW, NEW])))
    assert not any(x.any() for x in jax.tree.leaves(got.optimizer))


@pytest.mark.parametrize(
    ("old", "new", "rest", "message"),
    [
        (jnp.zeros(3), jnp.ones(3), jnp.zeros(3), "starts out as constants"),
        ([OLD, OLD], [OLD, NEW], OLD, "start out equal"),
    ],
)
def test_what_may_or_may_not_be_a_copy_is_left_to_the_agent(old, new, rest, message):
    with pytest.raises(InputError, match=rf"state\.rest .*{message}.*with_params"):
        with_params(State(old, rest), new)


def test_an_optimiser_that_keeps_the_weights_starts_from_the_new_ones():
    agent = DQN(DQNConfig(), NETWORK, optimizer=optax.contrib.schedule_free_adamw(1e-3))
    state = agent.with_params(agent.init(jax.random.key(0), SEEN), NEW)
    np.testing.assert_equal(*jax.device_get((state.optimizer.z, NEW)))
