# %% [markdown]
# # An agent by hand
#
# DQN on CartPole with no run folder and no flags: with a Flax network under `jit`, with a Haiku
# network and four seeds at once under `vmap`, and over all devices under `pmap`. Run it as a
# script, or open it as a notebook in VS Code or Jupytext.

# %%
import functools

import flax.linen as nn
import haiku as hk
import jax
import numpy as np

from agents.dqn import DQN, DQNConfig
from agents.replay import Replay
from envs.cartpole import CartPoleConfig
from envs.evaluation import evaluate
from envs.pool import Pool, training_seeds

ENVS, STEPS = 8, 16_000
cartpole = CartPoleConfig()
config = DQNConfig(learning_rate=2e-3, update_period=ENVS, target_period=400, epsilon_steps=4_000)
replay = Replay(capacity=STEPS, batch_size=128, discount=0.99, n_step=5)


# %% [markdown]
# An agent and a replay are pure functions, so a turn of the loop is one too. Until the replay
# holds a whole transition its batches have no weight, and teach nothing.


# %%
def start(agent, key, time_step):
    return agent.init(key, time_step.observation), replay.init(time_step), key


def turn(agent, carry, time_step, step):
    state, memory, key = carry
    key, act_key, sample_key, update_key = jax.random.split(key, 4)
    decision = agent.act(state, act_key, time_step.observation, step)
    memory = replay.record(replay.add(memory, time_step), decision)
    batch, _ = replay.sample(memory, sample_key)
    state, _ = agent.update(state, update_key, batch)
    return (state, memory, key), decision.action


def score(agent, params):
    greedy = jax.jit(lambda seen: agent.q_values(params, seen).argmax(axis=1))
    return evaluate(cartpole, greedy, games=4).mean


# %% [markdown]
# ## Flax, under `jit`

# %%
module = nn.Sequential([nn.Dense(64), nn.relu, nn.Dense(64), nn.relu, nn.Dense(2)])
agent = DQN(config, (module.init, module.apply))
one_turn = jax.jit(turn, static_argnums=0)

pool = Pool(cartpole, training_seeds(0, ENVS))
time_step = pool.reset()
carry = start(agent, jax.random.key(0), time_step)
for step in range(0, STEPS, ENVS):
    carry, action = one_turn(agent, carry, time_step, step)
    time_step = pool.step(action)

flax_score = score(agent, carry[0].params)
print(f"Flax: {flax_score:.0f}. Random play scores about 22.")

# %% [markdown]
# ## Haiku, under `vmap`
#
# One pool holds every seed's games, and its time steps are reshaped to [seeds, envs, ...].

# %%
SEEDS = 4
network = hk.without_apply_rng(hk.transform(lambda x: hk.nets.MLP([64, 64, 2])(x)))
agent = DQN(config, network)
all_turns = jax.jit(jax.vmap(turn, in_axes=(None, 0, 0, None)), static_argnums=0)


def by_seed(time_step):
    return jax.tree.map(lambda x: x.reshape(SEEDS, ENVS, *x.shape[1:]), time_step)


pool = Pool(cartpole, training_seeds(1, SEEDS * ENVS))
time_step = by_seed(pool.reset())
keys = jax.random.split(jax.random.key(1), SEEDS)
carry = jax.vmap(start, in_axes=(None, 0, 0))(agent, keys, time_step)
for step in range(0, STEPS, ENVS):
    carry, action = all_turns(agent, carry, time_step, step)
    time_step = by_seed(pool.step(np.ravel(action)))

haiku_scores = [
    score(agent, jax.tree.map(lambda x, seed=seed: x[seed], carry[0].params))
    for seed in range(SEEDS)
]
print("Haiku:", ", ".join(f"{each:.0f}" for each in haiku_scores))

# %% [markdown]
# ## One agent on every device, under `pmap`
#
# Each device has its own games, replay and random numbers, and the same parameters: with an
# `axis_name`, `update` averages the gradients. `JAX_NUM_CPU_DEVICES=4` simulates four devices.

# %%
DEVICES = jax.local_device_count()
agent = DQN(config, (module.init, module.apply), axis_name="devices")
each_turn = jax.pmap(functools.partial(turn, agent), "devices", in_axes=(0, 0, None))


def by_device(time_step):
    return jax.tree.map(lambda x: x.reshape(DEVICES, -1, *x.shape[1:]), time_step)


def start_alike(own_key, time_step):
    state, memory, _ = start(agent, jax.random.key(2), time_step)
    return state, memory, own_key


pool = Pool(cartpole, training_seeds(2, ENVS))
time_step = by_device(pool.reset())
carry = jax.pmap(start_alike)(jax.random.split(jax.random.key(3), DEVICES), time_step)
for step in range(0, STEPS, ENVS):
    carry, action = each_turn(carry, time_step, step)
    time_step = by_device(pool.step(np.asarray(action).ravel()))

copies = jax.device_get(carry[0].params)
pmap_score = score(agent, jax.tree.map(lambda x: x[0], copies))
print(f"On {DEVICES} devices: {pmap_score:.0f}.")
