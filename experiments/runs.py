"""Training and trained policies, for notebooks and scripts."""

import dataclasses
import os
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from jax import Array

from agents.agent import RecurrentAgent, outputs
from agents.observations import checked
from agents.settings import InputError
from agents.types import Tree
from experiments.recipes import catalog
from experiments.recipes.experiment import Experiment
from experiments.recipes.online import shapes
from experiments.recipes.online.program import OnlineProgram
from experiments.recipes.online.stored import Stored
from experiments.runtime.checkpoints import Checkpoints
from experiments.runtime.loop import OnMetrics
from experiments.runtime.metrics import read_metrics
from experiments.runtime.run_folder import RunFolder

__all__ = ["Experiment", "Run", "load_run", "train"]

_COMMAND_LINE_ONLY = ("show_config", "cluster", "coordinator")


@dataclasses.dataclass(frozen=True)
class Run:
    """A policy from a run folder. Its functions are pure, and take a batch of observations.

    They take the inputs of the agent's `tasks` by name, which by default are those of the first.
    For a `RecurrentAgent` they take a `Context` after the observations, and also return the carry.

    Attributes:
        config: Every setting of the run, by the name of its flag.
        step: When the policy was saved.
        params: The agent's parameters, as NumPy arrays.
        q_values: (params, observations) to each action's value, [batch, actions].
        policy: (params, observations) to the actions of evaluation, [batch].
        agent: What `make_agent` returned.
        path: The run's folder.
    """

    config: dict[str, Any]
    step: int
    params: Tree = dataclasses.field(repr=False)
    q_values: Callable[..., Array] = dataclasses.field(repr=False)
    policy: Callable[..., Array] = dataclasses.field(repr=False)
    agent: Any = dataclasses.field(default=None, repr=False)
    path: Path = Path()

    @property
    def summary(self) -> dict[str, Any]:
        """What `summary.json` holds now. It is empty unless the run has finished."""
        return RunFolder(self.path).summary()

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """The lines of `metrics.jsonl`."""
        return read_metrics(self.path)


def train(
    experiment: catalog.AnyExperiment, /, *, on_metrics: OnMetrics | None = None, **flags: Any
) -> Run:
    """Trains, or resumes if the folder holds the same run, and returns the best policy.

    An interrupt saves the run, and then raises `KeyboardInterrupt`. A mistake raises `InputError`.

    Args:
        experiment: An `Experiment`, its file, or the name of a built-in command, such as "dqn".
        on_metrics: Is called with each new line of `metrics.jsonl`. Its errors stop the run.
        flags: That command's flags, as in `env="Acrobot-v1", workdir="runs/a"`.
    """
    began, program = time.time(), catalog.find(experiment)
    if names := [name for name in _COMMAND_LINE_ONLY if flags.get(name)]:
        raise InputError(f"{names[0]} works only on the command line, as --{names[0]}.")
    if not (on_metrics is None or callable(on_metrics)):
        raise InputError(f"on_metrics must be a function of one line, not {on_metrics!r}.")
    request = program.request({name: x for name, x in flags.items() if x is not None})
    path, stopped_by = program.train(request, began, on_metrics)
    if stopped_by:
        signal.raise_signal(stopped_by)
        raise KeyboardInterrupt
    program = program.for_preset(request.recipe.preset)
    if isinstance(program, OnlineProgram):
        return _run(program.load(path, seed_index=0), path)

    def elsewhere(*_: Tree) -> NoReturn:
        raise InputError(f"To use the policy of {path}, load it with {program.loader}.")

    step, params = Checkpoints(path).load_policy()
    return Run(request.recipe.flat(), step, params, elsewhere, elsewhere, None, path.absolute())


def load_run(
    path: str | os.PathLike[str],
    checkpoint: str | int = "best",
    *,
    experiment: catalog.AnyExperiment | None = None,
    seed_index: int | None = None,
) -> Run:
    """Loads a policy on any machine, whatever devices wrote it. The replay is not read.

    Args:
        path: The run's folder.
        checkpoint: "best", "latest" or a step.
        experiment: For a run of your own `Experiment`: that object, or its file.
        seed_index: In a run of many seeds, which one, from 0. By default the first.
    """
    return _run(catalog.load(path, checkpoint, experiment, seed_index), RunFolder(path).path)


def _run(stored: Stored, path: Path) -> Run:
    agent: Any = stored.agent

    def output(name: str) -> Callable[..., Tree]:
        def function(params: Tree, observation: Tree, *context: Tree, **task: Tree) -> Tree:
            seen = checked(stored.env.observation, observation)
            result = agent.policy(params, seen, *context, **shapes.batched_task(agent, seen, task))
            chosen, *carry = result if isinstance(agent, RecurrentAgent) else (result,)
            if name not in outputs(chosen):
                raise InputError(f"This agent's policy gives no {name}. Use run.policy.")
            return (outputs(chosen)[name], *carry) if carry else outputs(chosen)[name]

        return function

    functions = output("q_values"), output("action")
    return Run(stored.recipe.flat(), stored.step, stored.params, *functions, agent, path.absolute())
