"""A training's state on the run's devices, and its compiled `learn`."""

import jax
import jax.numpy as jnp
import numpy as np

from agents import checks
from agents.agent import BaseAgent
from agents.replay.handed import Handed, Handover
from agents.settings import InputError
from agents.training import Training, TrainingState
from agents.types import Tree
from experiments.hardware import devices, hosts, kernels
from experiments.hardware.sharding import DataParallel, one_copy
from experiments.storage import arrays

_REMEDY = "Lower --batch_size, or make the network smaller (as with --hidden_size)."


class Learner:
    """Every device has the whole agent, and a slice of each batch that it is handed.

    A method's `known` and `shared` say what `learn` is compiled for: exactly so many updates, or 0
    for any number, and whether they share the agent's `prepare`.

    Attributes:
        places: The sharding of each part of the `state`.
    """

    state: TrainingState

    def __init__(self, training: Training, parallel: DataParallel) -> None:
        self.training, self._parallel = training, parallel
        whole, by_env, by_example = map(parallel.sharding, (None, 0, 1))
        places: Tree = TrainingState._make([whole] * len(TrainingState._fields))
        if isinstance(training.memory, Handed):
            handover = Handover(by_example, whole, by_example, by_env, by_env)  # type: ignore[arg-type]
            places = places._replace(memory=handover, past=by_env)
            self._check_divides(training.memory.batch_shapes)
        self.places = places
        self._learn = kernels.jit(
            self._learned, donate_argnums=0, static_argnums=(2, 3), out_shardings=places
        )

    def allocate(self, seed: int, known: int = 0, shared: bool = False) -> None:
        """Makes the first state, and compiles `learn`. It is refused if memory would run out."""

        def init(seed: jax.Array) -> TrainingState:
            return self.training.init(jax.random.key(seed))

        self.state = jax.jit(init, out_shardings=self.places)(seed)
        is_handed = isinstance(self.training.memory, Handed)
        with hosts.together():
            updates = np.int32(0) if is_handed else None
            compiled = self._learn.lower(self.state, updates, known, shared).compile()
            needed = getattr(compiled.memory_analysis(), "temp_size_in_bytes", 0)
            # The next batches are gathered while these are in use.
            needed += is_handed and devices.size(self.state.memory) // self._parallel.size
            devices.check_fits("An update", needed, devices.first(), _REMEDY)

    def learn(self, known: int, shared: bool) -> TrainingState:
        """Makes the updates that are due."""
        self.state = self._learn(self.state, None, known, shared)
        return self.state

    def learn_from(self, batches: Tree, updates: int, known: int = 0, shared: bool = False) -> Tree:
        """Learns from the first of a stack of this process's batches. Returns their errors."""
        handed = self.state.memory._replace(batches=self._parallel.join(batches, 1))
        self.state = self._learn(
            self.state._replace(memory=handed), np.int32(updates), known, shared
        )
        return self._parallel.own(self.state.memory.errors, 1)

    def params(self) -> Tree:
        return one_copy(self.training.agent.policy_params(self.state.agent))

    def means(self) -> dict[str, float]:
        return {name: float(value) for name, value in self.state.means.items()}

    def adopt(self, policy: Tree) -> None:
        agent = with_policy(self.training.agent, one_copy(self.state.agent), policy)
        self.state = self.state._replace(agent=self._parallel.join(agent))

    def saved(self) -> Tree:
        """What is the same in every process. Its names are part of the checkpoint format."""
        return {"agent": self.state.agent, "metrics": self.state.means}

    def restore(self, saved: Tree, step: int) -> None:
        counts = np.int32(step), np.int32(self.training.schedule.due(step))
        whole = self._parallel.join((saved["agent"], saved["metrics"], *counts))
        agent, means, now, updates = whole
        self.state = self.state._replace(agent=agent, means=means, step=now, updates=updates)

    def _learned(
        self, state: TrainingState, updates: Tree, known: int, shared: bool
    ) -> TrainingState:
        training = self.training
        if isinstance(training.memory, Handed):
            state = state._replace(memory=state.memory._replace(first=state.updates))
            if training.shapes.decision is None:
                # An agent that never acts has seen the steps of its batches.
                state = state._replace(step=(state.updates + updates) * training.spec.num_envs)
            known = 1 if training.memory.count == 1 else known
        return training.learn(state, known or updates, shared)[0]

    def _check_divides(self, batch: Tree) -> None:
        for x in jax.tree.leaves(batch):
            if not x.shape or x.shape[0] % self._parallel.size:
                raise InputError(
                    f"A batch of {list(x.shape)} does not divide over {self._parallel.size} "
                    "devices. Change its size, or use fewer with --num_devices."
                )


def check_fits(training: Training) -> None:
    size, place, host = devices.size(training.shapes.state), devices.first(), devices.first("cpu")
    # Saving copies the state, and Orbax holds the copy again while it compresses it.
    what, copies = "The network and its optimiser, while they are saved,", 2 + (place == host)
    devices.check_fits(what, copies * size, host, _REMEDY)
    devices.check_fits("The network and its optimiser", size, place, _REMEDY)


def with_policy(agent: BaseAgent, state: Tree, policy: Tree) -> Tree:
    """An agent's first state, with stored parameters. No two arrays share a buffer to donate."""
    new = agent.with_params(state, arrays.unflatten(state.params, arrays.flatten(policy)))
    new = jax.tree.map(jnp.array, new)
    checks.check_same("with_params", "state", state, new)
    return new
