"""The losses, against plain loops over a network that is small enough to follow by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from agents import specs
from agents.dqn import PQN, PQNConfig
from agents.observations import EnvSpec
from agents.recurrent import R2D2, R2D2Config, RecurrentNetwork, RecurrentPQN, make_network
from agents.recurrent.losses import n_step_returns
from agents.replay import Trajectory
from agents.settings import InputError
from agents.types import Context, Decision

KEY, BATCH, LENGTH, GAMMA = jax.random.key(0), 4, 8, 0.9
# The state is `keep` times itself plus the cue, and the three values are `out` times the state.
ONLINE = {"keep": 0.5, "out": np.array([1.0, -1.0, 2.0])}
TARGET = {"keep": 0.8, "out": np.array([-2.0, 3.0, 1.0])}


def leaky_sum(params, observation, context):
    def step(state, inputs):
        state = params["keep"] * jnp.where(inputs[1], 0, state) + inputs[0]
        return state, state[:, None] * params["out"][None]

    return jax.lax.scan(step, context.carry, (observation["cue"], context.first))[::-1]


NETWORK = RecurrentNetwork(lambda *_: ONLINE, leaky_sum, jnp.zeros)


@pytest.fixture(scope="module")
def batch():
    """It has true ends, time limits and illegal actions."""
    rng, shape = np.random.default_rng(0), (BATCH, LENGTH + 1)
    first, discount = np.zeros(shape, bool), np.ones(shape)
    first[0, 5] = first[1, 1] = first[1, 6] = first[2, LENGTH] = True
    discount[0, 4] = discount[2, LENGTH - 1] = 0
    seen = {"cue": rng.normal(size=shape), "action_mask": rng.random((*shape, 3)) < 0.6}
    seen["action_mask"][..., 0] = True
    action, reward = rng.integers(3, size=shape), 5 * rng.normal(size=shape)
    carry, weight = rng.normal(size=BATCH), rng.random(BATCH)
    return Trajectory(seen, Decision(action), reward, discount, first, action, carry, weight)


def values(one, params, before=None, burn_in=0):
    """Of one trajectory, [time, actions]. Its first steps have the parameters `before`."""
    state, q = one.carry, []
    for t in range(LENGTH + 1):
        keep = (before if t < burn_in else params)["keep"]
        state = (0 if one.first[t] else keep * state) + one.observation["cue"][t]
        q.append(state * params["out"])
    return np.array(q)


def greedy(one, q):
    return np.where(one.observation["action_mask"], q, -np.inf).argmax(axis=1)


def h(x):
    return np.sign(x) * (np.sqrt(abs(x) + 1) - 1) + 0.001 * x


def h_inverse(x):
    return np.sign(x) * (((np.sqrt(1 + 0.004 * (abs(x) + 1.001)) - 1) / 0.002) ** 2 - 1)


def each(batch):
    return [jax.tree.map(lambda x, b=b: x[b], batch) for b in range(BATCH)]


def r2d2_errors(one, params, burn_in, double):
    """`params` changes only what the gradient should see."""
    q, q_target, errors = values(one, params, ONLINE, burn_in), values(one, TARGET), []
    choice = greedy(one, values(one, ONLINE) if double else q_target)
    for t in (t for t in range(burn_in, LENGTH) if not one.first[t + 1]):
        end, total, scale = t, 0, 1
        while end < min(t + 3, LENGTH) and not one.first[end + 1]:
            end += 1
            total, scale = total + scale * one.reward[end], scale * GAMMA * one.discount[end]
        target = h(total + scale * h_inverse(q_target[end, choice[end]]))
        errors.append(target - q[t, one.decision.action[t]])
    return np.array(errors)


def check_update(agent, state, batch, loss):
    """With a step size of 1, an update subtracts the gradient."""
    new, report = jax.jit(agent.update)(state, KEY, batch)
    assert report.metrics["loss"] == pytest.approx(loss(ONLINE), rel=1e-5)
    for name, direction in (("keep", 1), ("out", np.array([0.3, -1, 0.7]))):
        up, down = (loss(ONLINE | {name: ONLINE[name] + x * direction}) for x in (1e-6, -1e-6))
        moved = np.sum((ONLINE[name] - new.params[name]) * direction)
        assert moved == pytest.approx((up - down) / 2e-6, rel=1e-4)
    return new, report


@pytest.mark.parametrize(("burn_in", "double"), [(0, False), (3, True)])
def test_r2d2_burns_in_both_networks_without_a_gradient_and_sums_the_rest(batch, burn_in, double):
    config = R2D2Config(
        sequence_length=LENGTH,
        burn_in=burn_in,
        double=double,
        n_step=3,
        discount=GAMMA,
        rescale_values=True,
        loss_scale=0.5,
        prioritized=0.9,
    )
    agent = R2D2(config, NETWORK, optimizer=optax.sgd(1))
    state = agent.init(KEY, {"cue": np.zeros(1)})._replace(target_params=TARGET)

    def errors(params):
        return [r2d2_errors(one, params, burn_in, double) for one in each(batch)]

    def loss(params):
        return np.mean(batch.weight * [0.5 * (error**2).sum() for error in errors(params)])

    new, report = check_update(agent, state, batch, loss)
    priorities = [0.9 * abs(error).max() + 0.1 * abs(error).mean() for error in errors(ONLINE)]
    np.testing.assert_allclose(report.errors, priorities, rtol=1e-5)
    assert new.target_params["keep"] == pytest.approx(0.8)
    # 250 updates of 4 steps each make the target period.
    due, _ = jax.jit(agent.update)(state._replace(last_update=jnp.int32(996)), KEY, batch)
    assert due.target_params["keep"] == due.params["keep"]


def test_recurrent_pqn_regresses_on_the_lambda_returns_of_the_same_pass(batch):
    config = PQNConfig(recurrent=True, rollout_length=LENGTH, discount=GAMMA, td_lambda=0.7)
    agent = RecurrentPQN(config, NETWORK, optimizer=optax.sgd(1))
    assert agent.memory().batch_size == 32 // LENGTH

    def target(one, t):
        v = values(one, ONLINE)[range(LENGTH + 1), greedy(one, values(one, ONLINE))]
        goes_on = t + 1 < LENGTH and not one.first[t + 2]
        later = 0.3 * v[t + 1] + 0.7 * target(one, t + 1) if goes_on else v[t + 1]
        return one.reward[t + 1] + GAMMA * one.discount[t + 1] * later

    def loss(params):
        squares = [
            one.weight * (target(one, t) - values(one, params)[t, one.decision.action[t]]) ** 2
            for one in each(batch)
            for t in range(LENGTH)
            if not one.first[t + 1]
        ]
        return sum(squares) / (BATCH * LENGTH)

    check_update(agent, agent.init(KEY, {"cue": np.zeros(1)}), batch, loss)


def test_n_step_returns_stop_at_an_end_a_time_limit_and_the_sequences_end():
    reward, v = np.array([1.0, 2, 0, 4, 0, 8, 16]), np.arange(8) * 100.0
    # Step 2 ends an episode, and step 4 reaches a time limit. Steps 3 and 5 are resets.
    discount, first = np.array([1, 0, 1, 1, 1, 1, 1]) / 2, np.array([0, 0, 1, 0, 1, 0, 0], bool)
    returns = n_step_returns(reward, discount, first, v, 2)
    assert returns[~first].tolist() == [1 + 2 / 2, 2, 4 + 400 / 2, 8 + 16 / 2 + 700 / 4, 16 + 350]


@pytest.mark.parametrize(("kind", "config"), [(R2D2, R2D2Config), (RecurrentPQN, PQNConfig)])
def test_learning_unrolls_what_acting_stepped_and_an_episode_forgets_the_last(batch, kind, config):
    config = config(recurrent=True, network="mlp", hidden_size=4, dueling=True)
    env = EnvSpec(observation=specs.Array(()), num_actions=3)
    agent = kind(config, network := make_network(config, env))
    params, policy = jax.jit(agent.init)(KEY, env.blank()).params, jax.jit(agent.policy)
    seen, first = batch.observation["cue"].T, batch.first.T
    action, reward = batch.previous_action.T * ~first, batch.reward.T * ~first
    stored = carry = jax.tree.map(lambda x: x + 0.5, agent.initial_carry(BATCH))
    stepped = []
    for t in range(LENGTH + 1):
        outputs, carry = policy(
            params, seen[t], agent.context(carry, first[t], action[t], reward[t])
        )
        stepped.append(outputs["q_values"])
    unroll = jax.jit(network.apply)
    q, _ = unroll(params, seen, Context(stored, first, action, reward))
    np.testing.assert_allclose(q, stepped, atol=1e-5)
    # Only the second trajectory has a reset at step 1.
    other, _ = unroll(params, seen, Context(agent.initial_carry(BATCH), first, action, reward))
    assert (q[1] == other[1]).all(axis=1).tolist() == [False, True, False, False]


def test_a_config_or_a_network_of_the_other_kind_is_refused():
    plain = (lambda *_: {}, lambda _, x: x)
    with pytest.raises(InputError, match=r"use agents\.recurrent\.RecurrentPQN"):
        PQN(PQNConfig(recurrent=True), plain).init(KEY, np.zeros((1, 2)))
    with pytest.raises(InputError, match="needs recurrent=True"):
        RecurrentPQN(PQNConfig(), NETWORK).memory()
    with pytest.raises(InputError, match="R2D2 needs a RecurrentNetwork"):
        R2D2(R2D2Config(), plain)
