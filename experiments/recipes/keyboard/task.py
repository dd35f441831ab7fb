"""A Scavenger study as a task for the shared loop."""

from typing import Any

import jax
import numpy as np

from agents.types import Tree
from experiments.recipes.keyboard.stages import Stages
from experiments.recipes.keyboard.study import Study
from experiments.runtime import arrays, devices, figures
from experiments.runtime.stopwatch import Stopwatch


class StudyTask:
    frames = None

    def __init__(self, study: Study, stopwatch: Stopwatch) -> None:
        self._study, self._time, run = study, stopwatch.time, study.run
        self._stages = Stages(study.stages, run.seed, run.num_seeds, run.log_every)
        self._check_memory()

    @property
    def step(self) -> int:
        return self._stages.step

    @property
    def updates(self) -> int:
        """Of one seed, over all its learners."""
        states = self._stages.states.values()
        return sum(int(state.updates[0]) for state in states if hasattr(state, "updates"))

    def allocate(self) -> None:
        self._stages.allocate()

    def adopt(self, policy: Tree) -> None:
        raise AssertionError("A study has no --init_from: it takes --keyboard or --phi.")

    def start(self) -> None:
        """Scavenger needs nothing started."""

    def advance(self) -> None:
        self._time("learning", self._stages.advance)

    def wait(self) -> None:
        jax.block_until_ready(self._stages.states)

    def close(self) -> None:
        """Scavenger holds nothing to free."""

    def metrics(self) -> dict[str, float]:
        return dict(self._stages.logged)

    def evaluate(self) -> dict[str, Any]:
        study, measured = self._study, self._stages.curves
        stages = [stage for stage in study.stages if stage.measure]
        curves = {s.name: figures.curve(s.points(), measured[s.name]) for s in stages}
        log_x = any(stage.learn for stage in stages)
        regressed = {
            name: kept["w"].tolist() for name, kept in self.policy().items() if "w" in kept
        }
        return {
            "regressed_w": regressed,
            "results": study.results({name: curve["mean"] for name, curve in curves.items()}),
            "figure": figures.figure(study.title, study.x_label, study.y_label, curves, log_x),
        }

    def protocol(self) -> dict[str, Any]:
        names = {*vars(self._study.arena), "max_episode_steps", "eval_episodes", "rewarder", "w"}
        used = {name: value for name, value in self._study.flat().items() if name in names}
        return {"env": "Scavenger", **used, "epsilon": 0}

    def policy(self) -> Tree:
        return self._stages.policy()

    def state(self) -> dict[str, np.ndarray]:
        return arrays.flatten(self._tree())

    def restore(self, state: dict[str, np.ndarray]) -> None:
        tree, stages = arrays.unflatten(self._tree(), state), self._stages
        stages.states = jax.device_put(tree["states"], stages.place)
        stages.curves, stages.done = jax.tree.map(np.array, tree["curves"]), int(tree["done"])

    def _tree(self) -> Tree:
        """Its names are part of the checkpoint format."""
        stages = self._stages
        return {"states": stages.states, "curves": stages.curves, "done": stages.done}

    def _check_memory(self) -> None:
        # Learning holds gradients besides the state, and saving holds a copy of it.
        size = 3 * devices.size(jax.eval_shape(self._stages.first_states))
        place = self._stages.place
        remedy = "Lower --num_seeds, --hidden_sizes or --arena_size."
        devices.check_fits("The networks", size // place.num_devices, place, remedy)
