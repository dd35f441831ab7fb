"""The settings of a run in which an agent learns as it plays."""

import dataclasses
from typing import Any, ClassVar, Self

from agents.agent import AnyAgent
from agents.observations import EnvSpec
from agents.settings import InputError, setting
from agents.training import Training
from experiments.settings.config import RunConfig, Settings
from experiments.training import protocols
from experiments.training.agent_settings import AgentSettings, EvalConfig, SeedsConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class PlayConfig(EvalConfig):
    topic: ClassVar[str] = "Acting"

    num_envs: int = setting(32, "Environments to step in parallel.", at_least=1, at_most=4096)
    protocol: str = setting(
        "none",
        "Use a benchmark's rules instead of the preset's. atari100k trains for 100,000 steps with "
        "no sticky actions, and then evaluates on 100 episodes.",
        choices=tuple(protocols.PROTOCOLS),
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnlineSettings(AgentSettings):
    may_change: ClassVar[tuple[str, ...]] = (*Settings.may_change, "replay_on")
    divided: ClassVar[tuple[str, ...]] = ("num_envs", "batch_size")
    named_by: ClassVar[tuple[str, ...]] = ("env",)

    run: RunConfig
    play: PlayConfig = dataclasses.field(default_factory=PlayConfig)

    def replace(self, **values: Any) -> Self:
        return super().replace(**protocols.implied(values, self.flat()) | values)

    def spec(self) -> EnvSpec:
        return self.env.spec(self.play.num_envs)

    def training(self, agent: AnyAgent, env: EnvSpec) -> Training:
        return Training(agent, self.env.pure() if self.env.on_device else env, env.num_envs)

    @property
    def by_seed(self) -> bool:
        return self.env.on_device or self.seeds != SeedsConfig()

    def check_rollout(self) -> None:
        """For an agent that has a `rollout_length`."""
        length, envs, size = self.agent.rollout_length, self.play.num_envs, self.agent.batch_size
        if length * envs % size:
            raise InputError(
                f"--batch_size={size} must divide a rollout: --rollout_length={length} times "
                f"--num_envs={envs} is {length * envs}."
            )
