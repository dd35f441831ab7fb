"""A digest of what training computes, which only an edit that matters changes."""

import hashlib
import importlib.metadata
from pathlib import Path

import jax
import numpy as np

import agents
from agents.networks.compute import Compute
from agents.types import Tree
from experiments.recipes.online import shapes, steps
from experiments.recipes.online.settings import MakeAgent, OnlineSettings, build

_LIBRARIES = ("jax", "flax", "dm-haiku", "optax", "gymnax")


def libraries() -> str:
    """Two digests can be compared only if this was the same for both."""
    found = importlib.metadata.distributions
    digest = hashlib.sha256(
        repr([x.version for name in _LIBRARIES for x in found(name=name)]).encode()
    )
    root = Path(agents.__file__).parent
    for path in sorted([*root.rglob("*.py"), *root.parent.glob("envs/*.py"), Path(__file__)]):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def digest(settings: OnlineSettings, make_agent: MakeAgent) -> str:
    """Metrics are left out, so an agent may gain or lose one."""
    env = settings.spec()
    agent = build(make_agent, settings.agent_config(), env, Compute())
    memory, blank = agent.memory().for_env(env), settings.env.blank_step(env.num_envs)
    traced = shapes.trace(agent, memory, env, blank)

    def once(state: Tree, stored: Tree, key: jax.Array, step: Tree, count: Tree) -> Tree:
        recent = steps.first_past(agent, traced.carry, env.num_envs), step.first, step.reward
        decision, carry, _ = steps.decide(agent, state, key, step.observation, recent, count)
        reward = agent.reward(step.observation, decision.action, step)
        stored = memory.record(memory.add(stored, step._replace(reward=reward)), decision, carry)
        state, report = agent.update(state, key, memory.batch(stored, key, count, count)[0], count)
        played = None
        if settings.env.on_device:
            functions = settings.env.functions()
            played = functions.step(key, functions.reset(key), decision.action[0])
        return state, report.errors, played

    inputs = traced.state, traced.memory, jax.eval_shape(jax.random.key, 0), blank, np.int32(0)
    text = jax.jit(once).trace(*inputs).lower(lowering_platforms=("cpu",)).as_text()
    due = [memory.updates_due(2**power, env.num_envs) for power in range(20)]
    return hashlib.sha256(f"{text}{due}".encode()).hexdigest()[:16]
