"""The sections that the Scavenger studies' settings are made of."""

import dataclasses
from typing import Any, ClassVar

from agents.keyboard import KeyboardConfig, PhiConfig
from agents.observations import EnvSpec
from agents.settings import Config, InputError, matrix, setting
from agents.specs import Array
from envs.scavenger import REWARDERS, Scavenger
from experiments.settings.config import BaseRunConfig

_LONGEST_EPISODE = 10_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class SeedsConfig(BaseRunConfig):
    """All seeds move together, so steps count the actions of one."""

    num_seeds: int = setting(1, "Seeds to train in parallel.", at_least=1, at_most=1000)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ArenaConfig(Config):
    topic: ClassVar[str] = "Scavenger (every study but atari, universal and trip)"

    arena_size: int = setting(11, "Cells along a side, the wall included.", at_least=2, at_most=64)
    num_channels: int = setting(2, "Kinds of object.", at_least=1, at_most=16)
    num_objects: int = setting(10, "Objects at the start of an episode.", at_least=1)
    egocentric: bool = setting(True, "Roll the arena so that the player is at (0, 0).")

    def check(self) -> None:
        self.make()

    def make(self, **task: Any) -> Scavenger:
        return Scavenger(**{name: vars(self)[name] for name in ARENA_SETTINGS}, **task)

    def spec(self) -> EnvSpec:
        arena = Array((self.arena_size, self.arena_size, self.num_channels + 2))
        return EnvSpec(observation=arena, num_actions=Scavenger.num_actions, name="Scavenger")


ARENA_SETTINGS = [field.name for field in dataclasses.fields(ArenaConfig)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetworkConfig(Config):
    topic: ClassVar[str] = "Networks (every study but atari, universal and trip)"

    hidden_sizes: str = setting(
        "64,128", "Units in each layer of an MLP.", numbers="counts", at_least=1, at_most=4096
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class PretrainingConfig(KeyboardConfig):
    topic: ClassVar[str] = "The keyboard (every study but phi, atari, universal and trip)"

    keyboard: str = setting("", "A saved keyboard, to use in place of training one.")
    keyboard_episodes: int = setting(
        20_000, "Episodes to train a keyboard for; 0 leaves it untrained.", at_least=0
    )
    keyboard_steps: int = setting(
        40, "Steps in each of those episodes.", at_least=1, at_most=_LONGEST_EPISODE
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class PoliciesConfig(Config):
    topic: ClassVar[str] = (
        "Base policies (the keyboard, transfer, player, atari, universal and trip studies)"
    )

    policy_weights: str = setting(
        "",
        "The task w of each base policy, such as '1,0;1,-1'. By default the identity, and on Atari "
        "'1,-1,-1;-1,1,1'.",
        numbers="rows",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class SavedPhiConfig(Config):
    topic: ClassVar[str] = "A saved φ (the keyboard and learned_phi studies)"

    phi: str = setting("", "A saved φ, to use in place of the true cumulants or of learning one.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PhiTrainingConfig(PhiConfig):
    topic: ClassVar[str] = "Learning φ (the phi and learned_phi studies)"

    phi_width: str = setting(
        "2",
        "Cumulants in a learned φ. The learned_phi study takes several, as 2,3,4.",
        numbers="counts",
        at_least=1,
        at_most=64,
    )
    phi_tasks: str = setting(
        "1,0;0,1;1,1;-1,1", "The w of each task whose rewards φ is learned from.", numbers="rows"
    )
    phi_updates: int = setting(20_000, "Updates of φ. An episode is played for each.", at_least=1)
    phi_steps: int = setting(
        100, "Steps in each of those episodes.", at_least=1, at_most=_LONGEST_EPISODE
    )

    def check(self) -> None:
        if not matrix(self.phi_tasks).any(axis=1).all():
            raise InputError("--phi_tasks has a task of zeros, which has no rewards to learn from.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class MeasuringConfig(Config):
    topic: ClassVar[str] = "Evaluation (every study but phi)"

    max_episode_steps: int = setting(
        50, "Steps in an episode of the task.", at_least=1, at_most=_LONGEST_EPISODE
    )
    eval_episodes: int = setting(
        500, "Greedy episodes of each seed at each point of a curve.", at_least=1, at_most=10_000
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class LinearTaskConfig(Config):
    topic: ClassVar[str] = "The task (the transfer, learned_phi and basis studies)"

    w: str = setting("1,-1", "The task: a reward for each kind of object.", numbers="row")


@dataclasses.dataclass(frozen=True, kw_only=True)
class RegressionConfig(Config):
    topic: ClassVar[str] = "Regressing w (the transfer and learned_phi studies)"

    regression_episodes: int = setting(
        100, "Episodes in which w is fitted to the rewards.", at_least=1
    )
    regression_learning_rate: float = setting(3e-2, "Adam's step size for w.", above=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class QLearningConfig(Config):
    topic: ClassVar[str] = "Q-learning (the transfer and player studies)"

    episodes: int = setting(20_000, "Episodes of each Q-learner.", at_least=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PlayerConfig(Config):
    topic: ClassVar[str] = "The high-level agent (the player study)"

    rewarder: str = setting("balanced", "The task's rewards.", choices=REWARDERS[1:])
    call_and_return: bool = setting(
        False,
        "Keep each chosen w until an object with a positive weight is collected, instead of "
        "choosing again at every step.",
    )
