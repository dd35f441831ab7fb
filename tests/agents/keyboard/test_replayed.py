import jax
import jax.numpy as jnp
import numpy as np
import pytest

from agents.keyboard import ReplayedKeyboard, ReplayedKeyboardConfig
from agents.observations import EnvSpec, Image, Integers
from agents.replay import Transition
from agents.settings import InputError
from agents.types import Decision, TimeStep

KEY = jax.random.key(0)
CELLS = EnvSpec(observation=Integers(5), num_actions=3, num_envs=4)


def first_two_actions(observation, action, step):
    return jax.nn.one_hot(action, 3)[:, :2]


def test_a_transition_has_its_n_step_sums_and_the_environment_that_made_it():
    config = ReplayedKeyboardConfig(
        policy_shares="3,1", batch_size=32, replay_capacity=40, n_step=2, discount=0.5
    )
    assert config.followed(2, 4).tolist() == [0, 0, 0, 1]
    replay, no = ReplayedKeyboard(config, CELLS, first_two_actions).memory(), np.zeros(4, bool)

    def step(time):
        cumulants = jnp.stack([jnp.arange(4.0), jnp.full(4, time)], axis=1)
        return TimeStep(jnp.full(4, time), cumulants, np.ones(4), no, no, no, no, no, no)

    def add(time, state):
        return replay.record(replay.add(state, step(time)), Decision(np.zeros(4, np.int32)))

    fill = jax.jit(
        lambda: replay.batch(jax.lax.fori_loop(0, 5, add, replay.init(step(0))), KEY, 0, 0)
    )
    (batch, envs), _ = jax.device_get(fill())
    time = batch.observation
    assert set(envs.tolist()) == {0, 1, 2, 3}
    expected = np.stack([1.5 * envs, time + 1 + 0.5 * (time + 2)], axis=1)
    np.testing.assert_allclose(batch.reward, expected)


def test_on_images_each_base_policy_learns_from_its_own_environments_alone():
    env = EnvSpec(observation=Image((12, 12, 3)), num_actions=3, num_envs=2)
    config = ReplayedKeyboardConfig(
        hidden_size=8, learning_rate=0.01, target_period=16, anneal_steps=8000
    )
    agent = ReplayedKeyboard(config, env, first_two_actions)
    image, envs, action = np.indices((2, 2, 3)).reshape(3, -1)
    seen = np.random.default_rng(0).integers(256, size=(2, 12, 12, 3), dtype=np.uint8)[image]
    # The second environment's cumulants are twice the first's.
    cumulants = np.eye(3)[action, :2] * (envs[:, None] + 1)
    batch = Transition(seen, action, cumulants, np.full(12, 0.5), seen), envs

    @jax.jit
    def learn():
        state = agent.init(KEY, seen)
        state = jax.lax.fori_loop(0, 500, lambda _, s: agent.update(s, KEY, batch)[0], state)
        return agent.policy(state.params, seen[:3], np.float32([[1, -1], [-2, 1], [-1, -1]]))

    outputs = jax.device_get(learn())
    # Policy i takes action i for ever after the first, and γ / (1 − γ) = 1.
    psi = np.eye(3)[None, :, :2] + np.eye(2)[:, None]
    np.testing.assert_allclose(outputs["successor_features"][0], [psi[0], 2 * psi[1]], atol=0.1)
    assert outputs["action"].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("settings", "cumulants", "message"),
    [
        (
            {"policy_weights": "1,0,0"},
            first_two_actions,
            "policy_weights` .* each of the 2 cumulants",
        ),
        (
            {"tasks": "1,0,0"},
            first_two_actions,
            "tasks` needs a weight for each of the 2 cumulants",
        ),
        ({"policy_shares": "1,1,1"}, first_two_actions, "a share for each of 2 base policies"),
        ({}, lambda seen, action, step: step.reward, r"it returns \[97\]"),
        ({}, lambda seen, action, step: jnp.stack([seen] * 4), r"it returns \[4, 97\]"),
        ({}, lambda seen, action, step: (seen, action), "it returns a tuple"),
        ({}, [1, 0], "must be a function"),
    ],
)
def test_cumulants_that_do_not_fit_are_refused(settings, cumulants, message):
    with pytest.raises(InputError, match=message):
        ReplayedKeyboard(ReplayedKeyboardConfig(**settings), CELLS, cumulants)
