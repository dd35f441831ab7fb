"""What the agents that learn successor features in an `Experiment` share."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from agents import observations, schedules
from agents.agent import Agent
from agents.keyboard.agent import KeyboardConfig
from agents.keyboard.cumulants import Cumulants, check_width, count_cumulants, described
from agents.keyboard.gpi import spell
from agents.observations import EnvSpec
from agents.settings import matrix, setting
from agents.types import TimeStep, Tree


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnlineConfig(KeyboardConfig):
    topic: ClassVar[str] = "Online learning (the atari, universal and trip studies)"

    policy_weights: str = setting(
        "",
        "The task w of each base policy, such as '1,0;1,-1'. By default one for each cumulant.",
        numbers="rows",
    )
    tasks: str = setting(
        "", "The tasks w to evaluate. Empty means `policy_weights`.", numbers="rows"
    )
    hidden_size: int = setting(256, "Units in a dense layer.", at_least=1, at_most=16_384)
    learning_rate_end: float = setting(
        0.1, "Fraction of the learning rate left after `anneal_steps`.", at_least=0, at_most=1
    )
    anneal_steps: int = setting(
        0,
        "Steps over which the learning rate falls. 0 is the whole run.",
        at_least=0,
        whole_run=True,
    )
    epsilon_steps: int = setting(30_000, "Steps over which ε falls to `epsilon`.", at_least=1)

    def weights(self, cumulants: int) -> tuple[np.ndarray, np.ndarray]:
        """The tasks of the base policies, and those to evaluate. Both are [tasks, cumulants]."""
        identity = np.eye(cumulants, dtype=np.float32)
        policies = matrix(self.policy_weights) if self.policy_weights else identity
        tasks = matrix(self.tasks) if self.tasks else policies
        check_width("policy_weights", policies, cumulants)
        check_width("tasks", tasks, cumulants)
        return policies, tasks


class OnlineAgent(Agent):
    """Stores cumulants as its rewards, explores ε-greedily, and is evaluated on tasks w."""

    def __init__(
        self, config: OnlineConfig, env: EnvSpec, cumulants: Cumulants, anneal_updates: int
    ) -> None:
        self.config, self._cumulants, self._num_actions = config, cumulants, env.num_actions
        step = jax.tree.map(lambda x: x[0], env.blank_step(1))._replace(observation=env.observation)
        self.policy_weights, self._tasks = config.weights(count_cumulants(cumulants, step))
        self._anneal_updates = anneal_updates
        self._optimizer = optax.adam(self._learning_rate, b2=0.99)

    def reward(self, observation: Tree, action: Array, step: TimeStep) -> Array:
        return self._cumulants(observation, action, step).astype(jnp.float32)

    def tasks(self) -> dict[str, dict[str, Tree]]:
        return {spell(w): {"w": w} for w in self._tasks}

    def task_reward(self, observation: Tree, action: Array, step: TimeStep, w: Tree) -> Array:  # type: ignore[override]
        return (self.reward(observation, action, step) * w).sum(axis=1)

    def export_metadata(self) -> dict[str, Any]:
        weights = self.policy_weights.tolist()
        return {"cumulants": described(self._cumulants), "policy_weights": weights}

    def metrics(self, state: Tree, step: Tree) -> dict[str, Tree]:
        return {"epsilon": self._epsilon(step), "learning_rate": self._learning_rate(state.updates)}

    def _explore(self, key: Array, greedy: Array, observation: Tree, step: Tree) -> Array:
        uniform, chance = jax.random.uniform(key, (2, len(greedy))), self._epsilon(step)
        return observations.explored(greedy, observation, self._num_actions, uniform, chance)

    def _epsilon(self, step: Tree) -> Array:
        return schedules.linear(1.0, self.config.epsilon, self.config.epsilon_steps, step)

    def _learning_rate(self, updates: Tree) -> Array:
        config = self.config
        falling = config.learning_rate, config.learning_rate_end, self._anneal_updates
        return schedules.learning_rate(*falling, updates)
