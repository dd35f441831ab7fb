"""Implicit Q-learning (Kostrikov et al., 2022). It never asks for an unseen action's value."""

import dataclasses
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from agents import actions, specs
from agents.agent import Agent
from agents.observations import EnvSpec
from agents.offline import imitation
from agents.offline.model import Fitted, Model, ModelConfig
from agents.replay import Replay, Transition
from agents.settings import setting
from agents.types import Decision, Report, Tree

_LARGEST_WEIGHT = 100.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class IQLConfig(ModelConfig):
    topic: ClassVar[str] = "IQL"

    discount: float = setting(0.99, "The discount factor.", at_least=0, at_most=1)
    expectile: float = setting(
        0.7, "τ: 0.5 values the data's policy, and nearer 1 its best actions.", above=0, below=1
    )
    advantage_weight: float = setting(
        3.0, "β: an action is cloned with the weight exp(β × its advantage).", at_least=0
    )
    polyak: float = setting(
        0.005, "How far the target critics move in each update.", above=0, at_most=1
    )


def expectile_loss(error: Array, expectile: float) -> Array:
    """|τ − 1[δ < 0]| δ²."""
    return jnp.abs(expectile - (error < 0)) * jnp.square(error)


def cloning_weight(advantage: Array, beta: float) -> Array:
    """min(exp(βδ), 100)."""
    return jnp.minimum(jnp.exp(beta * advantage), _LARGEST_WEIGHT)


class State(NamedTuple):
    """There are two `critics`, and `targets` has the parameters of a slow copy of each."""

    actor: Fitted
    value: Fitted
    critics: list[Fitted]
    targets: list[Tree]

    @property
    def params(self) -> Tree:
        return self.actor.params


class IQL(Agent):
    """For actions of any kind. A critic has an output for each of one discrete action's choices,
    and takes any other action as an input.
    """

    def __init__(self, config: IQLConfig, env: EnvSpec) -> None:
        self.config, self.env = config.checked_as(IQLConfig, "IQL"), env
        width = actions.width(env.action)
        self.actor, self.value = Model(config, env, width), Model(config, env, 1)
        inputs = self._critic_inputs(env.observation, specs.Array((width,)))
        taken = dataclasses.replace(env, observation=inputs)
        self.critic = Model(config, taken, env.num_actions or 1)

    def init(self, key: Array, observation: Tree) -> State:
        keys, size = jax.random.split(key, 4), len(jax.tree.leaves(observation)[0])
        inputs = self._critic_inputs(observation, jnp.zeros((size, actions.width(self.env.action))))
        critics = [self.critic.init(each, inputs) for each in keys[2:]]
        actor, value = self.actor.init(keys[0], observation), self.value.init(keys[1], observation)
        return State(actor, value, critics, [jax.tree.map(jnp.copy, x.params) for x in critics])

    def with_params(self, state: State, params: Tree) -> State:
        return state._replace(actor=self.actor.starting_from(params))

    def memory(self) -> Replay:
        config = self.config
        return Replay(capacity=1_000_000, batch_size=config.batch_size, discount=config.discount)

    def policy(self, params: Tree, observation: Tree) -> Array:
        return imitation.chosen(self.env.action, self.actor(params, observation), observation)

    def act(self, state: State, key: Array, observation: Tree, step: Tree) -> Decision:
        return Decision(self.policy(state.params, observation))

    def update(
        self, state: State, key: Array, batch: Transition, step: Tree
    ) -> tuple[State, Report]:
        """V moves to an expectile of Q′, π to the actions with Q′ > V, and Q to r + γV(s′)."""
        config, spec, seen = self.config, self.env.action, batch.observation
        inputs = self._critic_inputs(seen, imitation.as_input(spec, batch.action))

        def taken(outputs: Array) -> Array:
            return outputs[jnp.arange(len(outputs)), batch.action if self.env.num_actions else 0]

        def value_loss(v: Array) -> Array:
            return batch.weight * expectile_loss(q - v[:, 0], config.expectile)

        def actor_loss(outputs: Array) -> Array:
            return batch.weight * weight * imitation.loss(spec, outputs, batch.action)

        def critic_loss(outputs: Array) -> Array:
            return batch.weight * jnp.square(taken(outputs) - target)

        q = jnp.minimum(*(taken(self.critic(params, inputs)) for params in state.targets))
        value, of_value = self.value.fit(state.value, key, seen, value_loss, step)
        weight = cloning_weight(q - self.value(value.params, seen)[:, 0], config.advantage_weight)
        actor, of_actor = self.actor.fit(state.actor, key, seen, actor_loss, step)
        v_t = self.value(value.params, batch.next_observation)[:, 0]
        target = batch.reward + batch.discount * v_t
        fits = [self.critic.fit(each, key, inputs, critic_loss, step) for each in state.critics]
        critics = [critic for critic, _ in fits]
        moved = optax.incremental_update([x.params for x in critics], state.targets, config.polyak)
        losses = {"loss": fits[0][1] + fits[1][1], "value_loss": of_value, "actor_loss": of_actor}
        return State(actor, value, critics, moved), Report(losses | {"q": q.mean()})

    def metrics(self, state: State, step: Tree) -> dict[str, Tree]:
        return self.actor.optimizer.metrics(step, state.actor.updates)

    def _critic_inputs(self, observation: Tree, action: Tree) -> Tree:
        if self.env.num_actions:
            return observation
        entries = observation if isinstance(observation, dict) else {"observation": observation}
        return {f"seen_{key}": entry for key, entry in entries.items()} | {"action": action}
