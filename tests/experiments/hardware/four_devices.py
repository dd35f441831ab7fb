"""Prints what `test_sharding.py` checks. JAX can be given more devices only before it starts."""

import dataclasses
import json

import jax
import numpy as np
import optax
from jax.sharding import Mesh, PartitionSpec

from agents import specs
from agents.dqn import DQN, PQN, DQNConfig, PQNConfig, make_network
from agents.replay import Target, Transition
from agents.sequence import SMALL, SequenceNetwork, SequencePolicy, Steps
from agents.sequence import make_network as make_sequence_network
from agents.training import Training
from envs.catalog import find
from experiments.hardware import devices
from experiments.hardware.sharding import DataParallel
from experiments.recipes.dqn import presets, programs
from experiments.recipes.keyboard.stages import Stage, Stages
from experiments.training.device_driver import DeviceDriver
from experiments.training.host_driver import HostDriver
from experiments.training.stopwatch import Stopwatch

RNG = np.random.default_rng(0)
# It changes nothing, and keeps the raw gradients as its state.
KEEP = optax.GradientTransformation(
    lambda params: params, lambda g, *_: (optax.tree.scale(0, g), g)
)


def difference(a, b):
    """The largest, relative to the largest value."""
    a, b = (np.concatenate([np.ravel(x) for x in jax.tree.leaves(tree)]) for tree in (a, b))
    return float(np.abs(a - b).max() / np.abs(a).max())


def q_agents():
    seen = RNG.integers(256, size=(2, 8, 4, 84, 84), dtype=np.uint8)
    action, (x, y, weight) = RNG.integers(3, size=8), RNG.random((3, 8), np.float32)
    small = {"network": "compact", "hidden_size": 8, "subtract_background": True}
    for kind, config, batch in (
        (DQN, DQNConfig(**small, double=True), Transition(seen[0], action, x, y, seen[1], weight)),
        (PQN, PQNConfig(**small), Target(seen[0], action, x, weight)),
    ):
        network = make_network(config, 3)
        agents = [kind(config, network, axis_name, optimizer=KEEP) for axis_name in (None, "data")]
        yield kind.__name__, *agents, jax.jit(agents[0].init)(jax.random.key(0), seen[0]), batch


def sequence_agents():
    config = dataclasses.replace(SMALL, image_size=0, width=8, layers=1, window=2, bins=4)
    spec = {"image": specs.Array((8, 8, 3), "uint8")}, {"move": specs.Discrete(4)}
    seen = {"image": RNG.integers(256, size=(8, 2, 8, 8, 3), dtype=np.uint8)}
    # The devices have unequal numbers of steps to learn from, and one has none.
    mask = np.arange(16).reshape(8, 2) >= 5
    batch = Steps(seen, {"move": RNG.integers(4, size=(8, 2))}, mask)
    network = SequenceNetwork(*make_sequence_network(config, spec[1]))
    agents = [SequencePolicy(config, network, KEEP, *spec, axis) for axis in (None, "data")]
    yield "sequence", *agents, jax.jit(agents[0].init)(jax.random.key(0)), batch


def learned(agent):
    return lambda state, batch: agent.update(state, jax.random.key(1), batch)[0]


def gradients():
    parallel, found = DataParallel(), {}
    for name, alone, shared, state, batch in (*q_agents(), *sequence_agents()):
        one = jax.jit(learned(alone))
        by_device = jax.tree.map(lambda x: x.reshape(4, 2, *x.shape[1:]), batch)
        whole, split = PartitionSpec(), PartitionSpec("data")
        mesh = Mesh(jax.devices(), ("data",))
        mapped = jax.shard_map(learned(shared), mesh=mesh, in_specs=(whole, split), out_specs=whole)
        ways = {
            "jit": one(parallel.join(state), parallel.join(batch, 0)),
            "pmap": jax.pmap(learned(shared), "data", in_axes=(None, 0), out_axes=None)(
                state, by_device
            ),
        }
        if name != "sequence":
            ways["shard_map"] = jax.jit(mapped)(state, batch)
        wanted = one(state, batch)
        for way, got in ways.items():
            parts = ("optimizer", "params")
            found[f"{name} {way}"] = max(
                difference(*(getattr(s, p) for s in (wanted, got))) for p in parts
            )
    return found


def trained(**values):
    small = {"hidden_size": 8, "batch_size": 8, "num_envs": 4, "optimizer_epsilon": 1e-2}
    small |= {"replay_capacity": 100, "learning_starts": 48, "update_period": 2}
    task = HostDriver(
        presets.CARTPOLE["dqn"].replace(**small | values), programs.make_agent, Stopwatch()
    )
    task.allocate()
    task.start()
    while task.step < 80:
        task.advance()
    return task.state()


def training():
    one, four = (
        devices.limited(count)(trained)(prioritized=True, optimize_for="accelerator")
        for count in (1, 4)
    )
    return max(difference(one[name] + 1.0, four[name] + 1.0) for name in one)


def seeds():
    stage = Stage(
        name="walk",
        init=lambda key: jax.random.normal(key),
        learn=lambda states, key, _: (states["walk"] + jax.random.normal(key), 0.0),
        episodes=3,
        steps=1,
    )
    ends = []
    for count in (1, 4):
        with devices.limited(count):
            stages = Stages([stage], seed=0, num_seeds=6)
        stages.allocate()
        while not stages.finished:
            stages.advance()
        ends.append(stages.states["walk"])
    return [difference(*ends), [len(shard.data) for shard in ends[1].addressable_shards]]


def gymnax():
    flags = {"env": "gymnax:CartPole-v1", "num_seeds": 8, "num_envs": 2, "hidden_size": 4}
    flags |= {"batch_size": 4, "learning_starts": 24, "update_period": 2, "replay_capacity": 40}
    flags |= {"n_step": 1, "dueling": False, "normalization": "none", "total_steps": 32}
    settings, ends = programs.ANY.parse_values(flags).settings, []
    for count in (1, 4):
        with devices.limited(count):
            task = DeviceDriver(settings, programs.make_agent, Stopwatch())
        task.allocate()
        while task.step < 32:
            task.advance()
        ends.append(task.policy())
    return [difference(*ends), [group.env.finished.device.id for group in task._states]]


def whole_trainings():
    env, small = find("gymnax:CartPole-v1").pure(), {"hidden_size": 4, "replay_capacity": 40}
    config = DQNConfig(network="mlp", learning_starts=8, optimizer_epsilon=1e-2, **small)
    training = Training(DQN(config, make_network(config, env.spec())), env, num_envs=4)

    def run(key):
        state = jax.lax.scan(lambda x, _: training.step(x), training.init(key), length=20)[0]
        return state.agent.params

    keys = jax.random.split(jax.random.key(0), 4)
    return difference(jax.jit(jax.vmap(run))(keys), jax.pmap(run)(keys))


def main():
    jax.config.update("jax_num_cpu_devices", 4)
    found = {"training": training(), "seeds": seeds(), "gymnax": gymnax()}
    found["pmap"] = whole_trainings()
    print(json.dumps(found | {"gradients": gradients()}))
