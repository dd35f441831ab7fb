"""CartPole: a task that shows within seconds whether an agent learns."""

import dataclasses
from typing import Any

from agents.observations import EnvSpec
from agents.settings import setting
from agents.specs import Array
from envs.pool import PoolConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class CartPoleConfig(PoolConfig):
    """CartPole-v1. A game scores 1 for each step that the pole stays up."""

    max_episode_steps: int = setting(
        500, "Steps after which an episode is truncated.", at_least=1, at_most=1_000_000
    )

    @property
    def name(self) -> str:
        return "CartPole"

    @property
    def preprocessing(self) -> str:
        return (
            "The cart's position and velocity, and the pole's angle and angular velocity, unscaled."
        )

    def spec(self, num_envs: int = 1) -> EnvSpec:
        return EnvSpec(observation=Array((4,)), num_actions=2, num_envs=num_envs, name=self.name)

    def envpool_arguments(self) -> dict[str, Any]:
        return {"task_id": "CartPole-v1", "max_episode_steps": self.max_episode_steps}

    def action_meanings(self) -> list[str]:
        return ["LEFT", "RIGHT"]

    def protocol(self) -> dict[str, Any]:
        return {"env": self.name, "max_episode_steps": self.max_episode_steps}
