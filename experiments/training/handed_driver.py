"""The driver for batches that are made outside the training's state: it calls `learn` alone."""

import abc

import jax
import numpy as np

from agents.agent import BaseAgent
from agents.observations import EnvSpec
from agents.training import Training
from agents.types import Tree
from experiments.hardware.sharding import DataParallel
from experiments.storage import arrays
from experiments.training.driver import Driver
from experiments.training.learner import Learner, check_fits
from experiments.training.stopwatch import Stopwatch


class HandedDriver(Driver):
    """A subclass supplies the batches and the evaluation.

    Args:
        agent: Its memory is a `Handed`, with the shapes of a batch.
        batch_steps: The steps in a batch, by which each update advances the run.

    Attributes:
        cursor: Where this process is in its data.
    """

    def __init__(
        self,
        agent: BaseAgent,
        batch_steps: int,
        cursor: np.ndarray,
        seed: int,
        stopwatch: Stopwatch,
    ) -> None:
        self._batch_steps, self._seed, self._time = batch_steps, seed, stopwatch.time
        self._parallel, self.cursor, self.step = DataParallel(), cursor, 0
        training = Training(agent, EnvSpec(observation={}, num_envs=batch_steps))
        check_fits(training)
        self._learner = Learner(training, self._parallel)

    @abc.abstractmethod
    def next_batch(self) -> tuple[Tree, np.ndarray]:
        """This process's share of it, and the `cursor` after it."""

    @property
    def updates(self) -> int:
        return self.step // self._batch_steps

    def allocate(self) -> None:
        self._learner.allocate(self._seed)

    def adopt(self, policy: Tree) -> None:
        self._learner.adopt(policy)

    def advance(self) -> None:
        """One update. Its batch is gathered while the last one runs."""
        batch, cursor = self._time("sampling", self.next_batch)
        self.wait()
        self._time("learning", self._learn, jax.tree.map(lambda x: x[None], batch))
        self.cursor, self.step = cursor, self.step + self._batch_steps

    def wait(self) -> None:
        jax.block_until_ready(self._learner.state)

    def policy(self) -> Tree:
        return self._learner.params()

    def state(self) -> dict[str, np.ndarray]:
        return arrays.flatten(self._tree())

    def restore(self, state: dict[str, np.ndarray]) -> None:
        tree = arrays.unflatten(self._tree(), state)
        self.cursor, self.step = tree["data"], int(tree["step"])
        self._learner.restore(tree["learner"], self.step)

    def _learn(self, batches: Tree) -> Tree:
        self._learner.learn_from(batches, 1)
        return self._learner.state

    def _tree(self) -> Tree:
        """Its names are part of the checkpoint format."""
        return {"learner": self._learner.saved(), "data": self.cursor, "step": np.array(self.step)}
