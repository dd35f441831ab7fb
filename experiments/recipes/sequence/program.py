"""`experiments.sequence_policy`: training, and a stored policy in closed loop or as a file."""

import dataclasses
from typing import Any, ClassVar

from agents.settings import Config, InputError, setting
from envs.worlds import fetch as arm
from experiments.formats import video
from experiments.formats.model import Model
from experiments.recipes.sequence import exported, fetch, pick_and_place, recorded, settings
from experiments.recipes.sequence.clone import ClonePlayer
from experiments.recipes.sequence.dataset import DatasetSource
from experiments.recipes.sequence.interface import of_run
from experiments.recipes.sequence.policy import Policy, load_policy
from experiments.recipes.sequence.task import Imitation
from experiments.settings.commands import Command, Evaluation, Opening
from experiments.storage.run_folder import RunFolder, local
from experiments.training.program import Program
from experiments.training.stopwatch import Stopwatch


@dataclasses.dataclass(frozen=True, kw_only=True)
class _EvaluateFlags(Config):
    topic: ClassVar[str] = "A sequence policy"

    data: str = setting(
        "",
        "The data set to score the policy on. By default the one that it was trained on, if any.",
    )
    split: str = setting(
        "", "The split of that data. By default the run's held-out one, or else train."
    )
    plot: str = setting("", "Draw the first episode's actions, to a .png, .svg or .pdf file.")
    sentence_encoder: str = setting("", "The location of a copy of the policy's sentence encoder.")


class _SequenceProgram(Program):
    evaluate_flags = _EvaluateFlags()
    loader = "experiments.policies.load_policy"

    def make_driver(self, command: Command, stopwatch: Stopwatch) -> Imitation:
        folder = RunFolder(command.options.workdir or self.default_path(command))
        return Imitation(command.settings, stopwatch, folder.path)

    def check_inputs(self, settings: Any, folder: RunFolder) -> None:
        if settings.source.task in ("rlds", "dataset") and local(settings.source.data).exists():
            DatasetSource(settings.source, settings.agent, of_run(folder.path))

    def score(self, evaluation: Evaluation, given: dict[str, Any]) -> dict[str, Any]:
        policy, own = load_policy(evaluation.run, evaluation.checkpoint), _EvaluateFlags(**given)
        task, encoder = policy.config["task"], own.sentence_encoder
        if encoder and not policy.interface.sentence_encoder:
            raise InputError("--sentence_encoder is for a policy that learned from texts.")
        if own.data or task in ("rlds", "dataset"):
            if evaluation.video or evaluation.video_seconds:
                raise InputError("--video films a simulator. For recorded data, give --plot=FILE.")
            return recorded.score(policy, evaluation, **vars(own)) | {"step": policy.step}
        if own.split or own.plot:
            raise InputError(
                f"--split and --plot are for recorded data. Add --data={evaluation.run} for the "
                "run's own demonstrations."
            )
        return _play(policy, evaluation, encoder) | {"step": policy.step}

    def model(self, opening: Opening, format: str, given: dict[str, Any]) -> Model:
        return exported.make_model(load_policy(opening.run, opening.checkpoint), format)


def _play(policy: Policy, evaluation: Evaluation, encoder: str) -> dict[str, Any]:
    task, games = policy.config["task"], (evaluation.episodes, evaluation.seed)
    filming = local(evaluation.video) if evaluation.video else None, evaluation.video_seconds
    if task == "atari":
        player = ClonePlayer(policy)
        with video.film(*filming) as on_screen:
            scores = player.play(*games, on_screen)
        return scores.describe() | {"protocol": player.protocol()}
    if task == "fetch":
        trials = fetch.try_out(policy, policy.embed(arm.INSTRUCTIONS, encoder), *games, *filming)
        successes, about = trials.successes, fetch.rates(trials) | {"protocol": arm.protocol()}
    else:
        successes = pick_and_place.try_out(policy, *games, *filming)
        protocol = pick_and_place.protocol(policy.config["played_actions"])
        about = {"success_rate": successes.mean(), "protocol": protocol}
    return {"mean_return": successes.mean(), "returns": successes.tolist(), **about}


PROGRAM = _SequenceProgram(settings.EXPERIMENT, settings.PRESETS)
