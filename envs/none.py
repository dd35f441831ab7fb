"""The stand-in for an environment, in a run that only learns from data."""

import dataclasses
from typing import Any, NoReturn

from agents.settings import InputError, setting
from envs.config import SpaceConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class NoEnv(SpaceConfig):
    env: str = setting("", "The environment to evaluate in. Without one, nothing is evaluated.")
    max_episode_steps: int = setting(0, "With --env: its time limit.", at_least=0)

    def check(self) -> None:
        if self.max_episode_steps:
            raise InputError("--max_episode_steps needs an environment. Add --env=NAME.")

    @property
    def name(self) -> str:
        return ""

    @property
    def preprocessing(self) -> str:
        return "The input is an observation as the data set has it, unscaled."

    def protocol(self) -> dict[str, Any]:
        return {}

    def spec(self, num_envs: int = 1) -> NoReturn:
        raise InputError("The run has no environment to play. Add --env=NAME.")

    def make(self, seeds: list[int], render: bool = False) -> NoReturn:
        self.spec()
