"""The studies whose agents learn as they play: the keyboard on Atari, and universal features."""

import dataclasses
from typing import ClassVar

import numpy as np

from agents.keyboard import (
    ReplayedKeyboard,
    ReplayedKeyboardConfig,
    UniversalFeatures,
    UniversalFeaturesConfig,
)
from agents.keyboard.cumulants import POINTS_AND_LIVES
from agents.keyboard.gpi import spell
from agents.keyboard.universal import GPIConfig
from agents.settings import InputError
from envs import catalog
from envs.atari import AtariConfig
from envs.gymnasium_config import GymnasiumConfig
from experiments.recipes.keyboard.stored import EXPERIMENT
from experiments.settings.config import RunConfig
from experiments.training.agent_program import AgentProgram, ProtocolFlags
from experiments.training.online_settings import OnlineSettings, PlayConfig

_ANGLES = np.linspace(0, np.pi / 2, 51)
_QUADRANT = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1).round(5)


@dataclasses.dataclass(frozen=True, kw_only=True)
class AtariStudy(OnlineSettings):
    preset_flag: ClassVar[str] = "study"

    def check(self) -> None:
        policies, _ = self.agent.weights(len(POINTS_AND_LIVES))
        self.agent.followed(len(policies), self.play.num_envs)


@dataclasses.dataclass(frozen=True, kw_only=True)
class UniversalStudy(OnlineSettings):
    preset_flag: ClassVar[str] = "study"

    def check(self) -> None:
        super().check()
        if not self.env.module and catalog.family(self.env.name) is AtariConfig:
            raise InputError(
                f"This study takes a Gymnasium environment, and {self.env.name} is an Atari game. "
                "Give UniversalFeatures its cumulants in a file, as in docs/keyboard_universal.md."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class _EvaluateFlags(GPIConfig, ProtocolFlags):
    """One network serves any set of policies, so the set may be chosen after training."""


ATARI = AtariStudy(
    run=RunConfig(total_steps=400_000, eval_every=0),
    env=AtariConfig(env="Pong"),
    agent=ReplayedKeyboardConfig(
        policy_weights="1,-1,-1;-1,1,1", policy_shares="7,1", tasks="1,-1,0;-1,1,0;0,-1,-1"
    ),
    play=PlayConfig(num_envs=16, eval_epsilon=0.001),
)

ATARI_PROGRAM = AgentProgram(EXPERIMENT, {"atari": ATARI}, ReplayedKeyboard)

SCAVENGER = UniversalStudy(
    run=RunConfig(total_steps=200_000, log_every=10_000, eval_every=0),
    env=GymnasiumConfig(env="Scavenger-v0"),
    agent=UniversalFeaturesConfig(tasks="1,-1;-1,1;1,1;1,0;0,1"),
    play=PlayConfig(num_envs=32, eval_episodes=200, eval_epsilon=0),
)
TRIP = UniversalStudy(
    run=RunConfig(total_steps=40_000, log_every=2_000, eval_every=0),
    env=GymnasiumConfig(env="Trip-v0"),
    agent=UniversalFeaturesConfig(
        tasks=";".join(map(spell, _QUADRANT)), discount=1, epsilon=1, hidden_size=64, z_samples=8
    ),
    # Neither the environment nor the policy is random.
    play=PlayConfig(num_envs=32, eval_episodes=1, eval_epsilon=0),
)

_UNIVERSAL = {"universal": SCAVENGER, "trip": TRIP}
UNIVERSAL_PROGRAM = AgentProgram(EXPERIMENT, _UNIVERSAL, UniversalFeatures)
UNIVERSAL_PROGRAM.evaluate_flags = _EvaluateFlags()
