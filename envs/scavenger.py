"""Scavenger (Barreto et al., 2019), as pure functions of one environment's state."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from agents import specs
from agents.observations import EnvSpec
from agents.settings import InputError, choose
from agents.types import TimeStep, Tree

REWARDERS = ("linear", "balanced", "sequential")
MOVES = ((0, 1), (0, -1), (-1, 0), (1, 0))


class State(NamedTuple):
    """`player` is (x, y). Object `i` is at `cells[i]`, and `kinds[i]` is −1 once it is taken."""

    player: Array
    cells: Array
    kinds: Array
    steps: Array
    score: Array


@dataclasses.dataclass(frozen=True)
class Scavenger:
    """A square arena with objects to take. Use `jax.vmap` for a batch.

    Cells with x = 0 or y = 0 are walls, and the arena wraps around, so they enclose it.
    The observation has `arena`, [size, size, kinds + 2], with a channel for each kind of object,
    the player and the walls; and `cumulants`, [kinds], the one-hot kind that was just taken.
    An episode ends only at its time limit, and `step` never begins the next.

    >>> env = Scavenger(w=(1, -1))
    >>> state, _ = env.from_layout(player=(3, 3), objects=[(4, 3, 1)])
    >>> state, step = env.step(state, 3)
    >>> float(step.reward), step.observation["cumulants"].tolist()
    (-1.0, [0.0, 1.0])

    Attributes:
        arena_size: Cells along a side, the wall included.
        num_channels: Kinds of object.
        max_steps: The time limit.
        num_objects: Objects at the start, each of a kind drawn with equal odds.
        egocentric: Roll the arena so that the player is at (0, 0).
        rewarder: What taking an object gives. "linear": its kind's weight. "balanced": +1 if no
            kind was more plentiful, else −1. "sequential": +1 if no lower-numbered kind is more
            plentiful afterwards, else −1.
        w: A weight for each kind, by default 1. Only "linear" has one.
    """

    action_meanings: ClassVar[tuple[str, ...]] = ("y + 1", "y - 1", "x - 1", "x + 1")
    num_actions: ClassVar[int] = len(MOVES)

    arena_size: int = 11
    num_channels: int = 2
    max_steps: int = 50
    num_objects: int = 10
    egocentric: bool = True
    rewarder: str = "linear"
    w: Sequence[float] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "rewarder", choose("rewarder", self.rewarder, REWARDERS))
        least = {"arena_size": 2, "num_channels": 1, "max_steps": 1, "num_objects": 0}
        for name, bound in least.items():
            if getattr(self, name) < bound:
                raise InputError(f"{name} must be at least {bound}, not {getattr(self, name)}.")
        if self.num_objects > (free := (self.arena_size - 1) ** 2 - 1):
            raise InputError(
                f"num_objects is {self.num_objects}, and an arena_size of {self.arena_size} leaves "
                f"{free} free cells besides the player's."
            )
        if self.w is None:
            return
        if self.rewarder != "linear":
            raise InputError(f"The {self.rewarder} rewarder has no w. Leave it out.")
        traced = any(isinstance(each, jax.core.Tracer) for each in jax.tree.leaves(self.w))
        w = jnp.asarray(self.w) if traced else np.asarray(self.w, float)
        if w.shape != (self.num_channels,):
            raise InputError(
                f"w needs one weight for each of the {self.num_channels} kinds of object "
                f"(num_channels), and it is {self.w}."
            )
        if not traced:
            # As a tuple it can be hashed, so the environment can be a static argument of `jit`.
            object.__setattr__(self, "w", tuple(w.tolist()))

    def spec(self) -> EnvSpec:
        """With `reset` and `step`, this makes it a `DeviceEnv`."""
        size, kinds = self.arena_size, self.num_channels
        seen = {"arena": specs.Array((size, size, kinds + 2)), "cumulants": specs.Array((kinds,))}
        return EnvSpec(observation=seen, num_actions=self.num_actions, name="Scavenger")

    def reset(self, key: Array) -> tuple[State, TimeStep]:
        """Puts the player and the objects on distinct free cells, at random."""
        side, (place_key, kind_key) = self.arena_size - 1, jax.random.split(key)
        places = jax.lax.top_k(jax.random.uniform(place_key, (side**2,)), self.num_objects + 1)[1]
        cells = jnp.stack(jnp.divmod(places, side), axis=1) + 1
        kinds = jax.random.randint(kind_key, (self.num_objects,), 0, self.num_channels)
        return self._begin(cells[0], cells[1:], kinds)

    def from_layout(self, player: Tree, objects: Tree) -> tuple[State, TimeStep]:
        """Starts with the player at (x, y), and any number of objects at (x, y, kind)."""
        player, objects = jnp.asarray(player, jnp.int32), jnp.asarray(objects, jnp.int32)
        if player.shape != (2,) or (objects.size and objects.shape[1:] != (3,)):
            raise InputError("A layout is a player (x, y) and a list of objects (x, y, kind).")
        objects = objects.reshape(-1, 3)
        cells, kinds = jnp.concatenate([player[None], objects[:, :2]]), objects[:, 2]
        if not isinstance(cells, jax.core.Tracer):
            self._check_layout(np.asarray(cells), np.asarray(kinds))
        return self._begin(player, cells[1:], kinds)

    def step(self, state: State, action: Tree, key: Tree = None) -> tuple[State, TimeStep]:
        """Moves the player: 0 is y + 1, 1 is y − 1, 2 is x − 1 and 3 is x + 1. It needs no key."""
        if not isinstance(action, jax.core.Tracer) and not 0 <= int(action) < self.num_actions:
            raise InputError(f"There is no action {action}: they are 0 to {self.num_actions - 1}.")
        player = jnp.clip(state.player + jnp.asarray(MOVES)[action], 1, self.arena_size - 1)
        here = (state.cells == player[None]).all(axis=1)
        objects = jax.nn.one_hot(state.kinds, self.num_channels)
        taken = (here[:, None] * objects).sum(axis=0)
        reward = (taken * self._worth(objects.sum(axis=0))).sum()
        kinds = jnp.where(here, -1, state.kinds)
        state = State(player, state.cells, kinds, state.steps + 1, state.score + reward)
        return state, self._time_step(state, taken, reward)

    def _worth(self, counts: Array) -> Array:
        """The reward for taking each kind, when there are `counts` of them."""
        if self.rewarder == "linear":
            return jnp.ones_like(counts) if self.w is None else jnp.asarray(self.w, jnp.float32)
        if self.rewarder == "balanced":
            return jnp.where(counts == counts.max(), 1.0, -1.0)
        lower = np.tri(self.num_channels, k=-1, dtype=bool)
        return jnp.where((lower & (counts[None] > counts[:, None] - 1)).any(axis=1), -1.0, 1.0)

    def _begin(self, player: Array, cells: Array, kinds: Array) -> tuple[State, TimeStep]:
        state = State(player, cells, kinds, jnp.zeros((), jnp.int32), jnp.zeros(()))
        return state, self._time_step(state, jnp.zeros(self.num_channels), jnp.zeros(()))

    def _time_step(self, state: State, cumulants: Array, reward: Array) -> TimeStep:
        seen, first = {"arena": self._arena(state), "cumulants": cumulants}, state.steps == 0
        step = TimeStep.transition(seen, reward, truncated=state.steps >= self.max_steps)
        return step._replace(first=first, new_game=first, score=state.score)

    def _arena(self, state: State) -> Array:
        size, kinds = self.arena_size, self.num_channels
        origin = state.player * self.egocentric
        x, y = ((jnp.concatenate([state.cells, state.player[None]]) - origin[None]) % size).T
        channel = jnp.append(state.kinds, kinds)
        wall_x, wall_y = -origin % size
        across, along, depth = np.indices((size, size, kinds + 2))
        walls = ((across == wall_x) | (along == wall_y)) & (depth == kinds + 1)
        return walls.astype(jnp.float32).at[x, y, channel].set(1, wrap_negative_indices=False)

    def _check_layout(self, cells: np.ndarray, kinds: np.ndarray) -> None:
        if bad := cells[((cells < 1) | (cells >= self.arena_size)).any(axis=1)].tolist():
            raise InputError(f"{bad[0]} is no free cell: x and y are 1 to {self.arena_size - 1}.")
        if len(np.unique(cells, axis=0)) < len(cells):
            raise InputError("The player and the objects each need a cell of their own.")
        if bad := kinds[(kinds < 0) | (kinds >= self.num_channels)].tolist():
            raise InputError(f"There is no kind {bad[0]}: they are 0 to {self.num_channels - 1}.")
