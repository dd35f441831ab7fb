"""A study as stages that run one after another, each for all seeds at once under `vmap`."""

import dataclasses
import functools
import itertools
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from agents.types import Tree
from experiments.hardware import devices

# Each stage's state, by its name, for one seed.
States = dict[str, Tree]

# Episodes of all seeds in one compiled call. A stop signal waits for the call.
_EPISODES_AT_ONCE = 2_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Stage:
    """Something to learn, to measure, or both. Its functions are for one seed.

    Attributes:
        name: Of its state, its curve and its random numbers.
        init: A key to its first state.
        given: In place of `init`, a state that was saved, with a first axis of seeds.
        keep: The states to what a saved policy holds of this one.
        learn: (states, key, episodes) to its next state and a number to log, over `episodes`
            episodes. That is `round_size`, or what is left in the last round.
        metric: The name of that number, after the stage's own.
        episodes: How many it learns from.
        steps: Steps in one of them; or, if it only measures, in one measurement.
        measure: (states, key, point) to its curve's value. `point` counts along `x`.
        x: Where a stage that does not learn is measured. By default once. One that
            learns is measured after 1, 2, 3, 5, 7, 10, 20... episodes and at its end.
    """

    name: str
    init: Callable[[Array], Tree] = lambda key: None
    given: Tree = None
    keep: Callable[[States], Tree] | None = None
    learn: Callable[[States, Array, int], tuple[Tree, Array]] | None = None
    round_size: int = 1
    metric: str = "return"
    episodes: int = 0
    steps: int = 0
    measure: Callable[[States, Array, Array], Array] | None = None
    x: Sequence[float | str] | None = None

    def points(self) -> Sequence[float | str] | None:
        if not (self.learn and self.measure):
            return self.x
        spaced = (digit * 10**power for power in range(10) for digit in (1, 2, 3, 5, 7))
        earlier = (n for n in spaced if n < self.episodes and n % self.round_size == 0)
        return [*earlier, self.episodes]


class _Piece(NamedTuple):
    """Learning from a range of episodes, and then the measurement of a point, if any."""

    stage: Stage
    episodes: range
    point: int | None

    @property
    def steps(self) -> int:
        return self.stage.steps * (len(self.episodes) if self.stage.learn else 1)


def total_steps(stages: Sequence[Stage]) -> int:
    return sum(s.steps * (s.episodes if s.learn else len(s.x or [0])) for s in stages)


class Stages:
    """Each random choice has a key from the seed, the stage's name and the episode's count.

    So a stage gives the same result in any study, however its episodes are cut into calls.

    Attributes:
        states: Each stage's, with a first axis of seeds.
        place: Those seeds' devices.
        curves: Each measuring stage's, [seeds, points].
        done: The pieces of work that `advance` has done.
        logged: The last piece's number to log, by its name.
    """

    def __init__(
        self, stages: Sequence[Stage], seed: int, num_seeds: int, steps_at_once: int = 2**31
    ) -> None:
        self._stages, self._seed, self._num_seeds = stages, seed, num_seeds
        self._pieces = [piece for stage in stages for piece in self._cut(stage, steps_at_once)]
        self._steps = [0, *itertools.accumulate(piece.steps for piece in self._pieces)]
        self._learn = {
            s.name: jax.jit(functools.partial(_learn, s), static_argnums=4, donate_argnums=0)
            for s in stages
        }
        self._measure = {
            s.name: jax.jit(jax.vmap(s.measure, (0, 0, None))) for s in stages if s.measure
        }
        self.place = devices.by_seed(num_seeds)
        self.done, self.step, self.logged = 0, 0, dict[str, float]()

    @property
    def finished(self) -> bool:
        return self.done == len(self._pieces)

    def first_states(self) -> States:
        def first(stage: Stage) -> Tree:
            if stage.given is not None:
                return stage.given
            return jax.jit(jax.vmap(stage.init))(self._keys(stage, "init"))

        return {stage.name: first(stage) for stage in self._stages}

    def allocate(self) -> None:
        self.states = jax.device_put(self.first_states(), self.place)
        self.curves = {
            stage.name: np.zeros((self._num_seeds, len(stage.points() or [0])), np.float32)
            for stage in self._stages
            if stage.measure
        }

    def advance(self) -> None:
        stage, episodes, point = self._pieces[self.done]
        self.logged = {}
        if episodes:
            size = min(stage.round_size, len(episodes))
            own, keys = self.states.pop(stage.name), self._keys(stage, "learn")
            bounds = np.array([episodes.start, len(episodes) // size])
            own, number = self._learn[stage.name](own, self.states, keys, bounds, size)
            self.states[stage.name] = own
            self.logged = {f"{stage.name}_{stage.metric}": float(number)}
        if point is not None:
            values = self._measure[stage.name](self.states, self._keys(stage, "measure"), point)
            self.curves[stage.name][:, point] = values
        self.skip_to(self.done + 1)

    def skip_to(self, done: int) -> None:
        self.done, self.step = done, self._steps[done]

    def policy(self) -> Tree:
        """What each stage keeps, with a first axis of seeds."""
        return {s.name: jax.vmap(s.keep)(self.states) for s in self._stages if s.keep}

    def _keys(self, stage: Stage, purpose: str) -> Array:
        # All curves are measured on the same episodes, which makes their differences less noisy.
        label = purpose if purpose == "measure" else f"{stage.name} {purpose}"
        return _keys(self._seed, np.uint32(zlib.crc32(label.encode())), self._num_seeds)

    def _cut(self, stage: Stage, steps_at_once: int) -> Iterator[_Piece]:
        if not stage.learn:
            points = range(len(stage.x or [0]) if stage.measure else 0)
            yield from (_Piece(stage, range(0), point) for point in points)
            return
        size, end = stage.round_size, stage.episodes
        most = min(_EPISODES_AT_ONCE // self._num_seeds, steps_at_once // stage.steps)
        marks = {int(n): point for point, n in enumerate(stage.points() or ())}
        stops = {*range(0, end, max(most // size, 1) * size), end - end % size, end, *marks}
        for start, stop in itertools.pairwise(sorted(stops)):
            yield _Piece(stage, range(start, stop), marks.get(stop))


@functools.partial(jax.jit, static_argnums=2)
def _keys(seed: int, label: Tree, num_seeds: int) -> Array:
    key = jax.random.fold_in(jax.random.key(seed), label)
    return jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(num_seeds))


def _learn(
    stage: Stage, own: Tree, others: States, keys: Array, bounds: Array, size: int
) -> tuple[Tree, Array]:
    """Rounds of `size` episodes. Their start and number are traced, so that this compiles once."""
    start, rounds = bounds

    def one_seed(own: Tree, others: States, key: Array) -> tuple[Tree, Array]:
        def one_round(index: Array, carry: tuple[Tree, Array]) -> tuple[Tree, Array]:
            assert stage.learn
            round_key = jax.random.fold_in(key, start + index * size)
            own, number = stage.learn(others | {stage.name: carry[0]}, round_key, size)
            return own, carry[1] + number / rounds

        return jax.lax.fori_loop(0, rounds, one_round, (own, jnp.zeros(())))

    own, numbers = jax.vmap(one_seed)(own, others, keys)
    return own, numbers.mean()
