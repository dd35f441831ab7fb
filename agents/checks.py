"""Traces an agent once, to learn the shapes of what it makes and to refuse any that do not fit."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from agents import actions
from agents.agent import Agent, AnyAgent, BaseAgent, RecurrentAgent, outputs
from agents.observations import EnvSpec
from agents.replay.memory import Memory, RingMemory
from agents.settings import InputError
from agents.types import Context, Report, TimeStep, Tree

_LOGGED_BY_THE_RUN = {
    *("step", "updates", "wall_seconds", "steps_per_second", "games", "actions", "train_return"),
    *("eval_return", "eval_returns", "eval_timeouts", "protocol", "results", "figure", "checksum"),
    *("seeds", "seed_returns"),
}


class Shapes(NamedTuple):
    """`step` is one that the memory stores, and `metrics` names those of an update."""

    state: Tree
    step: TimeStep
    decision: Tree
    carry: Tree
    memory: Tree
    batch: Tree
    indices: Tree
    metrics: list[str]


def memory_of(agent: BaseAgent) -> Memory:
    if not isinstance(agent, BaseAgent):
        raise InputError(
            f"An agent must be a DQN, say, or your own subclass of agents.agent.Agent, and this is "
            f"a {type(agent).__name__}."
        )
    if not isinstance(memory := agent.memory(), Memory):
        raise InputError("The agent's memory() must return one from agents.replay, as Replay.")
    if has_own_reward(agent) and not isinstance(memory, RingMemory):
        raise InputError("An agent with its own `reward` needs one of the built-in memories.")
    return memory


def state_of(agent: BaseAgent, env: EnvSpec) -> Tree:
    state = jax.eval_shape(lambda: agent.init(jax.random.key(0), env.blank()))
    if not hasattr(state, "params"):
        raise InputError(
            "The agent's init must return a NamedTuple with the field params. It returned a "
            f"{type(state).__name__}."
        )
    return state


def blank_context(agent: RecurrentAgent, env: EnvSpec, size: int) -> Context:
    past = actions.blank(env.action, size), np.zeros(size, np.float32)
    return Context(agent.initial_carry(size), np.ones(size, bool), *past)


def batched_task(agent: AnyAgent, observation: Tree, task: dict[str, Tree]) -> dict[str, jax.Array]:
    """The policy's further inputs, with a batch axis. What `task` lacks is the first task's."""
    first, size = next(iter(agent.tasks().values()), {}), len(jax.tree.leaves(observation)[0])
    inputs = {}
    for name, value in (first | task).items():
        if name not in first:
            raise InputError(f"This agent's policy has no input {name}.")
        usual, value = jnp.asarray(first[name]), jnp.asarray(value)
        if value.shape not in (usual.shape, (size, *usual.shape)):
            raise InputError(f"{name} must be {list(usual.shape)}, not {list(value.shape)}.")
        inputs[name] = jnp.broadcast_to(value.astype(usual.dtype), (size, *usual.shape))
    return inputs


def has_own_reward(agent: BaseAgent) -> bool:
    return getattr(agent.reward, "__func__", None) is not BaseAgent.reward


def has_task_reward(agent: AnyAgent) -> bool:
    return getattr(agent.task_reward, "__func__", None) is not BaseAgent.task_reward


def policy_outputs(agent: AnyAgent, params: Tree, env: EnvSpec, size: int = 3) -> dict[str, Tree]:
    def choose(params: Tree) -> Tree:
        inputs = batched_task(agent, env.blank(size), {})
        if isinstance(agent, RecurrentAgent):
            both = agent.policy(params, env.blank(size), blank_context(agent, env, size), **inputs)
            return _pair("policy", both)[0]
        return agent.policy(params, env.blank(size), **inputs)

    chosen = outputs(jax.eval_shape(choose, params))
    if (
        "q_values" in chosen
        and env.num_actions
        and chosen["q_values"].shape != (size, env.num_actions)
    ):
        raise InputError(
            f"{env.name} has {env.num_actions} actions, and for a batch of {size} the network "
            f"gives {list(chosen['q_values'].shape)}. Give its last layer env.num_actions outputs."
        )
    _check_actions("policy", chosen.get("action"), env, size)
    return chosen


def trace(agent: BaseAgent, memory: Memory, env: EnvSpec) -> Shapes:
    """An agent that only learns, from batches that it is handed, has no decision and no carry."""
    key, state = jax.eval_shape(jax.random.key, 0), state_of(agent, env)
    step, decision, carry = env.blank_step(env.num_envs), None, None
    if isinstance(agent, Agent | RecurrentAgent):
        step, decision, carry = _trace_acting(agent, state, key, env)
    stored = jax.eval_shape(functools.partial(memory.init, step), decision, carry)
    batch, index = jax.eval_shape(memory.batch, stored, key, 0, 0)
    result = jax.eval_shape(agent.update, state, key, batch, 0)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Report)):
        raise InputError("The agent's update must return (state, Report(metrics)).")
    check_same("update", "state", state, result[0])
    metrics, errors = result[1]
    if index is not None and (errors is None or errors.shape != index.shape):
        raise InputError("A prioritised replay needs Report.errors, with a value for each example.")
    _check_metrics(metrics | jax.eval_shape(agent.metrics, state, 0))
    return Shapes(state, step, decision, carry, stored, batch, index, list(metrics))


def _trace_acting(
    agent: AnyAgent, state: Tree, key: Tree, env: EnvSpec
) -> tuple[TimeStep, Tree, Tree]:
    """A time step as the memory stores it, a decision and a carry."""
    policy_outputs(agent, state.params, env)
    envs, blank = env.num_envs, env.blank_step(env.num_envs)
    check_same("observe", "state", state, jax.eval_shape(agent.observe, state, blank))

    def act(state: Tree, key: jax.Array, step: Tree) -> tuple[Tree, Tree, Tree]:
        if not isinstance(agent, RecurrentAgent):
            return agent.act(state, key, blank.observation, step), None, None
        context = blank_context(agent, env, envs)
        return *_pair("act", agent.act(state, key, blank.observation, step, context)), context.carry

    decision, carry, first_carry = jax.eval_shape(act, state, key, 0)
    if not hasattr(decision, "action"):
        raise InputError("The agent's act must return a NamedTuple with the field action.")
    _check_actions("act", decision.action, env, envs)
    check_same("act", "carry", first_carry, carry)
    if any(x.shape[:1] != (envs,) for x in jax.tree.leaves((decision, carry))):
        raise InputError("Every array that the agent's act returns must have the batch axis first.")
    reward = jax.eval_shape(agent.reward, blank.observation, decision.action, blank)
    if reward.shape[:1] != (envs,):
        raise InputError(f"The agent's reward must be [envs, ...], not {list(reward.shape)}.")
    if has_task_reward(agent):
        task, seen = batched_task(agent, blank.observation, {}), blank.observation
        shape = jax.eval_shape(agent.task_reward, seen, decision.action, blank, **task).shape
        if shape != (envs,):
            raise InputError(f"The agent's task_reward must be [envs], not {list(shape)}.")
    both = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), (decision, carry))
    return blank._replace(reward=np.zeros(reward.shape, np.float32)), both[0], both[1]


def _pair(method: str, result: Tree) -> tuple[Tree, Tree]:
    if type(result) is not tuple or len(result) != 2:
        raise InputError(f"A recurrent agent's {method} must return its choice and the next carry.")
    return result


def _check_actions(method: str, action: Tree, env: EnvSpec, size: int) -> None:
    wanted, shape = actions.blank(env.action, size), getattr(action, "shape", None)
    kind, word = (jnp.floating, "float") if wanted.dtype.kind == "f" else (jnp.integer, "integer")
    if shape != wanted.shape or not jnp.issubdtype(action.dtype, kind):
        found = "none" if shape is None else f"{action.dtype} {list(shape)}"
        raise InputError(
            f"The agent's {method} must give {word} actions {list(wanted.shape)} for a batch of "
            f"{size}, and it gives {found}."
        )


def check_same(method: str, name: str, before: Tree, after: Tree) -> None:
    old, new = _types(before), _types(after)
    if paths := [path for path in old | new if old.get(path) != new.get(path)]:
        raise InputError(
            f"The agent's {method} must keep the shapes and types of its {name}, and "
            f"{name}{paths[0]} goes from {old.get(paths[0], 'absent')} to "
            f"{new.get(paths[0], 'absent')}."
        )


def _types(tree: Tree) -> dict[str, str]:
    return {
        jax.tree_util.keystr(path): jax.core.ShapedArray(x.shape, x.dtype).str_short()
        for path, x in jax.tree.leaves_with_path(tree)
    }


def _check_metrics(metrics: dict[str, Tree]) -> None:
    for name, value in metrics.items():
        if name in _LOGGED_BY_THE_RUN:
            raise InputError(f"The run logs {name!r} itself. Give the metric another name.")
        if getattr(value, "shape", None) != ():
            raise InputError(f"The metric {name!r} must be one number. Take its mean.")
