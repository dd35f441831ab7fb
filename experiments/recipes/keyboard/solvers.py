"""The ways to solve a task in Scavenger, each as a stage with a curve of greedy returns."""

import dataclasses
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from agents.keyboard.agent import Keyboard, KeyboardConfig
from agents.keyboard.episodes import learn_episode, play
from agents.keyboard.gpi import gpi_actions, spell
from agents.keyboard.networks import mlp_features
from agents.keyboard.regression import Regression
from agents.keyboard.worlds import RewardAsCumulant, World
from agents.types import Tree
from envs.scavenger import Scavenger
from experiments.recipes.keyboard.parts import KeyboardPart, blank_arenas
from experiments.recipes.keyboard.stages import Stage, States


@dataclasses.dataclass(frozen=True)
class Solvers:
    """Stages that play `env`, and are measured on `eval_episodes` episodes."""

    env: Scavenger
    eval_episodes: int

    def gpi(
        self,
        name: str,
        keyboard: KeyboardPart,
        w: np.ndarray,
        policies: Sequence[int] | None = None,
        x: Sequence[float | str] | None = None,
    ) -> Stage:
        """GPI over `policies`, or all, with no learning. Each row of `w` is a point of `x`.

        If the task's rewards are linear, they are that row.
        """
        chosen = np.arange(len(keyboard.policy_weights)) if policies is None else np.array(policies)

        def measure(states: States, key: Array, point: Array) -> Array:
            row, features, env = jnp.asarray(w)[point], keyboard.features(states), self.env
            if env.rewarder == "linear":
                env = dataclasses.replace(env, w=row)  # type: ignore[arg-type]
            return self._mean(env, lambda at: gpi_actions(features(at)[:, chosen], row), key)

        return Stage(name=name, measure=measure, x=x, steps=self._measured_steps)

    def base_policies(self, name: str, keyboard: KeyboardPart) -> Stage:
        """The return of each base policy alone."""
        weights = keyboard.policy_weights

        def measure(states: States, key: Array, point: Array) -> Array:
            row, psi = jnp.asarray(weights)[point], keyboard.features(states)
            return self._mean(self.env, lambda at: gpi_actions(psi(at)[:, point, None], row), key)

        x = [f"{index + 1}: {spell(row)}" for index, row in enumerate(weights)]
        return Stage(name=name, measure=measure, x=x, steps=self._measured_steps)

    def regression(
        self, name: str, keyboard: KeyboardPart, learner: Regression, episodes: int
    ) -> Stage:
        """GPI with a w that is regressed from the rewards."""

        def learn(states: States, key: Array, _: int) -> tuple[Tree, Array]:
            world = keyboard.world(states, self.env)
            return learner.learn_episode(keyboard.features(states), world, states[name], key)

        def measure(states: States, key: Array, _: Array) -> Array:
            features, w = keyboard.features(states), states[name].w
            return self._mean(self.env, lambda at: gpi_actions(features(at), w), key)

        return Stage(
            name=name,
            init=lambda key: learner.init(key, keyboard.policy_weights.shape[1]),
            keep=lambda states: {"w": states[name].w},
            learn=learn,
            measure=measure,
            episodes=episodes,
            steps=self.env.max_steps,
        )

    def q_learning(
        self,
        name: str,
        config: KeyboardConfig,
        hidden_sizes: Sequence[int],
        episodes: int,
        actions: int = Scavenger.num_actions,
        view: Callable[[States], World] | None = None,
    ) -> Stage:
        """Q-learning over the task's own actions, or over the `actions` of a `view` of it."""
        agent = Keyboard(config, mlp_features(1, actions, 1, hidden_sizes), [[1]])

        def world(states: States) -> World:
            return RewardAsCumulant(view(states) if view else self.env)

        def measure(states: States, key: Array, _: Array) -> Array:
            params = states[name].params
            return self._mean(world(states), lambda at: agent.act(params, at, [1]), key)

        return Stage(
            name=name,
            init=lambda key: agent.init(key, blank_arenas(self.env)),
            keep=lambda states: {"q": states[name].params},
            learn=lambda states, key, _: learn_episode(agent, world(states), states[name], key),
            measure=measure,
            episodes=episodes,
            steps=self.env.max_steps,
        )

    @property
    def _measured_steps(self) -> int:
        return self.eval_episodes * self.env.max_steps

    def _mean(self, world: World, policy: Callable[[Tree], Array], key: Array) -> Array:
        return play(world, policy, key, self.eval_episodes).mean()
