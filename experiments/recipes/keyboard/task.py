"""A Scavenger study as a task for the shared loop."""

from typing import Any

import jax
import numpy as np

from agents.types import Tree
from experiments.formats import figures
from experiments.hardware import devices
from experiments.recipes.keyboard.stages import Stages
from experiments.recipes.keyboard.study import Study
from experiments.storage import arrays
from experiments.training.driver import Driver
from experiments.training.stopwatch import Stopwatch


class StudyTask(Stages, Driver):
    def __init__(self, study: Study, stopwatch: Stopwatch) -> None:
        self._study, self._time, run = study, stopwatch.time, study.run
        super().__init__(study.stages, run.seed, run.num_seeds, run.log_every)
        self._check_memory()

    @property
    def updates(self) -> int:
        """Of one seed, over all its learners."""
        return sum(int(x.updates[0]) for x in self.states.values() if hasattr(x, "updates"))

    def advance(self) -> None:
        self._time("learning", super().advance)

    def wait(self) -> None:
        jax.block_until_ready(self.states)

    def metrics(self) -> dict[str, float]:
        return dict(self.logged)

    def evaluate(self) -> dict[str, Any]:
        study, measured = self._study, self.curves
        stages = [stage for stage in study.stages if stage.measure]
        curves = {s.name: figures.curve(s.points(), measured[s.name]) for s in stages}
        log_x = any(stage.learn for stage in stages)
        regressed = {name: x["w"].tolist() for name, x in self.policy().items() if "w" in x}
        return {
            "regressed_w": regressed,
            "results": study.results({name: curve["mean"] for name, curve in curves.items()}),
            "figure": figures.figure(study.title, study.x_label, study.y_label, curves, log_x),
        }

    def protocol(self) -> dict[str, Any]:
        names = {*vars(self._study.arena), "max_episode_steps", "eval_episodes", "rewarder", "w"}
        used = {name: value for name, value in self._study.flat().items() if name in names}
        return {"env": "Scavenger", **used, "epsilon": 0}

    def state(self) -> dict[str, np.ndarray]:
        return arrays.flatten(self._tree())

    def restore(self, state: dict[str, np.ndarray]) -> None:
        tree = arrays.unflatten(self._tree(), state)
        self.states = jax.device_put(tree["states"], self.place)
        self.curves = jax.tree.map(np.array, tree["curves"])
        self.skip_to(int(tree["done"]))

    def _tree(self) -> Tree:
        """Its names are part of the checkpoint format."""
        return {"states": self.states, "curves": self.curves, "done": self.done}

    def _check_memory(self) -> None:
        # Learning holds gradients besides the state, and saving holds a copy of it.
        size = 3 * devices.size(jax.eval_shape(self.first_states))
        remedy = "Lower --num_seeds, --hidden_sizes or --arena_size."
        devices.check_fits("The networks", size // self.place.num_devices, self.place, remedy)
