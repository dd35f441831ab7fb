import dataclasses
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from agents import specs
from agents.dqn import DQN, DQNConfig, make_network, resets, spr
from agents.networks import features
from agents.observations import EnvSpec
from agents.replay import Lookahead, Transition
from agents.settings import InputError
from agents.types import Decision, TimeStep
from experiments.recipes.dqn import presets, programs

KEY = jax.random.key(0)
VECTORS = EnvSpec(observation=specs.Array((2,)), num_actions=2)
BBF = presets.ATARI["bbf"].agent_config()


def small(**values):
    config = DQNConfig(network="mlp", hidden_size=4, **values)
    return DQN(config, make_network(config, VECTORS))


def transitions():
    seen = np.float32([[1, 2], [3, -1], [0, 1]])
    return Transition(seen, np.int32([0, 1, 0]), np.ones(3), np.full(3, 0.9), seen[::-1])


def test_the_distance_is_two_minus_twice_the_cosine_and_its_divisor_ignores_the_mask():
    predictions = np.float32([[2, 0], [0, 5], [1, 1], [1, 0]])
    targets = np.float32([[7, 0], [3, 0], [-2, -2], [-1, 0]])
    valid = np.array([True, True, True, False])
    assert spr.distance(predictions, targets, valid) == pytest.approx((0 + 2 + 4) / 4)


class Shifter(nn.Module):
    """Its latent is `scale` × the observation, and an action a adds (a, 1) to that."""

    def setup(self):
        self.scale = self.param("scale", nn.initializers.ones, (1, 2))

    def __call__(self, observation):
        return 0 * observation, self.scale * observation

    def project(self, latent):
        return latent

    def predict(self, latent, actions):
        moves = jnp.stack([actions, jnp.ones_like(actions)], axis=2)
        return latent[:, None] + moves.cumsum(axis=1)


def test_the_loss_stops_at_an_episodes_end_and_takes_its_targets_from_the_target_network():
    config = DQNConfig(spr=3, spr_weight=5, batch_size=16, replay_capacity=16, discount=0)
    agent = DQN(config, Shifter())
    memory, seen = agent.memory(), np.float32([[1, 0], [0, 1], [1, 1], [9, -9]])
    steps = [TimeStep.restart(seen[:1], 1), TimeStep.transition(seen[1:2], np.zeros(1))]
    steps += [TimeStep.transition(seen[2:3], np.zeros(1), True), TimeStep.restart(seen[3:], 1)]
    stored = memory.init(steps[0])
    for step, action in zip(steps, (1, 0, 1, 1), strict=True):
        stored = memory.record(memory.add(stored, step), Decision(np.int32([action])))
    batch = memory.sample(stored, KEY)[0]
    assert (batch.observation == seen[:1]).all()

    state = agent.init(KEY, seen)
    state = state._replace(target_params={"params": {"scale": jnp.float32([[1, 3]])}})
    metrics = agent.update(state, KEY, batch)[1].metrics
    # It predicts (2, 1) and (2, 2), for the targets (0, 3) and (1, 3). Then the episode ends.
    cosines = 3 / (math.sqrt(5) * 3), 8 / (math.sqrt(8) * math.sqrt(10))
    wanted = sum(2 - 2 * each for each in cosines) / 3
    assert metrics["spr_loss"] == pytest.approx(wanted)
    assert metrics["loss"] == pytest.approx(5 * wanted)


def test_the_built_in_networks_projection_is_its_hidden_layer_and_the_loss_reaches_the_torso():
    agent, seen = small(spr=2, dueling=True), transitions().observation
    network, params = make_network(agent.config, VECTORS), agent.init(KEY, seen).params
    latent, weights = network.apply(params, seen)[1], params["params"]
    wanted = [latent[:, 0, 0] @ weights[name]["kernel"].T for name in ("hidden", "value_hidden")]
    found = network.apply(params, latent, method="project")
    np.testing.assert_allclose(found, np.concatenate(wanted, axis=1), atol=1e-6)

    future = np.int32([[0, 1]] * 3), np.stack([seen, -seen], axis=1), np.ones((3, 2), bool)
    batch = Lookahead(*transitions(), *future)

    def loss(own):
        return spr.loss(network, own, params, network.apply(own, seen)[1], batch).sum()

    moved = jax.tree.map(lambda x: bool(x.any()), jax.grad(loss)(params)["params"])
    assert moved["input"]["kernel"]
    assert moved["model"]["predictor"]["kernel"]
    assert not moved["output"]["kernel"]


@pytest.mark.parametrize(("preset", "count"), [("spr", 3_813_866), ("bbf", 38_503_589)])
def test_the_presets_have_as_many_parameters_as_their_sources(preset, count):
    settings = presets.ATARI[preset].replace(env="Pong")
    agent = settings.build(programs.make_agent, spec := settings.spec())
    params = jax.eval_shape(agent.init, KEY, spec.blank()).params
    assert sum(x.size for x in jax.tree.leaves(params)) == count


@pytest.mark.parametrize(
    ("updates", "n", "discount"),
    [
        (0, 10, 0.97),
        (2_500, 7, 1 - 0.03 * 10**-0.25),
        (5_000, 5, 1 - 0.03 / math.sqrt(10)),
        (10_000, 3, 0.997),
        (39_999, 3, 0.997),
        (40_000, 10, 0.97),
        (125_000, 5, 1 - 0.03 / math.sqrt(10)),
        # No whole period would follow a reset here.
        (160_000, 3, 0.997),
    ],
)
def test_bbfs_horizon_anneals_after_each_reset(updates, n, discount):
    assert resets.horizon(BBF, jnp.int32(updates)) == (n, pytest.approx(discount))


def test_bbf_resets_three_times_and_at_the_papers_replay_ratio_eighteen_times():
    assert BBF.resets == 3
    assert dataclasses.replace(BBF, replay_ratio=8).resets == 18
    assert dataclasses.replace(BBF, anneal_steps=20_000).resets == 0


def test_the_replay_sums_as_many_rewards_as_the_horizon_says():
    horizon = {"horizon_updates": 2, "initial_n_step": 4, "initial_discount": 0.5}
    memory = small(**horizon, n_step=1, discount=0.875, replay_capacity=32).memory()
    steps = [TimeStep.transition(np.full((1, 2), x, "f"), np.ones(1) * x) for x in range(5)]
    stored = memory.init(steps[0])
    for step in steps:
        stored = memory.add(stored, step)
    wanted = [(1 + 2 / 2 + 3 / 4 + 4 / 8, 1 / 16, 4), (1 + 2 * 0.75, 0.75**2, 2), (1, 0.875, 1)]
    for update, values in enumerate(wanted):
        batch = memory.batch(stored, KEY, jnp.int32(update), 0)[0]
        found = batch.reward[0], batch.discount[0], batch.next_observation[0, 0]
        np.testing.assert_allclose(found, values, rtol=1e-6)


class Constants(nn.Module):
    """Its fresh weights are between 0 and 1."""

    @nn.compact
    def __call__(self, observation):
        torso, head = (self.param(x, jax.random.uniform, (1, 2)) for x in ("torso", "head"))
        return observation * torso * head


def test_a_reset_mixes_the_torso_redraws_the_rest_and_restarts_the_optimiser():
    config = DQNConfig(reset_updates=2, reset_keep=0.75, learning_rate=1e-20, polyak=1e-20)
    agent, batch = DQN(config, Constants()), transitions()
    state = agent.init(KEY, batch.observation)
    state = state._replace(params=jax.tree.map(lambda x: jnp.full_like(x, 8), state.params))
    state = state._replace(target_params=jax.tree.map(lambda x: 2 * x, state.params))
    update = jax.jit(agent.update)
    before = update(state, KEY, batch)[0]
    after = update(before, KEY, batch)[0]
    assert (before.params["params"]["torso"] == 8).all()
    assert any(x.any() for x in jax.tree.leaves(before.optimizer))
    assert not any(x.any() for x in jax.tree.leaves(after.optimizer))
    assert after.updates == 2

    # A fresh weight is between 0 and 1.
    online, target = after.params["params"], after.target_params["params"]
    fresh = (online["torso"] - 6) * 4, (target["torso"] - 12) * 4, online["head"], target["head"]
    assert all(((x > 0) & (x < 1)).all() for x in fresh)
    assert len(np.unique(np.round(fresh, 4))) == 8


def test_shrinking_follows_its_formula_and_leaves_statistics_alone():
    old = {"params": {"conv0": 4.0, "output": 4.0}, "statistics": {"conv0": 4.0}}
    old = jax.tree.map(jnp.float32, old)
    new = resets.shrunk_and_perturbed(old, jax.tree.map(lambda x: x - 5, old), keep=0.8)
    assert new["params"] == {"conv0": pytest.approx(0.8 * 4 - 0.2), "output": -1}
    assert new["statistics"] == {"conv0": 4}
    with pytest.raises(InputError, match="reset_keep=0"):
        resets.shrunk_and_perturbed({"w": old["params"]["output"]}, {"w": 0.0}, keep=0.8)


def test_weight_decay_shrinks_kernels_by_the_learning_rate_and_not_biases():
    agent, batch = small(weight_decay=0.1, learning_rate=0.5), transitions()
    state = agent.init(KEY, batch.observation)
    state = state._replace(params=jax.tree.map(jnp.ones_like, state.params))
    moved = agent.update(state, KEY, batch._replace(weight=np.zeros(3)))[0].params["params"]
    np.testing.assert_allclose(moved["hidden"]["kernel"], 0.95)
    np.testing.assert_allclose(moved["hidden"]["bias"], 1)


@pytest.mark.parametrize("with_target", [False, True])
def test_the_target_network_acts_on_request(with_target):
    config = DQNConfig(act_with_target=with_target, epsilon_start=0, epsilon_end=0)
    agent, seen = DQN(config, Constants()), np.ones((1, 2), "f")
    params = [{"params": {"torso": seen, "head": np.eye(2, dtype="f")[[x]]}} for x in (0, 1)]
    state = agent.init(KEY, seen)._replace(params=params[0], target_params=params[1])
    assert agent.act(state, KEY, seen, 0).action == with_target
    assert agent.policy(agent.policy_params(state), seen)["action"] == with_target


def test_dormant_units_are_counted_over_all_layers():
    first, second = np.float32([[0, 1, 100], [0, 0, 50]]), np.ones((2, 3, 3, 2), "f")
    assert features.dormant_share([first, second], 0.025) == pytest.approx(2 / 5)
    assert features.dormant_share([first, second], 0.0) == pytest.approx(1 / 5)

    agent, batch = small(log_dormant=True), transitions()
    state = agent.init(KEY, batch.observation)
    weights = jax.tree.map(jnp.zeros_like, state.params["params"])
    weights["input"]["bias"], weights["hidden"]["bias"] = jnp.float32([[1, 1, 1, -1], [1, 0, 0, 1]])
    report = agent.update(state._replace(params={"params": weights}), KEY, batch)[1]
    assert report.metrics["dormant"] == pytest.approx(3 / 8)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"spr": 5, "implicit_quantile": 8}, "`spr` does not combine with `implicit_quantile`"),
        ({"spr": 50, "replay_capacity": 40}, "`spr=50` is longer than the replay"),
        ({"n_step": 50, "replay_capacity": 40}, "`n_step=50` is longer"),
        ({"horizon_updates": 9, "initial_n_step": 50, "replay_capacity": 40}, "`initial_n_step"),
    ],
)
def test_parts_that_cannot_combine_are_refused_by_name(values, message):
    with pytest.raises(InputError, match=message):
        DQNConfig(**values)


def test_a_network_without_a_latent_is_told_what_spr_needs():
    agent, seen = DQN(DQNConfig(spr=1), Constants()), transitions().observation
    batch = Lookahead(*transitions(), np.int32([[0]] * 3), seen[:, None], np.ones((3, 1), bool))
    with pytest.raises(InputError, match=r"project\(latent\)"):
        agent.update(agent.init(KEY, seen), KEY, batch)
