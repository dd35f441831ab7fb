"""The settings of a run in which an agent learns as it plays."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from agents import usage
from agents.agent import Agent, RecurrentAgent
from agents.networks import compute
from agents.observations import EnvSpec
from agents.settings import Config, InputError, setting
from envs import catalog
from envs.config import EnvConfig
from experiments.recipes.online.backend import BackendConfig
from experiments.runtime.config import Forms, RunConfig, Settings

AnyAgent = Agent | RecurrentAgent
MakeAgent = Callable[[Any, EnvSpec], AnyAgent]


@dataclasses.dataclass(frozen=True, kw_only=True)
class PlayConfig(Config):
    topic: ClassVar[str] = "Playing and evaluating"

    num_envs: int = setting(32, "Games that are played side by side.", at_least=1, at_most=4096)
    eval_episodes: int = setting(
        10, "Games in an evaluation; 0 for no evaluation.", at_least=0, at_most=100_000
    )
    eval_epsilon: float = setting(
        0.01, "Chance of a random action in evaluation.", at_least=0, at_most=1
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnlineSettings(Settings):
    may_change: ClassVar[tuple[str, ...]] = (*Settings.may_change, "replay_on")
    divided: ClassVar[tuple[str, ...]] = ("num_envs", "batch_size")
    named_by: ClassVar[tuple[str, ...]] = ("env",)

    run: RunConfig
    env: EnvConfig
    agent: Any
    play: PlayConfig = dataclasses.field(default_factory=PlayConfig)
    backend: BackendConfig = dataclasses.field(default_factory=BackendConfig)

    def spec(self) -> EnvSpec:
        return self.env.spec(self.play.num_envs)

    def protocol(self) -> dict[str, Any]:
        return self.env.protocol() | {"epsilon": self.play.eval_epsilon}

    def agent_config(self) -> Any:
        """A new copy, for `make_agent`."""
        spanning = (name for name in self.declared("whole_run") if not vars(self.agent)[name])
        with usage.in_run():
            return dataclasses.replace(self.agent, **dict.fromkeys(spanning, self.run.total_steps))


def build(make_agent: MakeAgent, config: Any, env: EnvSpec, how: compute.Compute) -> AnyAgent:
    with compute.using(how), usage.in_run():
        agent = make_agent(config, env)
    if not isinstance(agent, AnyAgent):
        raise InputError(
            "make_agent must return an agent, such as a DQN or your own subclass of "
            f"agents.agent.Agent. It returned a {type(agent).__name__}."
        )
    return agent


@dataclasses.dataclass(frozen=True)
class AnyEnv(Forms[OnlineSettings]):
    """A preset that takes an environment of any family, each with that family's own settings.

    Attributes:
        settings: Its values for the environment hold within the family of `settings.env`.
        overrides: Values that are set on top of every form that has the setting.
    """

    settings: OnlineSettings
    overrides: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    flag = "env"

    def examples(self) -> list[OnlineSettings]:
        return [self.form({}), *(self._with(family) for family in catalog.FAMILIES)]

    def form(self, values: Mapping[str, Any]) -> OnlineSettings:
        name = values.get("env", self.overrides.get("env", self.settings.env.name))
        return self._with(catalog.family(name))

    def alternatives(self, name: str) -> str:
        return "an Atari game"

    def _with(self, family: type[EnvConfig]) -> OnlineSettings:
        settings, overrides = self.settings, dict(self.overrides)
        if type(settings.env) is not family:
            settings = dataclasses.replace(settings, env=family())  # type: ignore[call-arg]
        if "env" in overrides and catalog.family(overrides["env"]) is not family:
            del overrides["env"]
            overrides.pop("env_args", None)
        return settings.replace(**{k: v for k, v in overrides.items() if k in settings.flat()})
