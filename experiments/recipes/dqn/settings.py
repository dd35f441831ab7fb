"""The settings of a DQN or PQN run."""

import dataclasses
from typing import ClassVar

from agents.dqn import DQNConfig, PQNConfig
from agents.settings import Config, InputError, setting
from envs.pool import PoolConfig
from experiments.recipes.dqn.backend import BackendConfig
from experiments.runtime.config import RunConfig, Settings


@dataclasses.dataclass(frozen=True, kw_only=True)
class PlayConfig(Config):
    num_envs: int = setting(32, "Games that are played side by side.", at_least=1, at_most=4096)
    eval_episodes: int = setting(
        10, "Games in an evaluation; 0 for no evaluation.", at_least=0, at_most=100_000
    )
    eval_epsilon: float = setting(
        0.01, "Chance of a random action in evaluation.", at_least=0, at_most=1
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class QSettings(Settings):
    may_change: ClassVar[tuple[str, ...]] = (*Settings.may_change, "replay_on")
    divided: ClassVar[tuple[str, ...]] = ("num_envs", "batch_size")

    run: RunConfig
    env: PoolConfig
    agent: DQNConfig | PQNConfig
    play: PlayConfig = dataclasses.field(default_factory=PlayConfig)
    backend: BackendConfig = dataclasses.field(default_factory=BackendConfig)

    def check(self) -> None:
        agent, envs = self.agent, self.play.num_envs
        if self.env.frame_stack == 1 and agent.network != "mlp":
            raise InputError(f"--network={agent.network} needs images. Use --network=mlp.")
        if isinstance(agent, PQNConfig) and agent.rollout_length * envs % agent.batch_size:
            raise InputError(
                f"--batch_size={agent.batch_size} must divide a rollout: --rollout_length="
                f"{agent.rollout_length} times --num_envs={envs} is {agent.rollout_length * envs}."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class AtariSettings(QSettings):
    named_by: ClassVar[tuple[str, ...]] = ("env",)
