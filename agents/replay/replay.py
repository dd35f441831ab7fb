"""Experience replay with n-step returns, uniform or prioritised (Schaul et al., 2016)."""

import abc
import dataclasses
from collections.abc import Callable
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp

from agents import schedules
from agents.observations import EnvSpec
from agents.replay import ring as rings
from agents.replay import sum_tree
from agents.replay.memory import RingMemory
from agents.settings import InputError
from agents.types import TimeStep, Tree
from agents.update_schedule import UpdateSchedule

# Errors are held within these, so that every transition can be drawn and no sum overflows.
_SMALLEST_ERROR, _LARGEST_ERROR = 1e-6, 1e6
_SPARE_DRAWS = 16


class Transition(NamedTuple):
    """A batch of moves. Each is worth `reward + discount * value(next_observation)`.

    `discount` includes the agent's own: γⁿ after n steps, or 0 if the return ended within them.
    `weight` scales a transition's loss; 0 leaves it out.
    """

    observation: Tree
    action: Tree
    reward: Tree
    discount: Tree
    next_observation: Tree
    weight: Tree = 1.0


class Lookahead(NamedTuple):
    """A `Transition`, and the K steps that follow its observation.

    Attributes:
        future_actions: Those taken at `observation` and after it, [batch, K, ...].
        future_observations: What each of them led to, [batch, K, ...].
        future_valid: False for each step after the end of the return, [batch, K].
    """

    observation: Tree
    action: Tree
    reward: Tree
    discount: Tree
    next_observation: Tree
    weight: Tree
    future_actions: Tree
    future_observations: Tree
    future_valid: Tree


class ReplayState(NamedTuple):
    """`priorities` is 0 wherever the ring holds no whole transition. A uniform replay has none."""

    ring: rings.Ring
    priorities: sum_tree.SumTree
    max_priority: jax.Array


@dataclasses.dataclass(frozen=True, kw_only=True)
class BaseReplay(RingMemory):
    """What replays of transitions and of sequences share.

    Attributes:
        capacity: Steps to keep, summed over environments.
        priority_exponent: α. 0 samples uniformly.
        importance_exponent: The β of `batch`. It rises to 1 over `anneal_steps`.
        learning_starts: Steps before the first update.
        update_period: Steps for each update.
    """

    size_setting: ClassVar[str] = "replay_capacity"
    wait_setting: ClassVar[str] = "learning_starts"

    capacity: int
    priority_exponent: float = 0.0
    importance_exponent: float = 1.0
    anneal_steps: int = 0
    learning_starts: int = 0
    update_period: int = 1

    @abc.abstractmethod
    def sample(
        self, state: ReplayState, key: jax.Array, importance_exponent: Tree = 1.0
    ) -> tuple[Tree, jax.Array]:
        """A batch, and its indices for `reprioritize`."""

    def for_env(self, env: EnvSpec, processes: int = 1) -> Self:
        share = super().for_env(env, processes)
        return dataclasses.replace(share, capacity=-(-self.capacity // processes))

    def batch(
        self, state: ReplayState, key: jax.Array, update: Tree, step: Tree
    ) -> tuple[Tree, Tree]:
        exponent = schedules.linear(self.importance_exponent, 1.0, self.anneal_steps, step)
        batch, index = self.sample(state, key, exponent, *self._horizon(update))
        return batch, index if self.priority_exponent else None

    def reprioritize(self, state: ReplayState, index: jax.Array, errors: jax.Array) -> ReplayState:
        """Gives sampled examples the priority |error|^α, kept finite and positive."""
        errors = jnp.clip(jnp.nan_to_num(jnp.abs(errors), nan=1), _SMALLEST_ERROR, _LARGEST_ERROR)
        still_held = sum_tree.get(state.priorities, index) > 0
        priority = still_held * errors**self.priority_exponent
        return state._replace(
            priorities=sum_tree.put(state.priorities, index, priority),
            max_priority=jnp.maximum(state.max_priority, priority.max()),
        )

    def _horizon(self, update: Tree) -> tuple[Tree, ...]:
        """Further arguments of `sample`."""
        return ()

    def _draw(
        self, state: ReplayState, key: jax.Array, importance_exponent: Tree
    ) -> tuple[jax.Array, jax.Array]:
        """Indices by priority, and their importance weights."""
        index = sum_tree.sample(state.priorities, key, self.batch_size)
        priority = sum_tree.get(state.priorities, index)
        # Only a replay with nothing in it gives a priority of 0.
        weight = jnp.where(priority > 0, (priority.min() / priority) ** importance_exponent, 0)
        return index, weight


@dataclasses.dataclass(frozen=True, kw_only=True)
class Replay(BaseReplay):
    """Call `add` with each time step, then `record` with the decision made on it.

    It has the attributes of `BaseReplay`, and these.

    Attributes:
        discount: γ.
        n_step: Rewards in a return. Fewer are summed when a reset step comes sooner.
        extras: Keep each whole decision. A batch is then a pair: transitions, and their decisions.
        lookahead: K. If it is not 0, the transitions are `Lookahead`s.
        horizon: From the number of an update to the n and the γ of its batch. n may not be above
            `n_step`.
    """

    discount: float
    n_step: int = 1
    extras: bool = False
    lookahead: int = 0
    horizon: Callable[[Tree], tuple[Tree, Tree]] | None = None

    def init(self, step: TimeStep, decision: Tree = None, carry: Tree = None) -> ReplayState:
        """An empty replay for time steps like `step`, and decisions like `decision`.

        Without one, each action is one integer, and there can be no `extras`.
        """
        envs = len(step.first)
        rows = -(-self.capacity // envs) + self._ahead + self.frame_stack - 1
        ring = rings.empty(step, rows, self.stack, decision, extras=self.extras)
        return ReplayState(ring, sum_tree.empty(rows * envs), jnp.ones(()))

    def update_schedule(self, num_envs: int) -> UpdateSchedule:
        whole = (self._ahead + 1) * num_envs
        start, period = self.learning_starts, self.update_period
        return UpdateSchedule(start=start, steps=period, not_before=whole)

    def add(self, state: ReplayState, step: TimeStep) -> ReplayState:
        ring = rings.add(state.ring, step, self.stack)
        if not self.priority_exponent:
            return state._replace(ring=ring)
        completed = ring.count - 1 - self._ahead
        # The oldest frame in this row's stack has just been overwritten.
        expired = ring.count - 2 + self.frame_stack
        # The action before a reset step was ignored, so it begins no transition.
        is_transition = (completed >= 0) & ~ring.first[(completed + 1) % ring.rows]
        row = jnp.stack([completed, expired]) % ring.rows
        index = row[:, None] * ring.envs + jnp.arange(ring.envs)[None]
        priority = jnp.concatenate([is_transition * state.max_priority, jnp.zeros(ring.envs)])
        priorities = sum_tree.put(state.priorities, index.ravel(), priority)
        return ReplayState(ring, priorities, state.max_priority)

    def sample(
        self,
        state: ReplayState,
        key: jax.Array,
        importance_exponent: Tree = 1.0,
        n_step: Tree = None,
        discount: Tree = None,
    ) -> tuple[Tree, jax.Array]:
        """A batch, and its indices for `reprioritize`. n and γ are by default the replay's own.

        Weights are priority^-β, scaled so that the largest in the batch is 1.
        """
        if isinstance(n_step, int) and not 1 <= n_step <= self.n_step:
            raise InputError(f"This replay's returns have 1 to {self.n_step} steps, not {n_step}.")
        ring = state.ring
        if self.priority_exponent:
            index, weight = self._draw(state, key, importance_exponent)
        else:
            index, weight = self._uniform(ring, key)
        row, env = index // ring.envs, index % ring.envs
        reward, discount, length = self._returns(ring, row, env, n_step, discount)
        batch: Tree = Transition(
            observation=rings.observations(ring, row, env, self.stack),
            action=ring.action[row, env],
            reward=reward,
            discount=discount,
            next_observation=rings.observations(ring, row + length, env, self.stack),
            weight=weight,
        )
        if self.lookahead:
            batch = Lookahead(*batch, *self._future(ring, row, env))
        return (batch, rings.take(ring, ring.decision, row, env)) if self.extras else batch, index

    @property
    def _ahead(self) -> int:
        """The rows that a transition needs after its own."""
        return max(self.n_step, self.lookahead)

    def _horizon(self, update: Tree) -> tuple[Tree, ...]:
        return self.horizon(update) if self.horizon else ()

    def _future(self, ring: rings.Ring, row: jax.Array, env: jax.Array) -> Tree:
        rows, envs = row[:, None] + jnp.arange(self.lookahead)[None], env[:, None]
        seen = rings.observations(ring, rows.ravel() + 1, env.repeat(self.lookahead), self.stack)
        first, discount = rings.take(ring, (ring.first, ring.discount), rows + 1, envs)
        ended = jnp.pad(discount[:, :-1] == 0, ((0, 0), (1, 0)))
        return (
            rings.take(ring, ring.action, rows, envs),
            jax.tree.map(lambda x: x.reshape(*rows.shape, *x.shape[1:]), seen),
            jnp.cumsum(first | ended, axis=1) == 0,
        )

    def _returns(
        self, ring: rings.Ring, row: jax.Array, env: jax.Array, n: Tree, gamma: Tree
    ) -> Tree:
        """The discounted sum of up to `n` rewards, the discount after it, and their count."""
        gamma = self.discount if gamma is None else gamma

        def add(so_far: Tree, step: Tree) -> tuple[Tree, None]:
            (total, discount, length, going), (reward, continues, first) = so_far, step
            going &= ~first if n is None else ~first & (length < n)
            total += jnp.expand_dims(going * discount, range(1, reward.ndim)) * reward
            discount *= jnp.where(going, gamma * continues, 1)
            return (total, discount, length + going, going), None

        ahead = row[None] + 1 + jnp.arange(self.n_step)[:, None], env[None]
        steps = rings.take(ring, (ring.reward, ring.discount, ring.first), *ahead)
        start = jnp.zeros_like(steps[0][0]), jnp.ones(len(row)), jnp.zeros_like(row), row >= 0
        return jax.lax.scan(add, start, steps, unroll=10)[0][:3]

    def _uniform(self, ring: rings.Ring, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Indices of transitions, and weights that are 1 unless no transition was found.

        The action before a reset step begins no transition. Such draws are passed over: spare
        ones take their places, and if those run out, the batch repeats itself.
        """
        oldest = jnp.maximum(ring.count - ring.rows + self.frame_stack - 1, 0)
        held = jnp.maximum(ring.count - self._ahead - oldest, 0)
        # Even where every other step is a reset, the spare draws are seldom too few.
        draws = jax.random.bits(key, (2 * self.batch_size + _SPARE_DRAWS,), jnp.uint32)
        slot = (draws % jnp.maximum(held * ring.envs, 1).astype(jnp.uint32)).astype(jnp.int32)
        row, env = oldest + slot // ring.envs, slot % ring.envs
        valid = (held > 0) & ~ring.first[(row + 1) % ring.rows, env]
        found, rank = valid.sum(), jnp.where(valid, jnp.cumsum(valid) - 1, len(valid))
        index = jnp.zeros_like(slot).at[rank].set(row % ring.rows * ring.envs + env, mode="drop")
        chosen = index[jnp.arange(self.batch_size) % jnp.maximum(found, 1)]
        return chosen, jnp.full(self.batch_size, found > 0, jnp.float32)
