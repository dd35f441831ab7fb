"""Training as pure functions of one state. A driver only decides where they run."""

import copy
import dataclasses
import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from agents import actions, checks, device_envs, parallel
from agents.agent import BaseAgent, RecurrentAgent
from agents.device_envs import DeviceEnv, Episodes
from agents.networks.convolution import for_backend
from agents.observations import EnvSpec
from agents.replay.memory import Memory, RingMemory
from agents.settings import MAX_COUNT, InputError
from agents.types import TimeStep, Tree
from agents.update_schedule import UpdateSchedule

# The metrics of updates are means over about so many.
_SMOOTHING = 100
# The most updates between two changes of priorities, and the most batches drawn at once.
_LARGEST_GROUP = 64


class Keys(NamedTuple):
    """They never change. Each random choice folds a count into one of them."""

    act: Array
    batch: Array
    update: Array
    env: Array


class Past(NamedTuple):
    """What a recurrent agent's next step needs from this one."""

    carry: Tree
    action: Tree


class TrainingState(NamedTuple):
    """All that the future of a training depends on.

    Attributes:
        agent: What the agent's `init` made, with its `params`.
        memory: The state of its replay or rollout buffer.
        past: None unless the agent is recurrent.
        env: None unless the environments are on the device.
        means: The running mean of each metric of the agent's `update`.
        step: The time steps that `act` has been given, summed over the environments.
        updates: Those that `learn` has made.
    """

    agent: Tree
    memory: Tree
    past: Past | None
    env: Episodes | None
    means: dict[str, Array]
    keys: Keys
    step: Array
    updates: Array


class Training:
    """An agent, its memory and its environments. It checks once that they fit each other.

    Every method is pure, and works under `jit`, `scan`, `vmap` and `pmap`. Donate the state to
    `jit`, or each call copies the memory.

    Args:
        agent: An `Agent` or a `RecurrentAgent`.
        env: A `DeviceEnv`. For environments that you step yourself, their `EnvSpec`.
        num_envs: How many are played side by side. By default, as the spec says.

    Attributes:
        cycle: (n, m) if, after its warm-up, the run makes m updates at every n-th time step.
    """

    def __init__(
        self, agent: BaseAgent, env: DeviceEnv | EnvSpec, num_envs: int | None = None
    ) -> None:
        self.env = None if isinstance(env, EnvSpec) else env
        spec = env if isinstance(env, EnvSpec) else env.spec()
        self.spec = dataclasses.replace(spec, num_envs=num_envs or spec.num_envs)
        self.agent: Any = agent
        checks.memory_of(agent)
        self.memory, self.schedule = self._memory_of(agent), self._schedule_of(agent)
        self.shapes = checks.trace(agent, self.memory, self.spec)
        # Late in a run, so that no warm-up changes it.
        late = (2**31 // self.spec.num_envs + np.arange(10_001)) * self.spec.num_envs
        counts = np.diff([self.schedule.due(step) for step in late.tolist()])
        self.group = int(np.clip(counts.max(), 1, _LARGEST_GROUP))
        gaps, sizes = set(np.diff(counts.nonzero()[0]).tolist()), set(counts[counts > 0].tolist())
        self.cycle = (*gaps, *sizes) if len(gaps) == len(sizes) == 1 else None
        self._generator = self._fastest_generator()

    def init(self, key: Array) -> TrainingState:
        """With `jax.random.key(seed)`, it learns what a command does with that seed."""
        if self._generator:
            seed = functools.reduce(jnp.bitwise_xor, jax.random.key_data(key))
            key = jax.random.key(seed.astype(jnp.int32), impl=self._generator)
        init_key, *others = jax.random.split(key, 5)
        keys, shapes, past = Keys(*others), self.shapes, None
        env_keys = jax.random.split(keys.env, self.spec.num_envs)
        if isinstance(self.agent, RecurrentAgent):
            carry = jax.tree.map(jnp.zeros_like, shapes.carry)
            past = Past(carry, jnp.asarray(actions.blank(self.spec.action, self.spec.num_envs)))
        return TrainingState(
            agent=self.agent.init(init_key, self.spec.blank()),
            memory=self.memory.init(shapes.step, shapes.decision, shapes.carry),
            past=past,
            env=None if self.env is None else device_envs.begin(self.env, env_keys),
            means={name: jnp.zeros(()) for name in shapes.metrics},
            keys=keys,
            step=jnp.int32(0),
            updates=jnp.int32(0),
        )

    def act(self, state: TrainingState, time_step: TimeStep) -> tuple[TrainingState, Array]:
        """Stores a time step of all the environments, and chooses their next actions."""
        agent, past, carry = self.agent, None, None
        stored = remember(agent, self.memory, state.memory, time_step)
        observation = self.memory.observation(stored, time_step)
        learned = agent.observe(state.agent, time_step._replace(observation=observation))
        inputs = learned, jax.random.fold_in(state.keys.act, state.step), observation, state.step
        act = for_backend(agent.act)
        if isinstance(agent, RecurrentAgent) and state.past:
            first, reward = time_step.first, time_step.reward
            context = agent.context(state.past.carry, first, state.past.action, reward)
            decision, next_carry = act(*inputs, context)
            carry = context.carry
            past = Past(next_carry, decision.action.astype(state.past.action.dtype))
        else:
            decision = act(*inputs)
        stored, step = self.memory.record(stored, decision, carry), state.step + self.spec.num_envs
        return state._replace(agent=learned, memory=stored, past=past, step=step), decision.action

    def learn(
        self, state: TrainingState, updates: Tree = None, shared: bool = False
    ) -> tuple[TrainingState, dict[str, Array]]:
        """Makes the updates that are due, and also returns the `metrics`.

        Args:
            state: As `act` left it.
            updates: How many are due, if the caller knows. With a Python number the compiler knows
                the loop's length too, and the batches are drawn together. That suits a GPU.
            shared: With such a number, call the agent's `prepare` once for all. See `can_share`.
        """
        if isinstance(updates, int):
            groups, rest = divmod(updates, self.group)
            if groups:
                whole = functools.partial(self._update, updates=self.group, shared=shared)
                state = jax.lax.fori_loop(0, groups, lambda _, x: whole(x), state)
            state = self._update(state, rest, shared) if rest else state
        else:
            most = MAX_COUNT if self.shapes.indices is None else self.group
            due = self.schedule.due(state.step) if updates is None else state.updates + updates
            state = jax.lax.while_loop(
                lambda state: state.updates < due,
                lambda state: self._update(state, jnp.minimum(due - state.updates, most)),
                state,
            )
        return state, self.metrics(state)

    def can_share(self, updates: range) -> bool:
        """Whether nothing that the agent's `prepare` reads changes between these updates."""
        if not (period := self.agent.prepare_period()) or self.schedule.together or not updates[1:]:
            return False
        before, last = (self.schedule.step_of(n - 1, 0) for n in (updates[0], updates[-1]))
        return updates[0] > 0 and before // period == last // period

    def step(
        self, state: TrainingState, updates: Tree = None
    ) -> tuple[TrainingState, dict[str, Array]]:
        """Acts once in each environment on the device, and then calls `learn`."""
        if not (self.env and state.env):
            raise InputError("step needs a DeviceEnv. For other environments, call act and learn.")
        key = jax.random.fold_in(state.keys.env, state.step // self.spec.num_envs)
        keys = jax.random.split(key, self.spec.num_envs)
        acted, action = self.act(state, state.env.time_step)
        played = acted._replace(env=device_envs.play(self.env, keys, state.env, action))
        return self.learn(played, updates)

    def metrics(self, state: TrainingState) -> dict[str, Array]:
        """The agent's, and on the device `train_return`, which is NaN until an episode ends."""
        scores = {"train_return": state.env.mean_score()} if state.env else {}
        return self.agent.metrics(state.agent, state.step) | state.means | scores

    def at(self, state: TrainingState, step: Tree, updates: Tree = None) -> TrainingState:
        """`state` with its counters as they are at `step`: by default, after `learn`.

        Under `vmap`, seeds that are given one `step` share their loops and write rows as one slice.
        """
        stored = state.memory
        if isinstance(self.memory, RingMemory):
            stored = stored._replace(ring=stored.ring._replace(count=step // self.spec.num_envs))
        updates = self.schedule.due(step) if updates is None else updates
        return state._replace(memory=stored, step=step, updates=updates)

    def replace(self, agent: BaseAgent | None = None, memory: Memory | None = None) -> Self:
        """With an agent or a memory that has the same shapes and schedule. Nothing is checked."""
        other = copy.copy(self)
        other.agent = agent or self.agent
        other.memory = memory or self._memory_of(other.agent)
        return other

    @property
    def _steps_alone(self) -> bool:
        """Whether `step` works."""
        return bool(self.env)

    def _memory_of(self, agent: BaseAgent) -> Memory:
        return agent.memory().for_env(self.spec)

    def _schedule_of(self, agent: BaseAgent) -> UpdateSchedule:
        return agent.update_schedule(self.spec.num_envs)

    def _update(self, state: TrainingState, updates: Tree, shared: bool = False) -> TrainingState:
        """Priorities change after the last update: XLA copies what a loop reads and writes."""
        memory, keys, start, indices = self.memory, state.keys, state.updates, self.shapes.indices
        prepared = memory.prepare(state.memory, keys.batch, start)

        def draw(turn: Array) -> Tree:
            count = start + turn
            batch_key = memory.batch_key(keys.batch, count)
            batch, index = memory.batch(prepared, batch_key, count, state.step)
            key = jax.random.fold_in(keys.update, count)
            if shared:
                batch = for_backend(self.agent.prepare)(state.agent, key, batch)
            return key, batch, self.schedule.step_of(count, state.step), index

        together = isinstance(updates, int) and updates > 1
        drawn = jax.vmap(draw)(jnp.arange(updates)) if together else None

        def update(turn: Array, so_far: Tree) -> Tree:
            (learned, means, noted), count = so_far, start + turn
            *inputs, index = jax.tree.map(lambda x: x[turn], drawn) if together else draw(turn)
            learned, report = for_backend(self.agent.update)(learned, *inputs)
            weight = 1 / jnp.minimum(count + 1, _SMOOTHING)
            means = {name: x + weight * (report.metrics[name] - x) for name, x in means.items()}
            if indices is not None:
                # Rows that no update reaches repeat the last one's, which changes no priority.
                later = jnp.expand_dims(jnp.arange(self.group) >= turn, 1)
                new = index.ravel(), report.errors.ravel().astype(jnp.float32)
                noted = jax.tree.map(lambda x, old: jnp.where(later, x[None], old), new, noted)
            return learned, means, noted

        noted = None
        if indices is not None:
            shape = self.group, indices.size
            noted = jnp.zeros(shape, indices.dtype), jnp.zeros(shape)
        first = state.agent, state.means, noted
        # XLA joins the scalar work of two updates in one launch.
        unroll = 2 if together and updates % 2 == 0 else None
        learned, means, noted = jax.lax.fori_loop(0, updates, update, first, unroll=unroll)
        if noted:
            state = state._replace(memory=memory.reprioritize(state.memory, *map(jnp.ravel, noted)))
        return state._replace(agent=learned, means=means, updates=start + updates)

    def _fastest_generator(self) -> str | None:
        """On a CPU, each draw from JAX's default generator is a loop, slow to compile and to run.

        A few distributions, such as Poisson's, work only with the default.
        """
        if not (self._steps_alone or self.agent.fast_keys) or jax.default_backend() != "cpu":
            return None
        parallel.mend_philox()
        self._generator = "philox4x32"
        if not self._steps_alone:
            return self._generator
        try:
            jax.eval_shape(lambda: self.step(self.init(jax.random.key(0))))
        except NotImplementedError:
            return None
        return self._generator


def remember(agent: BaseAgent, memory: Memory, stored: Tree, time_step: TimeStep) -> Tree:
    """Adds a time step to a memory, with the agent's own `reward` if it has one."""
    if not (checks.has_own_reward(agent) and isinstance(memory, RingMemory)):
        return memory.add(stored, time_step)
    # XLA copies an array that is read and then written. So the reward is filled in afterwards.
    stored = memory.add(stored, time_step._replace(reward=jnp.zeros_like(stored.ring.reward[0])))
    whole = time_step._replace(observation=memory.observation(stored, time_step))
    reward = agent.reward(*memory.previous(stored), whole)
    is_reset = jnp.expand_dims(time_step.first, range(1, reward.ndim))
    return memory.with_reward(stored, jnp.where(is_reset, 0, reward))
