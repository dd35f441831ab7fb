"""A network, an optimiser, a loss or a memory of one's own, with no run around them."""

import dataclasses

import flax.linen as nn
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from agents.dqn import DQN, PQN, DQNConfig, PQNConfig, make_network
from agents.observations import EnvSpec, Image, Integers
from agents.replay import Replay, Transition
from agents.settings import InputError
from agents.types import Decision, TimeStep

KEY, SEEN = jax.random.key(0), np.ones((2, 3), np.float32)
# From state 0, action 1 gave reward 1 and led to state 1. Its target is 1 + 0.5 × 8.
MOVE = Transition(*map(np.array, ([0], [1], [1.0], [0.5], [1])))
TABLE = (lambda *_: jnp.array([[0.0, 2], [4, 8]]), lambda table, state: table[state])


def updated(agent, batch=MOVE):
    return agent.update(agent.init(KEY, batch.observation), KEY, batch)


def filled(memory):
    """Four steps of reward 1, in one environment whose observation is 0."""
    one, no = np.ones(1, np.float32), np.zeros(1, bool)
    step = TimeStep(np.zeros(1, np.int32), one, one, no, no, no, no, no, one)
    state = memory.init(step)
    for _ in range(4):
        state = memory.record(memory.add(state, step), Decision(np.ones(1, np.int32), one))
    return state


def test_an_own_loss_and_optimiser_take_the_step_worked_out_by_hand():
    def loss(inputs):
        return inputs.default_loss + inputs.q_values.sum(axis=1), {"gap": inputs.target - inputs.q}

    state, report = updated(DQN(DQNConfig(), TABLE, optimizer=optax.sgd(0.1), loss=loss))
    # The squared error (5 − 2)² has the gradient −6, and the sum adds 1 for each action.
    np.testing.assert_allclose(state.params, [[-0.1, 2.5], [4, 8]], rtol=1e-6)
    assert jax.device_get(report.metrics) == {"loss": 11, "q": 2, "gap": 3}


def test_the_loss_is_scaled_before_gradients_are_clipped():
    config = DQNConfig(loss_scale=0.5, max_gradient_norm=4)
    state, report = updated(DQN(config, TABLE))
    assert report.metrics["loss"] == 4.5
    # Adam's first moment is a tenth of the gradient: −3, where −6 would have been clipped to −4.
    assert optax.tree.get(state.optimizer, "mu")[0, 1] == pytest.approx(-0.3)


@pytest.mark.parametrize(
    ("values", "parts", "message"),
    [
        ({"learning_rate_end": 0.1}, {}, "Set anneal_steps"),
        ({}, {"loss": lambda x: x.default_loss.mean()}, "one value for each example"),
        ({}, {"loss": lambda x: (x.q, {"loss": x.q})}, "logs 'loss' itself"),
        ({"c51": 5}, {}, r"must give \[batch, actions, 5\], and .* gives \[1, 2\]"),
    ],
)
def test_what_could_not_take_effect_is_refused(values, parts, message):
    with pytest.raises(InputError, match=message):
        updated(DQN(DQNConfig(**values), TABLE, **parts))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: DQN(DQNConfig(), TABLE, optax.sgd(1)), "by name"),
        (lambda: DQN(DQNConfig(), TABLE, optimizer=optax.sgd), "one that optax has made"),
        (lambda: PQN(DQNConfig(), TABLE), "PQN needs a PQNConfig"),
        (lambda: DQN(DQNConfig(), nn.Dense), "must be a flax.linen module"),
        (lambda: DQN(DQNConfig(), hk.transform(lambda x: x)), "without_apply_rng"),
        (lambda: DQN(DQNConfig(noisy=True), TABLE), "must take a key"),
    ],
)
def test_a_part_of_the_wrong_kind_is_named(make, message):
    with pytest.raises(InputError, match=message):
        updated(make())


def test_a_setting_that_ones_own_part_uses_is_accepted():
    config = DQNConfig(hidden_size=5, learning_rate=0.5, huber=True)
    network = nn.Sequential([nn.Dense(config.hidden_size), nn.Dense(2)])
    parts = {"optimizer": optax.sgd(config.learning_rate), "loss": lambda x: 2 * x.default_loss}
    batch = Transition(SEEN, np.zeros(2, int), np.ones(2), np.zeros(2), SEEN)
    assert updated(DQN(config, network, **parts), batch)[0].updates == 1


def test_a_module_has_dropout_in_training_only():
    class Dropped(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dropout(0.5, deterministic=not self.has_rng("dropout"))(
                jnp.ones((len(x), 99))
            )

    agent = DQN(DQNConfig(), Dropped())
    assert np.unique(agent.q_values({}, SEEN)).tolist() == [1]
    assert np.unique(agent.q_values({}, SEEN, KEY)).tolist() == [0, 2]


class Normed(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.BatchNorm(use_running_average=not train, momentum=0.5, epsilon=0)(x)


@pytest.mark.parametrize(
    "network", [Normed(), lambda rngs: nnx.BatchNorm(2, momentum=0.5, epsilon=0, rngs=rngs)]
)
def test_batch_norm_learns_with_the_batchs_statistics_and_acts_with_the_running_ones(network):
    seen, agent = np.float32([[1, 2], [5, 4]]), DQN(DQNConfig(), network, optimizer=optax.sgd(0))
    state, report = updated(agent, Transition(seen, np.array([0, 0]), *np.zeros((2, 2)), seen))
    # The batch becomes ±1. Its means are 3 and 3, and its variances 4 and 1.
    assert report.metrics["loss"] == pytest.approx(1)
    wanted = (seen - 1.5) / np.sqrt([[2.5, 1]])
    np.testing.assert_allclose(agent.q_values(state.params, seen), wanted, rtol=1e-6)


def test_an_nnx_module_has_its_seeds_weights_and_dropout_only_in_the_loss():
    def make(rngs):
        return nnx.Sequential(nnx.Linear(3, 99, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))

    agent = DQN(DQNConfig(), make, loss=lambda x: (x.q, {"dropped": (x.q_values == 0).mean()}))
    q = [agent.q_values(agent.init(jax.random.key(i), SEEN).params, SEEN, KEY) for i in (0, 1)]
    assert (q[0] != q[1]).all()
    batch = Transition(SEEN, np.zeros(2, int), np.ones(2), np.zeros(2), SEEN)
    assert updated(agent, batch)[1].metrics["dropped"] == pytest.approx(0.5, abs=0.12)
    with pytest.raises(InputError, match=r"a function from nnx\.Rngs"):
        DQN(DQNConfig(), make(nnx.Rngs(0)))
    with pytest.raises(InputError, match="changes its batch_stats in every pass"):
        DQN(DQNConfig(), nn.BatchNorm(use_running_average=False)).init(KEY, SEEN)


def test_a_loss_can_apply_both_networks_and_read_the_heads():
    def loss(x):
        online, target = (
            x.apply(params, x.batch.next_observation) for params in (x.params, x.target_params)
        )
        return (online * target).sum(axis=1) + x.extra * x.heads

    network = TABLE[0], lambda table, state: (table[state], table[state, 0])
    agent = DQN(DQNConfig(), network, optimizer=optax.sgd(1), loss=loss)
    state = agent.init(KEY, MOVE.observation)._replace(extra=3.0)
    # No gradient reaches the target network, so that of the product is its values, 4 and 8.
    np.testing.assert_allclose(agent.update(state, KEY, MOVE)[0].params, [[-3, 2], [0, 0]])


def test_a_subclass_adds_a_head_over_the_built_in_features_and_a_periodic_reset():
    config, head = DQNConfig(network="mlp", hidden_size=4), nn.Dense(1)
    torso = make_network(config, 2, features=True)

    def init(key, observation):
        params = torso.init(key, observation)
        own = head.init(key, torso.apply(params, observation)[1])["params"]
        return {"params": params["params"] | {"reward": own}}

    def loss(x):
        guess = head.apply({"params": x.params["params"]["reward"]}, x.heads)[:, 0]
        return x.default_loss + (guess - x.batch.reward) ** 2

    class Resetting(DQN):
        def update(self, state, key, batch, step=None):
            state, report = super().update(state, key, batch, step)
            fresh = self.init(key, batch.observation)._replace(updates=state.updates)
            return jax.tree.map(lambda *x: jnp.where(state.updates % 2, *x), state, fresh), report

    agent = Resetting(config, (init, torso.apply), loss=loss)
    batch = Transition(SEEN, np.zeros(2, int), np.ones(2), np.zeros(2), SEEN)
    states, update = [agent.init(KEY, SEEN)], jax.jit(agent.update)
    for _ in range(2):
        states.append(update(states[-1], KEY, batch)[0])
    biases = [abs(state.params["params"]["reward"]["bias"][0]) for state in states]
    assert biases == pytest.approx([0, config.learning_rate, 0], abs=1e-7)


def test_the_agents_memory_has_its_discount_n_step_and_priorities():
    config = DQNConfig(n_step=3, prioritized=0.5, discount=0.9, replay_capacity=8, batch_size=1)
    agent = DQN(config, TABLE)
    memory = agent.memory()
    batch, index = memory.batch(state := filled(memory), KEY, 0, 0)
    assert (batch.reward[0], batch.discount[0]) == pytest.approx((1 + 0.9 + 0.81, 0.729))
    _, report = jax.jit(agent.update)(agent.init(KEY, batch.observation), KEY, batch)
    error = 2.71 + 0.729 * 2 - 2
    assert memory.reprioritize(state, index, report.errors).max_priority == pytest.approx(
        error**0.5
    )


@pytest.mark.parametrize("values", [{}, {"double": True}, {"munchausen": 0.9}])
def test_a_target_ignores_illegal_actions(values):
    def state(cell, mask):
        return {"cell": np.array([cell]), "action_mask": np.array([mask])}

    table = TABLE[0], lambda table, seen: table[seen["cell"]]
    batch = MOVE._replace(observation=state(0, [0, 1]), next_observation=state(1, [1, 0]))
    # Only the action worth 4 is legal next, so the target is 1 + 0.5 × 4.
    assert updated(DQN(DQNConfig(**values), table), batch)[1].errors[0] == pytest.approx(1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("kind", "config"), [(DQN, DQNConfig), (PQN, PQNConfig)])
def test_exploration_is_uniform_over_the_legal_actions(kind, config, seed):
    mask = np.random.default_rng(seed).permutation(np.arange(9) < 2 + seed)
    agent = kind(
        config(epsilon_start=0.5), (lambda *_: jnp.arange(9.0), lambda q, _: jnp.tile(q, (9000, 1)))
    )
    seen = {"action_mask": np.tile(mask, (9000, 1))}
    shares = np.bincount(agent.act(agent.init(KEY, seen), KEY, seen, 0).action, minlength=9) / 9000
    greedy = np.eye(9)[np.flatnonzero(mask)[-1]]
    np.testing.assert_allclose(shares, (mask / mask.sum() + greedy) / 2, atol=0.02)
    assert not shares[~mask].any()


def test_bfloat16_keeps_close_values_apart():
    network = make_network(
        DQNConfig(network="mlp", hidden_size=4),
        EnvSpec(observation=None, num_actions=2, bfloat16=True),
    )
    params = network.init(KEY, SEEN)
    params["params"]["output"] = {"kernel": np.zeros((4, 2)), "bias": np.float32([100, 100.01])}
    np.testing.assert_array_equal(network.apply(params, SEEN)[0, :, 0], np.float32([100, 100.01]))


def test_xavier_weights_are_uniform_within_their_bound():
    config = DQNConfig(network="mlp", hidden_size=97, initializer="xavier")
    kernel = make_network(config, 2).init(KEY, SEEN)["params"]["input"]["kernel"]
    assert np.abs(kernel).max() == pytest.approx((6 / (3 + 97)) ** 0.5, rel=0.02)


def test_the_built_in_network_sees_a_picture_the_same_way_round_in_either_layout():
    picture = np.random.default_rng(0).integers(256, size=(2, 5, 7, 3), dtype=np.uint8)
    config, values = DQNConfig(network="small", hidden_size=8), []
    for spec, x in (
        (Image((5, 7, 3)), picture),
        (Image((3, 5, 7), True), picture.transpose(0, 3, 1, 2)),
    ):
        env = EnvSpec(observation={"picture": spec, "cell": Integers(3)}, num_actions=2)
        network, seen = make_network(config, env), {"picture": x, "cell": np.array([0, 2])}
        values.append(network.apply(network.init(KEY, seen), seen))
    np.testing.assert_allclose(*values, atol=1e-6)
    with pytest.raises(InputError, match=r"36 pixels a side or more, and these are 5 × 7"):
        make_network(dataclasses.replace(config, network="nature"), env).init(KEY, seen)


@pytest.mark.parametrize(
    "action", [np.float32([0.7]), np.float32([[0.7, -1.6]]), np.int32([[1, 2]])]
)
def test_a_replay_gives_back_any_action_as_it_was_or_refuses_it(action):
    one, no = np.ones(1, np.float32), np.zeros(1, bool)
    step, replay = (
        TimeStep(one, one, one, no, no, no, no, no, one),
        Replay(capacity=8, batch_size=1, discount=1),
    )
    state = replay.init(step, Decision(action))
    for _ in range(2):
        state = replay.record(replay.add(state, step), Decision(action))
    np.testing.assert_array_equal(replay.sample(state, KEY)[0].action, action)
    with pytest.raises(InputError, match=r"made for int32 \[1\], and cannot store"):
        replay.record(replay.init(step), Decision(action))
