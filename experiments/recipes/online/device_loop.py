"""Acting, remembering and learning as one pure function, for environments on the device."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from agents.agent import BaseAgent
from agents.observations import EnvSpec
from agents.replay.memory import RingMemory
from agents.types import TimeStep, Tree
from envs.device import DeviceEnv, Game, fault
from experiments.recipes.online import steps
from experiments.recipes.online.shapes import Shapes
from experiments.runtime.learner import LearnerState

RECENT_GAMES = 32


class Games(NamedTuple):
    """The training games of one seed.

    Attributes:
        now: With the time step that the agent is about to see.
        reward: What the memory stores for that step.
        scores: Of the latest games that have finished, in a ring.
        finished: How many have.
        actions: The lowest and the highest that the agent has chosen.
        actions_played: The time steps seen so far that were no reset steps.
        fault: The `envs.device.fault` of all the time steps so far.
    """

    now: Game
    reward: Array
    scores: Array
    finished: Array
    actions: Array
    actions_played: Array
    fault: Array


class RunState(NamedTuple):
    """All that one seed's future depends on. Its names are part of the checkpoint format."""

    learner: LearnerState
    memory: Tree
    games: Games
    actor: steps.Past | None


class Plan(NamedTuple):
    """Stage `i` plays up to `rows[i + 1]` steps of each game, then learns up to `updates[i + 1]`.

    Only the first `stages` count. The arrays have a fixed length, so that one shape is compiled.
    """

    rows: Tree
    updates: Tree
    stages: Tree


@dataclasses.dataclass(frozen=True)
class DeviceLoop:
    """The functions of one seed. Lift them with `jax.vmap`, over all but the plan."""

    updates: steps.Updates
    env: DeviceEnv
    spec: EnvSpec
    shapes: Shapes
    generator: str | None = None

    def init(self, seed: Array) -> RunState:
        agent, shapes, envs = self.updates.agent, self.shapes, self.spec.num_envs
        init_key, *_, env_key = self._keys(seed)
        means = {name: jnp.zeros(()) for name in shapes.metrics}
        games = Games(
            now=jax.vmap(self.env.reset)(jax.random.split(env_key, envs)),
            reward=jnp.asarray(shapes.step.reward),
            scores=jnp.zeros(RECENT_GAMES),
            finished=jnp.int32(0),
            actions=jnp.zeros(2, jnp.int32),
            actions_played=jnp.int32(0),
            fault=jnp.int32(0),
        )
        return RunState(
            LearnerState(agent.init(init_key, self.spec.blank()), means),
            self.updates.memory.init(shapes.step, shapes.decision, shapes.carry),
            games,
            steps.first_past(agent, shapes.carry, envs),
        )

    def advance(self, state: RunState, seed: Array, plan: Plan) -> RunState:
        _, act_key, batch_key, update_key, env_key = self._keys(seed)
        if isinstance(self.updates.memory, RingMemory):
            # Under `vmap` the seeds then share one count, and write their rows as one slice.
            ring = state.memory.ring._replace(count=plan.rows[0])
            state = state._replace(memory=state.memory._replace(ring=ring))

        def stage(index: Array, state: RunState) -> RunState:
            def play(row: Array, rest: Tree) -> Tree:
                return self._play(state.learner.agent, act_key, env_key, row, *rest)

            last = plan.rows[index + 1]
            memory, *rest = jax.lax.fori_loop(plan.rows[index], last, play, state[1:])
            counts = plan.updates[index], plan.updates[index + 1], last * self.spec.num_envs
            learned = self.updates(state.learner, memory, (batch_key, update_key), *counts)
            return RunState(*learned, *rest)

        return jax.lax.fori_loop(0, plan.stages, stage, state)

    def _keys(self, seed: Array) -> list[Array]:
        """For the first parameters, acting, batches, updates and the environments."""
        return list(jax.random.split(jax.random.key(seed, impl=self.generator), 5))

    def _play(
        self,
        state: Tree,
        act_key: Array,
        env_key: Array,
        row: Array,
        stored: Tree,
        games: Games,
        past: Tree,
    ) -> Tree:
        agent, memory, envs = self.updates.agent, self.updates.memory, self.spec.num_envs
        step = games.now.step
        stored = memory.add(stored, step._replace(reward=games.reward))
        recent = past, step.first, step.reward
        decision, carry, past = steps.decide(
            agent, state, act_key, step.observation, recent, row * envs
        )
        action = decision.action.astype(jnp.int32)
        keys = jax.random.split(jax.random.fold_in(env_key, row), envs)
        now = jax.vmap(self.env.step)(keys, games.now, action)
        reward = now.step.reward
        if type(agent).reward is not BaseAgent.reward:
            reward = steps.own_reward(agent, step.observation, action, now.step)
        seen = jnp.concatenate([games.actions, action])
        extremes = jnp.stack([seen.min(), seen.max()])
        noted = (
            games.actions_played + (~step.first).sum(),
            jnp.maximum(games.fault, fault(step).max()),
        )
        games = Games(now, reward.astype(jnp.float32), *_scored(games, step), extremes, *noted)
        return memory.record(stored, decision, carry), games, past


def _scored(games: Games, step: TimeStep) -> tuple[Array, Array]:
    ended = step.game_over | step.time_limit
    number, finished = games.finished + jnp.cumsum(ended) - 1, games.finished + ended.sum()
    place = jnp.where(ended & (number >= finished - RECENT_GAMES), number % RECENT_GAMES, -1)
    return games.scores.at[place].set(
        step.score, mode="drop", wrap_negative_indices=False
    ), finished
