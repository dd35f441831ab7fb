"""An agent's state on every device, and the compiled call that updates it."""

import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from agents import copies
from agents.types import Report, Tree
from experiments.runtime import devices, kernels
from experiments.runtime.sharding import DataParallel, one_copy

# Logged metrics are means over about this many updates.
_SMOOTHING = 100
_REMEDY = "Lower --batch_size, or make the network smaller (as with --hidden_size)."

Update = Callable[[Tree, Array, Tree, Tree], tuple[Tree, Report]]


class LearnerState(NamedTuple):
    agent: Tree
    metrics: dict[str, Array]


def updated(
    update: Update, state: LearnerState, key: Array, batch: Tree, count: Tree, step: Tree
) -> tuple[LearnerState, Report]:
    """Makes the run's update number `count`. The report keeps the metrics that have no mean."""
    agent, report = update(state.agent, jax.random.fold_in(key, count), batch, step)
    weight, new = 1 / jnp.minimum(count + 1, _SMOOTHING), report.metrics
    means = {name: old + weight * (new[name] - old) for name, old in state.metrics.items()}
    unkept = {name: value for name, value in new.items() if name not in means}
    return LearnerState(agent, means), Report(unkept, report.errors)


class Learner:
    """Each update's key is made from the run's key and the update's number, so none is saved.

    Args:
        update: (state, key, batch, step) to the next state and a `Report`.
        metrics: The names in the report whose running means are kept.
        parallel: The devices.
        fused: Each call makes a stack of updates, in one compiled loop.
    """

    state: LearnerState

    def __init__(
        self,
        update: Update,
        metrics: Iterable[str],
        parallel: DataParallel,
        fused: bool = False,
    ) -> None:
        self._agent_update, self._names, self._parallel = update, list(metrics), parallel
        self._batch_place = parallel.sharding(int(fused))
        everywhere = parallel.sharding()
        self._update = kernels.jit(
            self._scan if fused else functools.partial(updated, update),
            donate_argnums=0,
            out_shardings=(everywhere, Report(everywhere, self._batch_place)),  # type: ignore[arg-type]
        )

    def allocate(self, init: Callable[[Array], Tree], seed: int, keys: int = 0) -> list[Array]:
        """Makes the first state. Returns `keys` further random keys, for the caller's own use."""

        def first(seed: Array) -> tuple[LearnerState, list[Array]]:
            init_key, *others = jax.random.split(jax.random.key(seed), keys + 2)
            return self._with_metrics(init(init_key)), others

        self.state, others = jax.jit(first, out_shardings=self._parallel.sharding())(seed)
        self.key = others.pop()
        return others

    def check_state_fits(self, agent_state: Tree) -> None:
        """Refuses a state, given as shapes, that could not be held and saved."""
        size, place, host = devices.size(agent_state), devices.first(), devices.first("cpu")
        # Saving copies the state, and Orbax holds the copy again while it compresses it.
        what, copies = "The network and its optimiser, while they are saved,", 2 + (place == host)
        devices.check_fits(what, copies * size, host, _REMEDY)
        devices.check_fits("The network and its optimiser", size, place, _REMEDY)

    def check_update_fits(self, batch: Tree, count: Tree, besides: int = 0) -> None:
        """Compiles the update for shapes like `batch`, and refuses it if memory would run out."""

        def placed(x: Tree) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=self._batch_place)

        lowered = self._update.lower(
            self.state, self.key, jax.tree.map(placed, batch), count, count
        )
        if use := lowered.compile().memory_analysis():
            # The next batch is gathered while this one is in use.
            needed = use.temp_size_in_bytes + 2 * devices.size(batch) // self._parallel.size
            self.check_scratch_fits(needed + besides)

    def check_scratch_fits(self, needed: int) -> None:
        devices.check_fits("An update", needed, devices.first(), _REMEDY)

    def update(self, batch: Tree, count: Tree, step: Tree) -> Report:
        """Makes the run's update number `count`, from 0. When fused, all have a first axis."""
        self.state, report = self._update(self.state, self.key, batch, count, step)
        return report

    def params(self) -> Tree:
        return one_copy(self.state.agent.params)

    def means(self) -> dict[str, float]:
        return {name: float(value) for name, value in self.state.metrics.items()}

    def restore(self, state: LearnerState) -> None:
        self.state = self._parallel.join(state)

    def adopt(self, params: Tree, with_params: Callable = copies.with_params) -> None:
        state = one_copy(self.state)
        self.restore(state._replace(agent=with_params(state.agent, params)))

    def _with_metrics(self, agent_state: Tree) -> LearnerState:
        return LearnerState(agent_state, {name: jnp.zeros(()) for name in self._names})

    def _scan(
        self, state: LearnerState, key: Array, batches: Tree, counts: Array, step: Tree
    ) -> tuple[LearnerState, Report]:
        def once(state: LearnerState, both: Tree) -> tuple[LearnerState, Report]:
            return updated(self._agent_update, state, key, *both)

        return jax.lax.scan(once, state, (batches, counts, step))
