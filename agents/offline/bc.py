"""Behaviour cloning: make the recorded action likely."""

import dataclasses
from typing import ClassVar

from jax import Array

from agents import actions
from agents.agent import Agent
from agents.observations import EnvSpec
from agents.offline import imitation
from agents.offline.model import Fitted, Model, ModelConfig
from agents.replay import Replay, Transition
from agents.types import Decision, Report, Tree


@dataclasses.dataclass(frozen=True, kw_only=True)
class BCConfig(ModelConfig):
    topic: ClassVar[str] = "Behaviour cloning"


class BC(Agent):
    """For actions of any kind."""

    def __init__(self, config: BCConfig, env: EnvSpec) -> None:
        self.config, self.env = config.checked_as(BCConfig, "BC"), env
        self.actor = Model(config, env, actions.width(env.action))

    def init(self, key: Array, observation: Tree) -> Fitted:
        return self.actor.init(key, observation)

    def memory(self) -> Replay:
        return Replay(capacity=1_000_000, batch_size=self.config.batch_size, discount=1.0)

    def policy(self, params: Tree, observation: Tree) -> Array:
        return imitation.chosen(self.env.action, self.actor(params, observation), observation)

    def act(self, state: Fitted, key: Array, observation: Tree, step: Tree) -> Decision:
        return Decision(self.policy(state.params, observation))

    def update(
        self, state: Fitted, key: Array, batch: Transition, step: Tree
    ) -> tuple[Fitted, Report]:
        def loss(outputs: Array) -> Array:
            return batch.weight * imitation.loss(self.env.action, outputs, batch.action)

        state, value = self.actor.fit(state, key, batch.observation, loss, step)
        return state, Report({"loss": value})

    def metrics(self, state: Fitted, step: Tree) -> dict[str, Tree]:
        return self.actor.optimizer.metrics(step, state.updates)
