import jax
import jax.numpy as jnp
import numpy as np
import pytest

from agents.keyboard import UniversalFeatures, UniversalFeaturesConfig
from agents.keyboard.universal import TaskDecision, td_errors
from agents.observations import EnvSpec, Image, Integers
from agents.replay import Trajectory
from agents.settings import InputError
from agents.specs import Array

KEY = jax.random.key(0)
OBSERVATION = {"cell": Integers(5), "cumulants": Array((2,)), "action_mask": Array((3,), "bool")}
CELLS = EnvSpec(observation=OBSERVATION, num_actions=3, num_envs=4)
SMALL = {"hidden_size": 8, "batch_size": 24, "rollout_length": 6}


def trajectory(observation, action, cumulants, discount, first, w=None):
    decision = TaskDecision(np.array(action), w)
    arrays = np.float32(cumulants), np.float32(discount), np.array(first, bool)
    return Trajectory(observation, decision, *arrays, None, None)


def random_batch(rng, size=4, length=7):
    shape = size, length
    legal = rng.random((*shape, 3)) < 0.7
    legal[..., 1] |= ~legal.any(axis=2)
    seen = {"cell": rng.integers(5, size=shape), "action_mask": legal}
    seen["cumulants"] = rng.normal(size=(*shape, 2)).astype(np.float32)
    w = np.repeat(rng.normal(size=(size, 1, 2)).astype(np.float32), length, axis=1)
    discount, first = rng.random((2, *shape))
    action = rng.integers(3, size=shape)
    batch = trajectory(seen, action, seen["cumulants"], discount > 0.2, first < 0.15, w)
    return batch._replace(weight=np.ones(size, np.float32))


def forward_view(psi, z, steps, gamma, lambda_):
    """Watkins's errors as a sum of one-step errors, which ends at another policy's action."""
    legal, action = steps.observation["action_mask"], steps.decision.action
    greedy = [
        max(np.flatnonzero(ok), key=(row @ z).item) for row, ok in zip(psi, legal, strict=True)
    ]
    errors = np.zeros((len(psi) - 1, 2))
    for start in range(len(errors)):
        trace = 1
        for t in range(start, len(errors)):
            if steps.first[t + 1] or (t > start and action[t] != greedy[t]):
                break
            discount = gamma * steps.discount[t + 1]
            target = steps.reward[t + 1] + discount * psi[t + 1, greedy[t + 1]]
            errors[start] += trace * (target - psi[t, action[t]])
            trace *= discount * lambda_
    return errors


@pytest.mark.parametrize(
    ("z", "expected"),
    [
        # Its actions are 0 at step 1, as played, and 0 at step 2. G₁ = (0, 1) + ½ (8, 0), and
        # G₀ = (1, 0) + ½ (¾ (4, 0) + ¼ G₁) = (3, ⅛).
        ([1, 0], [[3 - 1, 0.125 - 2], [4 - 4, 1 - 0]]),
        # Its action at step 1 is 1, which cuts the trace: G₀ = (1, 0) + ½ (0, 2).
        # G₁ = (0, 1) + ½ (2, 6).
        ([0, 1], [[1 - 1, 1 - 2], [1 - 4, 4 - 0]]),
    ],
)
def test_errors_worked_out_by_hand(z, expected):
    psi = jnp.float32([[[9, 9], [1, 2]], [[4, 0], [0, 2]], [[8, 0], [2, 6]]])
    steps = trajectory(None, [1, 0, 1], [[7, 7], [1, 0], [0, 1]], [1, 1, 1], [1, 0, 0])

    def errors(psi):
        return td_errors(psi, jnp.float32(z), steps, discount=0.5, lambda_=0.25)

    np.testing.assert_allclose(jax.jit(errors)(psi), expected)
    # Only the values of the actions that were played are moved.
    gradient = jax.jit(jax.grad(lambda psi: errors(psi).sum()))(psi)
    assert gradient[..., 0].tolist() == [[0, -1], [-1, 0], [0, 0]]


def test_errors_are_the_forward_views_across_resets_ends_and_masks():
    rng, errors = np.random.default_rng(0), jax.jit(td_errors)
    for lambda_ in [0.0, 1.0, *rng.random(40)]:
        steps = jax.tree.map(lambda x: x[0], random_batch(rng))
        psi, z = rng.normal(size=(7, 3, 2)), rng.normal(size=2)
        expected = forward_view(psi, z, steps, 0.8, lambda_)
        np.testing.assert_allclose(errors(psi, z, steps, 0.8, lambda_), expected, atol=1e-5)


@pytest.fixture(scope="module")
def agent():
    config = UniversalFeaturesConfig(**SMALL, z_variance=0, epsilon=0, epsilon_steps=1)
    return UniversalFeatures(config, CELLS)


@pytest.fixture(scope="module")
def state(agent):
    return jax.jit(agent.init)(KEY, CELLS.blank())


def test_the_loss_is_the_mean_over_transitions_for_each_trajectorys_own_task(agent, state):
    batch, features, total = random_batch(np.random.default_rng(1)), jax.jit(agent.features), 0
    for row in range(4):
        steps = jax.tree.map(lambda x, row=row: x[row], batch)
        z = steps.decision.w[0]
        psi = np.asarray(features(state.params, steps.observation, z[None]))[:, 0]
        total += 0.5 * np.square(forward_view(psi, z, steps, 0.9, 0.9)).sum()
    loss = jax.jit(agent.update)(state, KEY, batch)[1].metrics["loss"]
    assert loss == pytest.approx(total / (~batch.first[:, 1:]).sum(), rel=1e-4)


def test_each_environment_plays_its_training_task(agent, state):
    seen = jax.tree.map(lambda x: x[:, 0], random_batch(np.random.default_rng(2)).observation)
    decision = jax.jit(agent.act)(state, KEY, seen, 1)
    assert decision.w.tolist() == [[1, 0], [0, 1]] * 2
    psi = np.asarray(jax.jit(agent.features)(state.params, seen, np.eye(2)))
    values = np.where(seen["action_mask"], [psi[i, i % 2, :, i % 2] for i in range(4)], -np.inf)
    assert decision.action.tolist() == values.argmax(axis=1).tolist()


@pytest.mark.parametrize(
    ("settings", "policies"),
    [
        ({"gpi_over": "w"}, [[1, -3]]),
        ({"gpi_over": "policies"}, [[1, 0], [0, 1]]),
        ({"gpi_policies": "-1,0;2,2"}, [[-1, 0], [1, 1], [1, -3]]),
    ],
)
def test_gpi_is_over_the_chosen_policies_at_any_scale(state, settings, policies):
    agent = UniversalFeatures(UniversalFeaturesConfig(**SMALL, **settings), CELLS)
    seen = jax.tree.map(lambda x: x[0], random_batch(np.random.default_rng(3), 1, 40).observation)
    outputs = jax.jit(agent.policy)(state.params, seen, np.float32([[10, -30]] * 40))
    psi = np.asarray(jax.jit(agent.features)(state.params, seen, np.array(policies)))
    np.testing.assert_allclose(outputs["successor_features"], psi, atol=1e-6)
    values = np.where(seen["action_mask"], (psi @ [1, -3]).max(axis=1), -np.inf)
    assert outputs["action"].tolist() == values.argmax(axis=1).tolist()


@pytest.mark.slow
def test_on_images_it_learns_policies_for_tasks_that_it_never_played():
    env = EnvSpec(observation=Image((12, 12, 3)), num_actions=3, num_envs=4)
    config = UniversalFeaturesConfig(
        **SMALL | {"hidden_size": 32}, discount=0.5, learning_rate=0.01, anneal_steps=24 * 600
    )
    agent = UniversalFeatures(config, env, lambda seen, action, step: jnp.eye(3, 2)[action])
    image = np.random.default_rng(0).integers(256, size=(12, 12, 3), dtype=np.uint8)
    seen, w = np.broadcast_to(image, (4, 7, 12, 12, 3)), np.zeros((4, 7, 2), np.float32)

    def learn(state, key):
        action = jax.random.randint(key, (4, 7), 0, 3)
        cumulants = jnp.eye(3, 2)[jnp.roll(action, 1, axis=1)]
        steps = np.ones((4, 7), np.float32), np.zeros((4, 7), bool)
        batch = Trajectory(seen, TaskDecision(action, w), cumulants, *steps, None, None)
        return agent.update(state, key, batch)[0], None

    @jax.jit
    def features():
        state = jax.lax.scan(learn, agent.init(KEY, seen[0]), jax.random.split(KEY, 600))[0]
        return agent.features(state.params, image[None], [[1, -1], [-1, 1], [-1, -1]])[0]

    # Those policies take actions 0, 1 and 2 for ever after the first, and γ / (1 − γ) = 1.
    np.testing.assert_allclose(features(), np.eye(3, 2)[None] + np.eye(3, 2)[:, None], atol=0.15)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gpi_policies": "1,0,0"}, "gpi_policies` needs a weight for each of the 2"),
        ({"gpi_policies": "1,0", "gpi_over": "w"}, "takes no `gpi_policies`"),
        ({"policy_weights": "1,0;" * 5}, "leaves a training task without an environment"),
        ({"batch_size": 5}, "must be `rollout_length=6` times a divisor of `num_envs=4`"),
        ({"batch_size": 18}, "must be `rollout_length=6` times a divisor of `num_envs=4`"),
    ],
)
def test_settings_that_do_not_fit_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        UniversalFeatures(UniversalFeaturesConfig(**SMALL | settings), CELLS)


def test_missing_cumulants_and_a_misshapen_z_are_refused(agent, state):
    with pytest.raises(InputError, match="no entry named cumulants"):
        UniversalFeatures(agent.config, EnvSpec(observation=Integers(2), num_actions=2))
    with pytest.raises(InputError, match=r"z must be \[policies, 2\]"):
        agent.features(state.params, CELLS.blank(), [1, 0])
