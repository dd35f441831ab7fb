"""The settings of a run of DQN or PQN."""

import dataclasses

from agents.dqn import PQNConfig
from agents.settings import InputError
from experiments.training.online_settings import OnlineSettings


@dataclasses.dataclass(frozen=True, kw_only=True)
class QSettings(OnlineSettings):
    """The agent checks this too. Here, a sweep refuses it before any point starts."""

    def check(self) -> None:
        super().check()
        agent, envs = self.agent, self.play.num_envs
        if isinstance(agent, PQNConfig):
            self.check_rollout()
        if agent.epsilon_spread and envs == 1:
            raise InputError(
                "--epsilon_spread gives each environment its own ε, and --num_envs is 1. "
                "Raise it, or add --noepsilon_spread."
            )
