"""The keyboard on an Atari game: an agent like any other that learns as it plays."""

import dataclasses
from typing import Any, ClassVar

from agents.keyboard.replayed import CUMULANTS, ReplayedKeyboard, ReplayedKeyboardConfig
from agents.settings import matrix, setting
from envs.atari import AtariConfig
from experiments.formats.model import Model
from experiments.recipes.keyboard.parts import check_width
from experiments.recipes.keyboard.stored import EXPERIMENT
from experiments.recipes.online.program import OnlineProgram, ProtocolFlags
from experiments.recipes.online.settings import OnlineSettings, PlayConfig
from experiments.runtime.config import RunConfig
from experiments.runtime.requests import Evaluation, Opening


@dataclasses.dataclass(frozen=True, kw_only=True)
class AtariStudy(OnlineSettings):
    preset_flag: ClassVar[str] = "study"

    def check(self) -> None:
        for name in ("policy_weights", "tasks"):
            check_width(f"--{name}", matrix(vars(self.agent)[name]), len(CUMULANTS))
        self.agent.followed(self.play.num_envs)


ATARI = AtariStudy(
    run=RunConfig(total_steps=400_000, eval_every=0),
    env=AtariConfig(env="Pong"),
    agent=ReplayedKeyboardConfig(),
    play=PlayConfig(num_envs=16, eval_epsilon=0.001),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _EvaluateFlags(ProtocolFlags):
    topic: ClassVar[str] = "The Atari keyboard"

    w: str = setting("", "The task; by default its first.", numbers="row")


class _AtariProgram(OnlineProgram):
    evaluate_flags = _EvaluateFlags()

    def score(self, evaluation: Evaluation, given: dict[str, Any]) -> dict[str, Any]:
        if w := _EvaluateFlags(w=given.pop("w", "")).w:
            check_width("--w", matrix(w), len(CUMULANTS))
            given["tasks"] = w
        return super().score(evaluation, given)

    def model(self, opening: Opening, format: str, given: dict[str, Any]) -> Model:
        model = super().model(opening, format, given)
        weights = matrix(model.metadata["config"]["policy_weights"]).tolist()
        own = {"cumulants": list(CUMULANTS), "policy_weights": weights}
        return dataclasses.replace(model, metadata={**model.metadata, **own})


PROGRAM = _AtariProgram(EXPERIMENT, {"atari": ATARI}, ReplayedKeyboard, lenient=True)
