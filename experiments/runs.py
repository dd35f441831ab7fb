"""Training and trained policies, for notebooks and scripts."""

import dataclasses
import functools
import io
import os
import signal
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from jax import Array

from agents import actions, checks
from agents.agent import RecurrentAgent, outputs
from agents.networks import features
from agents.observations import checked
from agents.settings import Config, InputError, suggest
from agents.types import Tree
from envs.datasets.episodes import Episodes
from experiments.formats import exporting
from experiments.recipes import catalog
from experiments.recipes.experiment import Experiment
from experiments.settings import entry
from experiments.settings.commands import Evaluation, Opening
from experiments.storage.checkpoints import Checkpoints
from experiments.storage.datasets import load_data
from experiments.storage.metrics import read_metrics
from experiments.storage.run_folder import RunFolder, local
from experiments.storage.shared import opened
from experiments.storage.shared import write as write_shared
from experiments.training import inspecting
from experiments.training.agent_program import AgentProgram
from experiments.training.inspecting import Checkpoint
from experiments.training.loop import OnMetrics
from experiments.training.program import Program
from experiments.training.stored import Stored

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["Experiment", "Run", "load_data", "load_run", "plot", "train"]

_COMMAND_LINE_ONLY = ("show_config", "cluster", "coordinator")


class _Origin(NamedTuple):
    """What opens a run's policy again. `env` is set only if the caller has named its module."""

    program: Program
    seed_index: int | None = None
    env: str = ""
    stored: Stored | None = None
    checkpoint: str | int = "best"
    file: str = ""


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
        policy: (params, observations) to the actions of evaluation, [batch, ...].
        agent: What `make_agent` returned.
        path: The run's folder. For a `.qdeck` file it is a temporary one.
    """

    config: dict[str, Any]
    step: int
    params: Tree = dataclasses.field(repr=False)
    q_values: Callable[..., Array] = dataclasses.field(repr=False)
    policy: Callable[..., Array] = dataclasses.field(repr=False)
    agent: Any = dataclasses.field(repr=False)
    path: Path
    _origin: _Origin = dataclasses.field(repr=False)

    @property
    def summary(self) -> dict[str, Any]:
        """What `summary.json` holds now. It is empty unless the run has finished."""
        return RunFolder(self.path).summary()

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """The lines of `metrics.jsonl`."""
        return read_metrics(self.path)

    def state(self, checkpoint: str | int | None = None, memory: bool = True) -> Checkpoint:
        """The whole training state, with the agent's target network and optimiser.

        Args:
            checkpoint: "latest" or a step. By default the step that `load_run` was given, or else
                the latest: of its best checkpoint, a run may have kept only the policy.
            memory: Also read the replay or rollout buffer.
        """
        return inspecting.state(*self._saved(checkpoint), memory)

    def replay(self, checkpoint: str | int | None = None) -> Episodes:
        """The episodes in the replay of a checkpoint, which is chosen as for `state`."""
        return inspecting.replay(*self._saved(checkpoint))

    def features(self, params: Tree, observation: Tree, *context: Tree, **task: Tree) -> Tree:
        """What each layer of the policy's network gives, by name, from first to last.

        It takes what `policy` takes. The layers are the network's Linen or Haiku modules.
        """
        with features.captured() as outputs:
            self.policy(params, observation, *context, **task)
        if not outputs:
            raise InputError("This policy calls no Linen or Haiku module, so it has no layers.")
        return outputs

    @entry.naming_flags()
    def evaluate(self, **flags: Any) -> dict[str, Any]:
        """Plays new games with the policy saved at `step`, as `experiments.evaluate` does.

        Args:
            flags: That command's flags, as in `episodes=1, video="game.mp4"`.

        Returns:
            What the command prints, with `mean_return` and each game's score in `returns`.
        """
        program = self._origin.program
        shared, own = self._split("evaluate", flags, Evaluation(), program.evaluate_flags)
        evaluation = Evaluation(**shared)
        return program.score(evaluation, own) | {"seed": evaluation.seed}

    @entry.naming_flags()
    def export(
        self,
        output: str | os.PathLike[str],
        format: str | None = None,
        overwrite: bool = False,
        *,
        tolerance: float = 1e-4,
        opset: int | None = None,
        **flags: Any,
    ) -> float:
        """Writes the policy saved at `step` and checks the file, as `experiments.export` does.

        It is a SavedModel, unless `format` or the suffix of `output` is onnx, tflite or qdeck. The
        arguments are that command's flags. It returns the file's largest difference from JAX.
        """
        program, path = self._origin.program, local(output)
        shared, own = self._split("export", flags, Opening(), program.export_flags)
        format = exporting.choose_format(format, path, otherwise="saved_model")
        if format == exporting.SHARED:
            if opset is not None or tolerance != 1e-4 or flags:
                raise InputError("A .qdeck file takes no options but overwrite. Leave them out.")
            source = self._origin.file or self.path
            write_shared(source, str(self.step), self._origin.seed_index, path, overwrite)
            return 0.0
        exporting.check_request(format, path, overwrite, opset)
        model = program.model(Opening(**shared), format, own)
        return exporting.export(
            model, format, path, overwrite=overwrite, tolerance=tolerance, opset=opset
        )

    def _saved(self, checkpoint: str | int | None) -> tuple[Stored, Path, str | int, int]:
        origin = self._origin
        if not origin.stored:
            raise InputError(f"{self.path} is from {origin.program.name}, and is no agent's run.")
        own = "latest" if origin.checkpoint == "best" else self.step
        which = own if checkpoint is None else checkpoint
        return origin.stored, self.path, which, origin.seed_index or 0

    def _split(
        self, method: str, flags: dict[str, Any], shared: Config, own: Config
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The values for `shared` and for the program's `own` flags that choose this policy."""
        is_online = isinstance(self._origin.program, AgentProgram)
        fixed = {"run", "checkpoint", "experiment", "seed_index" if is_online else "env"}
        known = [name for name in (*vars(shared), *vars(own)) if name not in fixed]
        if name := min(flags.keys() - set(known), default=""):
            hint = "Give it to load_run." if name in fixed - {"run", "env"} else ""
            hint = hint or (suggest(name, known) if known else "Leave it out.")
            raise InputError(f"{method} takes no {name} for this run. {hint}")
        values: dict[str, Any] = {"run": str(self.path), "checkpoint": str(self.step)}
        values |= {"seed_index": self._origin.seed_index, "env": self._origin.env}
        values = {name: x for each in (values, flags) for name, x in each.items() if x is not None}
        return (
            {name: x for name, x in values.items() if name in vars(shared)},
            {name: x for name, x in values.items() if name not in vars(shared)},
        )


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
    command = program.parse_values({name: x for name, x in flags.items() if x is not None})
    path, stopped_by = program.train(command, began, on_metrics)
    if stopped_by:
        signal.raise_signal(stopped_by)
        raise KeyboardInterrupt
    program = program.for_preset(command.settings.preset)
    if isinstance(program, AgentProgram):
        # The caller has named this environment, so its module may be imported again.
        env = command.settings.record()["env"] if command.settings.env.module else ""
        return _run(program.load(path, seed_index=0), path, _Origin(program, 0, env))

    def elsewhere(*_: Tree) -> NoReturn:
        raise InputError(f"To use the policy of {path}, load it with {program.loader}.")

    step, params = Checkpoints(path).load_policy()
    config, origin = command.settings.record(), _Origin(program)
    return Run(config, step, params, elsewhere, elsewhere, None, path.absolute(), origin)


def load_run(
    path: str | os.PathLike[str],
    checkpoint: str | int = "best",
    *,
    experiment: catalog.AnyExperiment | None = None,
    seed_index: int | None = None,
) -> Run:
    """Loads a policy on any machine, whatever devices wrote it. The replay is not read.

    Args:
        path: The run's folder, or a `.qdeck` file: a path, or `hf://OWNER/REPOSITORY/FILE`.
        checkpoint: "best", "latest" or a step.
        experiment: For a run of your own `Experiment`: that object, or its file.
        seed_index: In a run of many seeds, which one, from 0. By default the first.
    """
    with opened(path) as run:
        # An experiment's file is run once, here.
        program = catalog.for_run(run, experiment)
        stored = catalog.load(run, checkpoint, experiment and program, seed_index)
    file = str(path) if "://" in str(path) else str(local(path).absolute())
    return _run(stored, run, _Origin(program, seed_index, checkpoint=checkpoint, file=file))


def plot(
    *runs: Run | str | os.PathLike[str],
    against: str = "minutes",
    score: str = "both",
    labels: Sequence[str] = (),
) -> "Figure":
    """The learning curves that `experiments.plot` draws, as a figure that a notebook shows.

    Args:
        runs: Each a `Run`, or the folder of a run or a sweep.
        against: "minutes" or "steps".
        score: "training", "evaluation" or "both".
        labels: Names of methods, each as `--label` takes it: "Ours=runs/a".
    """
    # Training does not wait for Matplotlib's import.
    from experiments.reporting import drawing, overview

    paths = [run.path if isinstance(run, Run) else run for run in runs]
    with drawing.style():
        figure = overview.draw(paths, overview.Options(against=against, score=score), labels)
        # Ticks take their style when they are first drawn.
        figure.draw_without_rendering()
    # IPython knows how to show a figure only once pyplot has made one.
    vars(figure)["_repr_png_"] = functools.partial(_png, figure)
    return figure


def _png(figure: "Figure") -> bytes:
    figure.savefig(image := io.BytesIO(), format="png")
    return image.getvalue()


def _run(stored: Stored, path: Path, origin: _Origin) -> Run:
    agent: Any = stored.agent

    def output(name: str) -> Callable[..., Tree]:
        def function(params: Tree, observation: Tree, *context: Tree, **task: Tree) -> Tree:
            seen = checked(stored.env.observation, observation)
            result = agent.policy(params, seen, *context, **checks.batched_task(agent, seen, task))
            chosen, *carry = result if isinstance(agent, RecurrentAgent) else (result,)
            if name not in outputs(chosen):
                raise InputError(f"This agent's policy gives no {name}. Use run.policy.")
            value = outputs(chosen)[name]
            if name == "action" and not stored.env.num_actions:
                value = actions.as_sent(stored.env.action, value)
            return (value, *carry) if carry else value

        return function

    functions = output("q_values"), output("action")
    config, origin = stored.settings.record(), origin._replace(stored=stored)
    return Run(config, stored.step, stored.params, *functions, agent, path.absolute(), origin)
