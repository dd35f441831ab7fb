"""EnvPool's Atari games, and the protocol that they are played under."""

import dataclasses
import logging
from typing import Any, ClassVar

import numpy as np

from agents.settings import setting
from agents.types import TimeStep
from envs import atari_games
from envs.pool import PoolConfig

CUMULANTS = ("points won", "points lost", "lives lost")


@dataclasses.dataclass(frozen=True, kw_only=True)
class AtariConfig(PoolConfig):
    """An Atari game. Observations are uint8, [4, 84, 84]."""

    frame_stack: ClassVar[int] = 4
    preprocessing: ClassVar[str] = (
        "Repeat each action for 4 frames. Take the maximum of the last two in grey, 0 to 255, and "
        "resize it to 84 x 84 by area. Stack the last 4 results, oldest first."
    )

    env: str = setting("Breakout", "The game: Pong, ms_pacman, ALE/Qbert-v5, ...")
    sticky_actions: float = setting(
        0.0,
        "Chance that a frame repeats the previous action. As a switch it means 0.25.",
        at_least=0,
        below=1,
        when_true=0.25,
    )
    noop_max: int = setting(
        30, "A game starts with 1 to this many no-op frames.", at_least=1, at_most=1000
    )
    fire_reset: bool = setting(True, "Press FIRE after a reset, in games that have it.")
    life_loss: str = setting(
        "terminal",
        "What a lost life does. terminal ends the return and resets (no-ops and FIRE) within "
        "the game; zero_discount only ends the return.",
        choices=("terminal", "zero_discount", "ignore"),
    )
    clip_rewards: bool = setting(True, "Learn from the sign of rewards. Scores are never clipped.")
    max_episode_steps: int = setting(
        27_000, "Steps after which a game is cut off.", at_least=1, at_most=1_000_000
    )
    full_action_space: bool = setting(False, "Offer all 18 actions, not the game's minimal set.")

    def check(self) -> None:
        game, implies_protocol = atari_games.find_game(self.env)
        if implies_protocol:
            logging.getLogger(__name__).warning(
                f"{self.env.strip()} is read as {game}. The id does not set the protocol: frame "
                f"skip 4, --sticky_actions={self.sticky_actions:g}, --noop_max={self.noop_max} "
                f"and --life_loss={self.life_loss} are in force."
            )
        object.__setattr__(self, "env", game)

    @property
    def name(self) -> str:
        return self.env

    def envpool_arguments(self) -> dict[str, Any]:
        return {
            "task_id": f"{self.env}-v5",
            "stack_num": self.frame_stack,
            "repeat_action_probability": self.sticky_actions,
            "noop_max": self.noop_max,
            "use_fire_reset": self.fire_reset,
            "episodic_life": self.life_loss == "terminal",
            "max_episode_steps": self.max_episode_steps,
            "full_action_space": self.full_action_space,
        }

    def action_meanings(self) -> list[str]:
        return atari_games.action_meanings(self.env, self.full_action_space)

    def protocol(self) -> dict[str, Any]:
        return {
            "env": self.env,
            "frame_skip": 4,
            "sticky_actions": self.sticky_actions,
            "noop_max": self.noop_max,
            "fire_reset": self.fire_reset,
            "reset_after_lost_life": self.life_loss == "terminal",
            "max_episode_steps": self.max_episode_steps,
            "full_action_space": self.full_action_space,
        }

    def shape(self, step: TimeStep) -> TimeStep:
        if self.clip_rewards:
            step = step._replace(reward=np.sign(step.reward))
        if self.life_loss != "ignore":
            step = step._replace(discount=step.discount * ~step.life_lost)
        return step


@dataclasses.dataclass(frozen=True, kw_only=True)
class AtariCumulantsConfig(AtariConfig):
    """A game whose `reward` is [envs, 3]: the `CUMULANTS`, which every game has."""

    def shape(self, step: TimeStep) -> TimeStep:
        step = super().shape(step)
        won, lost = np.maximum(step.reward, 0), np.maximum(-step.reward, 0)
        return step._replace(reward=np.stack([won, lost, step.life_lost], axis=1))

    def blank_step(self, num_envs: int) -> TimeStep:
        return self.shape(super().blank_step(num_envs))
