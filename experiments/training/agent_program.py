"""The program of any agent: one that learns as it plays, or from a data set."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import jax
import numpy as np

from agents.agent import AnyAgent
from agents.settings import Config, InputError, inert, matrix, setting
from agents.types import Tree
from envs import secret_names
from envs.config import EnvConfig
from experiments.formats import video
from experiments.formats.model import Model
from experiments.settings import config, flags
from experiments.settings.commands import Command, Evaluation, Opening, UnusedSetting
from experiments.storage.run_folder import RunFolder, local
from experiments.training import effects, exported, protocols, stored
from experiments.training import offline_settings as offline
from experiments.training.agent_driver import AgentDriver
from experiments.training.agent_settings import AgentSettings, MakeAgent
from experiments.training.dataset_driver import DatasetDriver
from experiments.training.device_driver import DeviceDriver
from experiments.training.evaluator import protocol
from experiments.training.host_driver import HostDriver
from experiments.training.host_seeds_driver import HostSeedsDriver
from experiments.training.online_settings import OnlineSettings
from experiments.training.program import Program
from experiments.training.stopwatch import Stopwatch


@dataclasses.dataclass(frozen=True, kw_only=True)
class SeedFlags(Config):
    topic: ClassVar[str] = "A run of many seeds"

    seed_index: int = setting(0, "Which seed to use, counting from 0.", at_least=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProtocolFlags(SeedFlags):
    """The run's own settings parse all but `w` and `seed_index`."""

    topic: ClassVar[str] = "Overriding the run's settings"

    eval_epsilon: str = setting("", "Chance of a random action.")
    sticky_actions: float = setting(0.0, "Sticky actions, on Atari.", when_true=0.25)
    max_episode_steps: str = setting("", "The time limit.")
    env_args: str = setting("", "The environment's own arguments.")
    w: str = setting(
        "", "The task, as 1,-1,0, for a policy that takes one. By default its first.", numbers="row"
    )


class AgentProgram(Program):
    """The program of any `make_agent`.

    Args:
        suited_to: From an environment to the presets that suit it, of which the first that this
            program has is its default.
    """

    evaluate_flags: Config = ProtocolFlags()
    export_flags: Config = SeedFlags()
    # Whether `make_agent` is a user's, whose settings declare nothing about what it does with them.
    is_users = False
    # The settings that the experiment's file gives a value, which must take effect as a flag must.
    chosen_settings: frozenset[str] = frozenset()

    def __init__(
        self,
        name: str,
        presets: config.Presets[Any],
        make_agent: MakeAgent,
        suited_to: Callable[[EnvConfig], Sequence[str]] | None = None,
    ) -> None:
        super().__init__(name, presets)
        self.make_agent, self._suited_to = make_agent, suited_to

    def default_preset(self, values: Mapping[str, Any]) -> str:
        suitable: Sequence[str] = ()
        if self._suited_to:
            form = config.form_for(next(iter(self.presets.values())), values)
            own = {name: values[name] for name in values.keys() & vars(form.env).keys()}
            env = dataclasses.replace(form.env, **own)
            is_data = values.get("data") and not env.name
            suitable = self._suited_to(offline.as_env(values["data"], env) if is_data else env)
        return next(name for name in (*suitable, *self.presets) if name in self.presets)

    def make_driver(self, command: Command, stopwatch: Stopwatch) -> AgentDriver:
        settings: Any = command.settings
        if isinstance(settings, OnlineSettings):
            protocols.warn_of_departures(settings.flat())
        return make_driver(settings, self.make_agent, stopwatch)

    def check_effects(self, command: Command) -> None:
        settings: Any = command.settings
        values, usual, typed = settings.flat(), command.preset.flat(), set(command.given)
        if vars(settings.agent).keys() <= typed:
            # A run's own config.yaml repeats its preset.
            typed = {name for name in typed if values[name] != usual[name]}
        if name := min((varied := settings.members()[0].keys() - {"seed"}) & typed, default=""):
            raise UnusedSetting(
                f"--{name} would have no effect beside --vary={name}. Leave it out."
            )
        # What is turned off needs no effect, and what the agent shares with the run has one there.
        if not settings.env.name and (idle := typed & {*vars(settings.play), "eval_every"}):
            raise UnusedSetting(f"--{min(idle)} needs an environment. Add --env=NAME.")
        is_offline = isinstance(settings, offline.OfflineSettings)
        # A file that also trains online has settings for acting.
        typed |= set() if is_offline else self.chosen_settings
        chosen = {name for name in typed if values.get(name)} | varied
        chosen &= {*vars(settings.agent), "bfloat16"}
        chosen -= {*vars(settings.run), *vars(settings.env), *vars(settings.play)}
        traced = chosen if self.is_users or is_offline else chosen & {"bfloat16"}
        ignored = (chosen - traced) & inert(settings.agent_config())
        ignored |= {*effects.without_effect(sorted(traced), settings, self.make_agent)}
        if ignored:
            spelled = (f"--vary={x}" if x in varied else f"--{x}={values[x]}" for x in ignored)
            reason = settings.declared("otherwise").get(min(ignored))
            raise UnusedSetting(
                f"{' '.join(sorted(spelled))} would have no effect: "
                f"{reason or 'with these settings the agent never uses it'}. Leave it out."
            )

    def describe(self, settings: AgentSettings) -> dict[str, Any]:
        listed = settings.members()
        is_plain = listed == [{"seed": settings.run.seed}]
        data = settings.describe_data() if isinstance(settings, offline.OfflineSettings) else {}
        return stored.describe(settings.spec()) | data | ({} if is_plain else {"members": listed})

    def computation(self, settings: AgentSettings) -> dict[str, str] | None:
        if not (self.is_users or (settings.env.module and settings.env.on_device)):
            return None
        return effects.computation(settings, self.make_agent)

    def load(
        self,
        path: str | os.PathLike[str],
        checkpoint: str | int = "best",
        seed_index: int | None = None,
    ) -> stored.Stored:
        settings: Any = self.stored_settings(RunFolder(path))
        return stored.load(settings, self.make_agent, path, checkpoint, seed_index)

    def score(self, evaluation: Evaluation, given: dict[str, Any]) -> dict[str, Any]:
        secret_names.refuse(str(given.get("env_args", "")))
        w = ProtocolFlags(w=given.pop("w", "")).w
        policy = self.load(evaluation.run, evaluation.checkpoint, _seed_index(given))
        policy = policy.playable(evaluation.env, **given)
        task = _task(policy.agent, w, evaluation.run) if w else None
        settings, film = policy.settings, evaluation.video and local(evaluation.video)
        if film:
            settings.env.check_render()
        with video.film(film or None, evaluation.video_seconds, settings.env.fps) as on_screen:
            params, player = jax.device_put(policy.params), policy.player()
            scores = player.play(params, evaluation.episodes, evaluation.seed, on_screen, task)
        facts = {"protocol": protocol(settings, policy.agent), "step": policy.step}
        facts |= {name: x for name, x in vars(settings.agent).items() if name in given}
        return scores.describe() | facts

    def model(self, opening: Opening, format: str, given: dict[str, Any]) -> Model:
        policy = self.load(opening.run, opening.checkpoint, _seed_index(given))
        has_env = opening.env or policy.settings.env.name
        return exported.make_model(policy.playable(opening.env) if has_env else policy, format)


def make_driver(settings: Any, make_agent: MakeAgent, stopwatch: Stopwatch) -> Any:
    if isinstance(settings, offline.OfflineSettings):
        return DatasetDriver(settings, make_agent, stopwatch)
    on_host = HostSeedsDriver if settings.by_seed else HostDriver
    return (DeviceDriver if settings.env.on_device else on_host)(settings, make_agent, stopwatch)


def _seed_index(given: dict[str, Any]) -> int | None:
    """Takes it out of the flags that were `given`."""
    return SeedFlags(**flags.take(given, SeedFlags())).seed_index if "seed_index" in given else None


def _task(agent: AnyAgent, w: str, run: str) -> dict[str, Tree]:
    """`--w` as the value of the one input that the agent's `tasks` give its policy."""
    inputs = next(iter(agent.tasks().values()), {})
    if len(inputs) != 1:
        has = f"the inputs {', '.join(inputs)}" if inputs else "no task"
        raise InputError(f"--w has no meaning for {run}, whose policy takes {has}. Leave it out.")
    ((name, usual),), row = inputs.items(), matrix(w)[0]
    if row.size != np.size(usual):
        raise InputError(f"--w must have a length of {np.size(usual)} for {run}, and it is {w}.")
    return {name: row.reshape(np.shape(usual))}
