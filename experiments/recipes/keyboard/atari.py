"""The keyboard on an Atari game: an agent like any other that learns as it plays."""

import dataclasses
from typing import ClassVar

from agents.keyboard import ReplayedKeyboard, ReplayedKeyboardConfig
from agents.keyboard.cumulants import POINTS_AND_LIVES
from agents.settings import InputError, setting
from envs.atari import AtariConfig
from experiments.recipes.keyboard.stored import EXPERIMENT
from experiments.recipes.online.program import OnlineProgram
from experiments.recipes.online.settings import OnlineSettings, PlayConfig
from experiments.runtime.config import RunConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class _AgentConfig(ReplayedKeyboardConfig):
    num_seeds: int = setting(1, "Always 1: an emulator cannot run under vmap.", at_least=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class AtariStudy(OnlineSettings):
    preset_flag: ClassVar[str] = "study"

    def check(self) -> None:
        if self.agent.num_seeds > 1:
            raise InputError("--study=atari has one seed a run. Start one for each --seed.")
        policies, _ = self.agent.weights(len(POINTS_AND_LIVES))
        self.agent.followed(len(policies), self.play.num_envs)


ATARI = AtariStudy(
    run=RunConfig(total_steps=400_000, eval_every=0),
    env=AtariConfig(env="Pong"),
    agent=_AgentConfig(
        policy_weights="1,-1,-1;-1,1,1", policy_shares="7,1", tasks="1,-1,0;-1,1,0;0,-1,-1"
    ),
    play=PlayConfig(num_envs=16, eval_epsilon=0.001),
)

PROGRAM = OnlineProgram(EXPERIMENT, {"atari": ATARI}, ReplayedKeyboard, lenient=True)
