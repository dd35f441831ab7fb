"""The settings of a run in which an agent learns from a data set. A step is then one update."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from agents import actions
from agents.agent import AnyAgent
from agents.observations import EnvSpec
from agents.offline_training import OfflineTraining
from agents.settings import Config, InputError, declared, setting
from envs import catalog
from envs.config import EnvConfig
from envs.datasets.steps import Steps
from envs.none import NoEnv
from experiments.hardware import devices
from experiments.settings.config import PolicyRunConfig, Preset, RunConfig
from experiments.storage import datasets
from experiments.storage.run_folder import local
from experiments.training.agent_settings import AgentSettings, EvalConfig, for_any_env

# What a replay keeps of a step besides its frame and its action.
_BYTES_BESIDE = 24
_TIMING = {"learning_starts": 0, "update_period": 1, "replay_ratio": 1}


@dataclasses.dataclass(frozen=True, kw_only=True)
class OfflineRunConfig(PolicyRunConfig):
    topic: ClassVar[str] = "Learning from data, where a step is one update"

    total_updates: int = setting(50_000, "Updates to make. Raise it to extend a run.", at_least=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataConfig(Config):
    topic: ClassVar[str] = OfflineRunConfig.topic

    data: str = setting(
        "", "The episodes to learn from: a Minari data set's folder or id, or an HDF5 or .npz file."
    )
    data_megabytes: float = setting(
        4000.0, "The most memory that the data take, for each seed. More is streamed.", above=0
    )


# The settings that only such a run has.
OWN = frozenset({"total_updates", *vars(DataConfig())})
RUN = OfflineRunConfig(log_every=1_000, eval_every=5_000, checkpoint_every=10_000)


@dataclasses.dataclass(frozen=True, kw_only=True)
class OfflineSettings(AgentSettings):
    may_change: ClassVar[tuple[str, ...]] = ("total_updates", *AgentSettings.may_change[1:])
    length_flag: ClassVar[str] = "total_updates"

    run: OfflineRunConfig = RUN
    env: EnvConfig = dataclasses.field(default_factory=NoEnv)
    source: DataConfig = dataclasses.field(default_factory=DataConfig)

    @property
    def by_seed(self) -> bool:
        return True

    def schedule(self) -> RunConfig:
        values = dict(vars(self.run))
        return RunConfig(total_steps=values.pop("total_updates"), **values)

    def steps(self) -> Steps:
        return steps_of(self.source.data, self.env)

    def spec(self) -> EnvSpec:
        return self.steps().spec()

    def capacity(self) -> int:
        """The time steps that the replay holds: all of the data's, if they fit."""
        rows, env = self.steps().rows, self.spec()
        size = devices.size(env.blank()) / env.frame_stack + _BYTES_BESIDE
        size += actions.blank(env.action, 1).nbytes
        fitting = min(int(self.source.data_megabytes * 1e6 / size), 2**30)
        if fitting < min(needed := 2 * rows.max(), rows.sum()):
            raise InputError(
                f"--data_megabytes={self.source.data_megabytes:g} must hold two of the longest "
                f"episodes of {self.source.data}. Raise it to {1.01 * needed * size / 1e6:.3g}."
            )
        return int(min(fitting, rows.sum()))

    def training(self, agent: AnyAgent, env: EnvSpec) -> OfflineTraining:
        return OfflineTraining(agent, env, self.capacity())

    def in_env(self, env: str) -> Self:
        if self.env.name:
            return super().in_env(env)
        # It has learned from the rewards as they were stored.
        found = dataclasses.replace(self, env=catalog.find(env))
        return found.replace(clip_rewards=False) if "clip_rewards" in found.flat() else found

    def agent_config(self) -> Any:
        """Its schedule of updates is that of this run: one for each step, from the first."""
        config, timing = super().agent_config(), {}
        for field in dataclasses.fields(config):
            if field.name in _TIMING and vars(config)[field.name]:
                at_least, *_ = declared(field)["bounds"].values()
                timing[field.name] = max(_TIMING[field.name], at_least or 0)
        return dataclasses.replace(config, **timing)

    def protocol(self) -> dict[str, Any]:
        return super().protocol() if self.env.name else {}

    def describe_data(self) -> dict[str, Any]:
        lengths, returns, *_ = self.steps().survey
        sizes = {"episodes": len(lengths), "steps": int(lengths.sum())}
        name = local(self.source.data).resolve().name
        return {"data": {"name": name, **sizes, "mean_return": float(returns.mean())}}

    def movable(self) -> tuple[str, ...]:
        return ("data",)

    def inputs(self) -> dict[str, str]:
        return {"data": self.steps().survey.digest}


def steps_of(data: str, env: EnvConfig) -> Steps:
    if not str(data).strip():
        raise InputError("Say what to learn from: --data=PATH.")
    return datasets.steps(str(data), env)


def as_env(data: str, env: EnvConfig) -> EnvConfig:
    """For choosing a preset: something that has the spec of the data."""

    class Described(NoEnv):
        def spec(self, num_envs: int = 1) -> Any:
            return steps_of(data, env).described

    return Described()


def or_from_data(online: Preset, base: AgentSettings, overrides: Mapping[str, Any]) -> Preset:
    """A preset that with `--data` has the agent of `base` learn from that alone."""
    play = EvalConfig(**{name: vars(base.play)[name] for name in vars(EvalConfig())})
    offline = OfflineSettings(agent=base.agent, play=play, scaling=base.scaling)
    # Those periods count the steps of play.
    own = {k: x for k, x in overrides.items() if not k.endswith("_every")}
    return Preset("data", lambda x: for_any_env(offline, own) if x else online, {"x": "a data set"})
