"""A network, an optimiser, a loss or a memory of one's own, with no run around them."""

import dataclasses
import pickle

import flax.linen as nn
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from agents.dqn import DQN, PQN, DQNConfig, PQNConfig, make_network
from agents.observations import EnvSpec, Image, Integers
from agents.replay import Replay, Rollouts, Transition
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
        ({"dueling": True}, {}, "dueling=True would be ignored"),
        ({"learning_rate": 0.5}, {"optimizer": optax.sgd(1)}, "learning_rate=0.5 would be ignored"),
        ({"huber": True}, {"loss": lambda x: x.q}, "huber=True would be ignored"),
        ({"learning_rate_end": 0.1}, {}, "Set anneal_steps"),
        ({}, {"loss": lambda x: x.default_loss.mean()}, "one value for each example"),
        ({}, {"loss": lambda x: (x.q, {"loss": x.q})}, "logs 'loss' itself"),
        ({"c51": 5}, {}, r"must give \[batch, actions, 5\], and .* gives \[1, 2\]"),
    ],
)
def test_what_could_not_take_effect_is_refused(values, parts, message):
    with pytest.raises(InputError, match=message):
        updated(DQN(DQNConfig(**values), TABLE, **parts))


def test_a_class_default_is_refused_too_and_printing_the_config_changes_nothing():
    kind = dataclasses.make_dataclass(
        "A", [("dueling", bool, True)], bases=(DQNConfig,), frozen=True
    )
    config = kind()
    assert "dueling=True" in repr(config)
    assert {config} == {kind()}
    with pytest.raises(InputError, match="dueling=True would be ignored"):
        updated(DQN(config, TABLE))
    with pytest.warns(UserWarning, match="hidden_size=64 would be ignored"):
        updated(DQN(DQNConfig(hidden_size=64, dueling=False), TABLE))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: DQN(DQNConfig(), TABLE, optax.sgd(1)), "by name"),
        (lambda: DQN(DQNConfig(), TABLE, optimizer=optax.sgd), "one that optax has made"),
        (lambda: PQN(DQNConfig(), TABLE), "PQN needs a PQNConfig"),
        (lambda: DQN(DQNConfig(), nn.Dense), "must be a flax.linen module"),
        (lambda: DQN(DQNConfig(), hk.transform(lambda x: x)), "without_apply_rng"),
        (lambda: DQN(DQNConfig(noisy=True), TABLE), "--nonoisy"),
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


def test_a_module_has_dropout_in_training_only_and_batch_statistics_are_refused():
    class Dropped(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dropout(0.5, deterministic=not self.has_rng("dropout"))(
                jnp.ones((len(x), 99))
            )

    agent = DQN(DQNConfig(), Dropped())
    assert np.unique(agent.q_values({}, SEEN)).tolist() == [1]
    assert np.unique(agent.q_values({}, SEEN, KEY)).tolist() == [0, 2]
    with pytest.raises(InputError, match="keeps batch_stats"):
        DQN(DQNConfig(), nn.BatchNorm(use_running_average=False)).init(KEY, SEEN)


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


@pytest.mark.parametrize("values", [{"n_step": 3}, {"prioritized": 0.5}, {"discount": 0.9}])
def test_a_batch_that_contradicts_the_config_is_refused(values):
    replay = Replay(capacity=8, batch_size=1, discount=0.99)
    batch, _ = jax.jit(replay.sample)(filled(replay), KEY)
    with pytest.raises(InputError, match=f"has {next(iter(values))}=.* agent.memory"):
        updated(DQN(DQNConfig(**values), TABLE), batch)
    with pytest.warns(UserWarning, match="made by hand"):
        updated(DQN(DQNConfig(**values), TABLE), Transition(*batch))


def test_pqn_refuses_targets_of_another_lambda():
    rollouts = Rollouts(length=2, epochs=1, batch_size=2, discount=0.99, lambda_=0.5)
    batch = rollouts.sample(filled(rollouts), KEY, 0)
    assert updated(PQN(PQNConfig(td_lambda=0.5), TABLE), batch)[0].updates == 1
    with pytest.raises(InputError, match=r"td_lambda=0\.9"):
        updated(PQN(PQNConfig(td_lambda=0.9), TABLE), batch)


def test_a_replays_batch_is_an_ordinary_transition():
    replay = Replay(capacity=8, batch_size=1, discount=0.5)
    batch, _ = replay.sample(filled(replay), KEY)
    own = MOVE._replace(weight=np.ones(1))
    for pair in ((batch, own), (own, batch)):
        assert jax.tree.map(jnp.append, *pair).reward.tolist() == [1, 1]
    assert type(pickle.loads(pickle.dumps(jax.device_get(batch)))) is Transition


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
    network = make_network(DQNConfig(network="mlp", hidden_size=4), 2, bfloat16=True)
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
