"""The settings that every run of an agent has, whether it plays or learns from data."""

import abc
import dataclasses
import re
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self, TypeVar

from agents.agent import AnyAgent
from agents.normalized import normalized
from agents.observations import EnvSpec
from agents.settings import Config, InputError, check_commas, setting, suggest
from agents.training import Training
from envs import catalog
from envs.atari import AtariConfig
from envs.config import EnvConfig
from experiments.settings.config import PolicyRunConfig, Preset, Settings
from experiments.training.backend import BackendConfig

MakeAgent = Callable[[Any, EnvSpec], AnyAgent]

# With fewer, a device spends longer sharing gradients than computing them.
_EXAMPLES_FOR_A_DEVICE = 128
_MOST_MEMBERS = 4096
_FAMILIES = {
    "CartPole-v1": "one of EnvPool's other tasks",
    "gymnasium:CartPole-v1": "gymnasium:ID",
    "Breakout": "an Atari game",
    "gymnax:CartPole-v1": "gymnax:ID",
}
_USE_A_SWEEP = "python -m launch.sweep varies any setting."


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvalConfig(Config):
    topic: ClassVar[str] = "Evaluating"

    eval_episodes: int = setting(
        10, "Episodes in an evaluation; 0 for no evaluation.", at_least=0, at_most=100_000
    )
    eval_epsilon: float = setting(
        0.01, "Chance of a random action in evaluation.", at_least=0, at_most=1
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScalingConfig(Config):
    topic: ClassVar[str] = "Running statistics"

    normalize_observations: bool = setting(
        False, "Standardise the floats in an observation. The policy keeps the statistics."
    )
    normalize_rewards: bool = setting(
        False, "Learn from rewards divided by the deviation of the return. Scores stay raw."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class SeedsConfig(Config):
    topic: ClassVar[str] = "Many seeds at once"

    num_seeds: int = setting(
        1, "Seeds to train in parallel, starting at --seed.", at_least=1, at_most=_MOST_MEMBERS
    )
    vary: str = setting(
        "",
        "A numeric setting of the agent and its values, such as learning_rate=1e-3,3e-4. Each "
        "value is trained with all the seeds.",
    )

    def varied(self) -> tuple[str, list[str]]:
        name, _, values = self.vary.strip().partition("=")
        check_commas("--vary", values)
        return name.strip(" -").replace("-", "_"), re.findall(r"[^][\s,()]+", values)

    def check(self) -> None:
        name, values = self.varied()
        if self.vary.strip() and not (name.isidentifier() and values and self.vary.count("=") == 1):
            raise InputError(
                f"--vary={self.vary} must be one setting and its values, as "
                "--vary=learning_rate=1e-3,3e-4."
            )
        if self.num_seeds * len(values) > _MOST_MEMBERS:
            raise InputError(f"--num_seeds times --vary's values must be at most {_MOST_MEMBERS}.")
        object.__setattr__(self, "vary", name and f"{name}={','.join(values)}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class AgentSettings(Settings, abc.ABC):
    run: PolicyRunConfig
    env: EnvConfig
    agent: Any
    play: EvalConfig = dataclasses.field(default_factory=EvalConfig)
    scaling: ScalingConfig = dataclasses.field(default_factory=ScalingConfig)
    seeds: SeedsConfig = dataclasses.field(default_factory=SeedsConfig)
    backend: BackendConfig = dataclasses.field(default_factory=BackendConfig)

    @abc.abstractmethod
    def spec(self) -> EnvSpec:
        """What the agent is told."""

    @abc.abstractmethod
    def training(self, agent: AnyAgent, env: EnvSpec) -> Training:
        """Of an agent that was built for `env`."""

    @property
    @abc.abstractmethod
    def by_seed(self) -> bool:
        """Whether training runs under `vmap`, and its devices share the seeds, not each batch."""

    def in_env(self, env: str) -> Self:
        """For playing a stored policy in the environment that a user has named."""
        return self.replace(env=env)

    def check(self) -> None:
        self.members()

    def members(self) -> list[dict[str, Any]]:
        """For each agent that the run trains, the settings that are its own."""
        seeds = [{"seed": self.run.seed + index} for index in range(self.seeds.num_seeds)]
        if not self.seeds.vary:
            return seeds
        name, texts = self.seeds.varied()
        numbers = [key for key, value in vars(self.agent).items() if type(value) in (int, float)]
        if name == "seed":
            raise InputError("For several seeds, give --num_seeds=N in place of --vary.")
        if name not in numbers:
            raise InputError(
                f"--vary takes a numeric setting of the agent, and {name} is not one. "
                + (suggest(name, numbers) if name not in self.flat() else _USE_A_SWEEP)
            )
        values = [vars(dataclasses.replace(self.agent, **{name: x}))[name] for x in texts]
        if len(set(values)) < len(values):
            raise InputError(f"--vary={self.seeds.vary} has a value twice.")
        return [seed | {name: value} for value in values for seed in seeds]

    def counts_to_divide(self) -> dict[str, int]:
        if self.by_seed:
            return {"num_seeds": len(self.members())}
        return super().counts_to_divide()

    def useful_devices(self, found: int) -> int:
        if self.by_seed:
            return max(n for n in range(1, found + 1) if len(self.members()) % n == 0)
        batch = self.flat().get("batch_size", found * _EXAMPLES_FOR_A_DEVICE)
        return max(1, min(found, batch // _EXAMPLES_FOR_A_DEVICE))

    def protocol(self) -> dict[str, Any]:
        return self.env.protocol() | {"epsilon": self.play.eval_epsilon}

    def agent_config(self) -> Any:
        """For `make_agent`."""
        spanning = (name for name in self.declared("whole_run") if not vars(self.agent)[name])
        return dataclasses.replace(
            self.agent, **dict.fromkeys(spanning, self.schedule().total_steps)
        )

    def build(self, make_agent: MakeAgent, env: EnvSpec, config: Any = None) -> AnyAgent:
        """The run's agent, by default from its `agent_config`."""
        config = config or self.agent_config()
        if not isinstance(agent := make_agent(config, env), AnyAgent):
            raise InputError(
                "make_agent must return an agent, such as a DQN or your own subclass of "
                f"agents.agent.Agent. It returned a {type(agent).__name__}."
            )
        # An agent that declares one of these settings itself has its own way to do that.
        wanted = [x and name not in vars(config) for name, x in vars(self.scaling).items()]
        discount = vars(config).get("discount", 0.99)
        return normalized(agent, env, wanted[0], wanted[1], discount) if any(wanted) else agent


S = TypeVar("S", bound=AgentSettings)


def for_any_env(
    settings: S,
    overrides: Mapping[str, Any] = {},
    outside_atari: S | None = None,
) -> Preset[S]:
    """A preset that takes an environment of any family, each with that family's own settings.

    Args:
        settings: Its values for the environment hold within the family of `settings.env`.
        overrides: Values that are set on top, wherever there is such a setting.
        outside_atari: Other settings, for any other family.
    """

    def make(env: str | None) -> S:
        values = dict(overrides)
        family = catalog.family(values.get("env", settings.env.name) if env is None else env)
        made = settings if family is AtariConfig else outside_atari or settings
        if type(made.env) is not family:
            made = dataclasses.replace(made, env=family())
        if "env" in values and catalog.family(values["env"]) is not family:
            del values["env"]
            values.pop("env_args", None)
        return made.replace(**{k: v for k, v in values.items() if k in made.flat()})

    return Preset("env", make, _FAMILIES)
