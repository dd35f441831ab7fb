"""Any agent, with its observations and rewards scaled by running statistics.

The memory holds raw values, and each batch is scaled by the statistics of that moment. They are
part of the parameters, so an evaluation and an exported file have them too, and never change them.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from agents import checks, specs
from agents.agent import Agent, AnyAgent, BaseAgent, RecurrentAgent
from agents.observations import ACTION_MASK, EnvSpec
from agents.replay.memory import Memory
from agents.settings import InputError
from agents.types import Context, Report, TimeStep, Tree
from agents.update_schedule import UpdateSchedule

# No scaled observation or reward is larger. This and the next are Stable-Baselines3's.
_LARGEST = 10.0
_EPSILON, _FIRST_COUNT = 1e-8, 1e-4
_OBSERVATIONS = "observation", "next_observation", "future_observations"


def moments(shape: tuple[int, ...]) -> dict[str, Array]:
    count = jnp.float32(_FIRST_COUNT)
    return {"count": count, "mean": jnp.zeros(shape), "variance": jnp.ones(shape)}


def merged(old: dict[str, Array], x: Array, weight: Array) -> dict[str, Array]:
    """The moments with those rows of `x` added whose `weight` is 1 (Chan et al., 1979)."""
    added, weight = weight.sum(), jnp.expand_dims(weight, range(1, x.ndim))
    mean = (weight * x).sum(axis=0) / jnp.maximum(added, 1)
    variance = (weight * (x - mean[None]) ** 2).sum(axis=0) / jnp.maximum(added, 1)
    count = old["count"] + added
    new, kept, gap = added / count, old["count"] / count, mean - old["mean"]
    return {
        "count": count,
        "mean": old["mean"] + new * gap,
        "variance": old["variance"] + new * (variance - old["variance"] + kept * gap**2),
    }


class State(NamedTuple):
    """`returns` has each environment's discounted sum of rewards so far."""

    agent: Tree
    statistics: dict[str, Tree]
    returns: Array

    @property
    def params(self) -> Tree:
        return {"agent": self.agent.params, "statistics": self.statistics}


def normalized(
    agent: AnyAgent,
    env: EnvSpec,
    observations: bool = True,
    rewards: bool = True,
    discount: float = 0.99,
) -> AnyAgent:
    """`agent`, with parameters {"agent": its own, "statistics": ...}.

    Args:
        agent: Its batches must be those of a built-in memory, or have the same fields.
        env: With the `num_envs` that it will be trained with.
        observations: Standardise each array of floats, and clip it to ±10.
        rewards: Divide them by the standard deviation of a discounted sum of past rewards, or by a
            tenth of the largest reward if that is more.
        discount: For that sum.
    """
    kind = _Recurrent if isinstance(agent, RecurrentAgent) else _Plain
    return kind(agent, env, observations, rewards, discount)


class _Normalized(BaseAgent):
    def __init__(
        self, agent: Any, env: EnvSpec, observations: bool, rewards: bool, discount: float
    ) -> None:
        self.agent, self._envs, self._rewards, self._discount = (
            agent,
            env.num_envs,
            rewards,
            discount,
        )
        self._shapes = {
            key: spec.shape
            for key, spec in _entries(env.observation).items()
            if isinstance(spec, specs.Array) and spec.dtype == "float32" and key != ACTION_MASK
            if observations
        }
        if observations and not self._shapes:
            raise InputError(
                f"{env.name}'s observation has no floats. Set `normalize_observations=False`."
            )
        if rewards and checks.has_own_reward(agent):
            raise InputError(
                "This agent computes its own rewards. Scale them there, and set "
                "`normalize_rewards=False`."
            )
        # These stay the agent's own, and see raw observations.
        for name in ("reward", "tasks", "task_reward", "export_metadata", "fast_keys"):
            setattr(self, name, getattr(agent, name))

    def init(self, key: Array, observation: Tree) -> State:
        seen = {key: moments(shape) for key, shape in self._shapes.items()}
        statistics: Tree = {"observations": seen} if seen else {}
        if self._rewards:
            statistics["returns"] = moments(()) | {"largest": jnp.zeros(())}
        return State(self.agent.init(key, observation), statistics, jnp.zeros(self._envs))

    def memory(self) -> Memory:
        return self.agent.memory()

    def update_schedule(self, num_envs: int) -> UpdateSchedule:
        if num_envs != self._envs:
            raise InputError(f"Give `normalized` a spec with num_envs={num_envs}.")
        return self.agent.update_schedule(num_envs)

    def observe(self, state: State, time_step: TimeStep) -> State:
        statistics, returns = dict(state.statistics), state.returns
        if self._shapes:
            seen, every = _entries(time_step.observation), jnp.ones(self._envs)
            before = statistics["observations"].items()
            statistics["observations"] = {key: merged(x, seen[key], every) for key, x in before}
        if self._rewards:
            is_move, old = ~time_step.first, statistics["returns"]
            reward = jnp.where(is_move, time_step.reward, 0)
            returns = jnp.where(is_move, self._discount * returns + reward, 0)
            largest = jnp.maximum(old["largest"], jnp.abs(reward).max())
            statistics["returns"] = merged(old, returns, is_move) | {"largest": largest}
        agent = self.agent.observe(state.agent, self._scaled(statistics, time_step))
        return State(agent, statistics, returns)

    def update(self, state: State, key: Array, batch: Tree, step: Tree) -> tuple[State, Report]:
        learned, report = self.agent.update(
            state.agent, key, self._scaled(state.statistics, batch), step
        )
        return state._replace(agent=learned), report

    def with_params(self, state: State, params: Tree) -> State:
        agent = self.agent.with_params(state.agent, params["agent"])
        return State(agent, params["statistics"], state.returns)

    def policy_params(self, state: State) -> Tree:
        return state.params | {"agent": self.agent.policy_params(state.agent)}

    def metrics(self, state: State, step: Tree) -> dict[str, Tree]:
        own = {"reward_scale": self._scale(state.statistics)} if self._rewards else {}
        return self.agent.metrics(state.agent, step) | own

    def _seen(self, statistics: Tree, observation: Tree) -> Tree:
        entries = _entries(observation)
        for key, each in statistics.get("observations", {}).items():
            lead = range(entries[key].ndim - len(self._shapes[key]))
            scale = jax.lax.rsqrt(each["variance"] + _EPSILON)
            mean, scale = (jnp.expand_dims(x, lead) for x in (each["mean"], scale))
            entries[key] = jnp.clip((entries[key] - mean) * scale, -_LARGEST, _LARGEST)
        return entries if isinstance(observation, Mapping) else entries["observation"]

    def _scale(self, statistics: Tree) -> Tree:
        if not self._rewards:
            return 1.0
        returns = statistics["returns"]
        return jnp.maximum(jnp.sqrt(returns["variance"] + _EPSILON), returns["largest"] / _LARGEST)

    def _scaled(self, statistics: Tree, batch: Tree) -> Tree:
        """A time step, or a batch alone or with its decisions."""
        scale = 1 / self._scale(statistics)
        if type(batch) is tuple:
            return self._scaled(statistics, batch[0]), _with_value(batch[1], scale)
        if "observation" not in (fields := getattr(batch, "_fields", ())):
            raise InputError(
                "To be normalised, a memory's batch must be a NamedTuple with the fields "
                f"observation, and reward or value. It is a {type(batch).__name__}."
            )
        new = {x: self._seen(statistics, getattr(batch, x)) for x in _OBSERVATIONS if x in fields}
        new |= {"reward": batch.reward * scale} if "reward" in fields else {}
        new |= {"decision": _with_value(batch.decision, scale)} if "decision" in fields else {}
        return _with_value(batch._replace(**new), scale)


class _Plain(_Normalized, Agent):
    def act(self, state: State, key: Array, observation: Tree, step: Tree) -> Tree:
        """A memory computes returns from raw rewards, so it gets the value in their units."""
        decision = self.agent.act(state.agent, key, self._seen(state.statistics, observation), step)
        return _with_value(decision, self._scale(state.statistics))

    def policy(self, params: Tree, observation: Tree, **task: Tree) -> Tree:
        seen = self._seen(params["statistics"], observation)
        return self.agent.policy(params["agent"], seen, **task)


class _Recurrent(_Normalized, RecurrentAgent):
    def initial_carry(self, batch_size: int) -> Tree:
        return self.agent.initial_carry(batch_size)

    def act(
        self, state: State, key: Array, observation: Tree, step: Tree, context: Context
    ) -> Tree:
        seen, context = self._inputs(state.statistics, observation, context)
        decision, carry = self.agent.act(state.agent, key, seen, step, context)
        return _with_value(decision, self._scale(state.statistics)), carry

    def policy(self, params: Tree, observation: Tree, context: Context, **task: Tree) -> Tree:
        inputs = self._inputs(params["statistics"], observation, context)
        return self.agent.policy(params["agent"], *inputs, **task)

    def context(self, carry: Tree, first: Tree, action: Tree, reward: Tree) -> Context:
        return self.agent.context(carry, first, action, reward)

    def _inputs(
        self, statistics: Tree, observation: Tree, context: Context
    ) -> tuple[Tree, Context]:
        reward = context.reward / self._scale(statistics)
        return self._seen(statistics, observation), context._replace(reward=reward)


def _entries(observation: Tree) -> dict[str, Tree]:
    return dict(observation) if isinstance(observation, Mapping) else {"observation": observation}


def _with_value(fields: Tree, factor: Tree) -> Tree:
    value = getattr(fields, "value", None)
    return fields if value is None else fields._replace(value=value * factor)
