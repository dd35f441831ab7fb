"""`experiments.sequence_policy`: training, and a stored policy in closed loop or as a file."""

import dataclasses
from typing import Any, ClassVar

from agents.settings import Config, InputError, setting
from envs import fetch as arm
from experiments.formats.model import Model
from experiments.recipes.sequence import exported, fetch, settings
from experiments.recipes.sequence.clone import ClonePlayer
from experiments.recipes.sequence.policy import load_policy
from experiments.recipes.sequence.task import Imitation
from experiments.runtime import video
from experiments.runtime.program import Program
from experiments.runtime.requests import Evaluation, Opening, Request
from experiments.runtime.run_folder import local
from experiments.runtime.stopwatch import Stopwatch


@dataclasses.dataclass(frozen=True, kw_only=True)
class _EvaluateFlags(Config):
    topic: ClassVar[str] = "A sequence policy"

    sentence_encoder: str = setting("", "Where a copy of a Fetch policy's encoder is.")


class _SequenceProgram(Program):
    evaluate_flags = _EvaluateFlags()
    loader = "experiments.policies.load_policy"

    def make_task(self, request: Request, stopwatch: Stopwatch) -> Imitation:
        return Imitation(request.recipe.settings, stopwatch)

    def score(self, evaluation: Evaluation, given: dict[str, Any]) -> dict[str, Any]:
        policy = load_policy(evaluation.run, evaluation.checkpoint)
        task, encoder = policy.config["task"], _EvaluateFlags(**given).sentence_encoder
        games = evaluation.episodes, evaluation.seed
        filming = local(evaluation.video) if evaluation.video else None, evaluation.video_seconds
        if encoder and task != "fetch":
            raise InputError("--sentence_encoder is for a sequence policy of --task=fetch.")
        if task == "rlds":
            raise InputError(
                "A policy of --task=rlds has no environment to play in. Its accuracy on held-out "
                "episodes is in its summary.json."
            )
        if task == "atari":
            player = ClonePlayer(policy)
            with video.film(*filming) as on_screen:
                scores = player.play(*games, on_screen)
            return scores.describe() | {"protocol": player.protocol(), "step": policy.step}
        trials = fetch.try_out(policy, policy.embed(arm.INSTRUCTIONS, encoder), *games, *filming)
        returns = {"mean_return": trials.successes.mean(), "returns": trials.successes.tolist()}
        return returns | fetch.rates(trials) | {"protocol": arm.protocol(), "step": policy.step}

    def model(self, opening: Opening, format: str, given: dict[str, Any]) -> Model:
        return exported.make_model(load_policy(opening.run, opening.checkpoint), format)


PROGRAM = _SequenceProgram(settings.EXPERIMENT, settings.PRESETS)
