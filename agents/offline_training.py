"""Training on recorded steps: they fill the agent's own replay, and it learns alone."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from agents.agent import BaseAgent
from agents.observations import EnvSpec
from agents.replay.memory import Memory
from agents.replay.replay import BaseReplay
from agents.settings import InputError
from agents.training import Training, TrainingState, remember
from agents.types import TimeStep, Tree
from agents.update_schedule import UpdateSchedule


class OfflineTraining(Training):
    """A step is one update, so an agent's periods and schedules count updates.

    Args:
        agent: Its memory must be a replay. It never acts.
        env: The spec of the recorded observations and actions.
        capacity: The time steps that the replay holds, in place of its own capacity.
    """

    def __init__(self, agent: BaseAgent, env: EnvSpec, capacity: int) -> None:
        self._capacity = capacity
        super().__init__(agent, env, num_envs=1)

    def store(
        self, state: TrainingState, steps: TimeStep, actions: Tree, count: Tree = None
    ) -> TrainingState:
        """Adds time steps [time, ...] and the action taken at each: all, or the first `count`.

        Episodes follow each other, and each begins with a `first` step. The agent's `reward` and
        `observe` see every step.
        """
        blank, carry = jax.tree.map(jnp.zeros_like, (self.shapes.decision, self.shapes.carry))

        def add(row: Array, state: TrainingState) -> TrainingState:
            step, action = jax.tree.map(lambda x: jnp.asarray(x)[row][None], (steps, actions))
            stored = remember(self.agent, self.memory, state.memory, step)
            seen = self.memory.observation(stored, step)
            learned = self.agent.observe(state.agent, step._replace(observation=seen))
            stored = self.memory.record(stored, blank._replace(action=action), carry)
            return state._replace(agent=learned, memory=stored)

        return jax.lax.fori_loop(0, len(actions) if count is None else count, add, state)

    def step(
        self, state: TrainingState, updates: Tree = None
    ) -> tuple[TrainingState, dict[str, Array]]:
        """One update, and the `metrics`."""
        return self.learn(state._replace(step=state.updates + 1), 1)

    def at(self, state: TrainingState, step: Tree, updates: Tree = None) -> TrainingState:
        return state._replace(step=step, updates=step)

    @property
    def _steps_alone(self) -> bool:
        return True

    def _memory_of(self, agent: BaseAgent) -> Memory:
        memory = agent.memory()
        if not isinstance(memory, BaseReplay):
            raise InputError(
                f"This agent learns from its own play, through a {type(memory).__name__}. To learn "
                "from a data set, its memory() must be a Replay."
            )
        if getattr(memory, "extras", False):
            raise InputError("A data set has only actions, so it cannot fill a replay's extras.")
        whole = dataclasses.replace(memory, capacity=self._capacity, learning_starts=0)
        return dataclasses.replace(whole, update_period=1).for_env(self.spec)

    def _schedule_of(self, agent: BaseAgent) -> UpdateSchedule:
        return UpdateSchedule()
