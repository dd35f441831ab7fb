"""The program of any agent that learns as it plays."""

import dataclasses
import logging
import os
from typing import Any, ClassVar

import jax
import numpy as np

from agents.settings import Config, InputError, matrix, setting
from agents.types import Tree
from envs import secret_names
from experiments.formats.model import Model
from experiments.recipes.online import computation, exported, protocols, stored
from experiments.recipes.online.device_task import DeviceTask
from experiments.recipes.online.player import protocol
from experiments.recipes.online.settings import AnyAgent, MakeAgent, OnlineSettings
from experiments.recipes.online.task import OnlineTask
from experiments.runtime import config, flags, video
from experiments.runtime.program import Program
from experiments.runtime.requests import Evaluation, Opening, Request, UnusedSetting
from experiments.runtime.run_folder import RunFolder, local
from experiments.runtime.stopwatch import Stopwatch

_log = logging.getLogger(__name__)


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


class OnlineProgram(Program):
    """A flag that has no effect on the agent is refused. With `lenient`, it gets a warning."""

    evaluate_flags: Config = ProtocolFlags()
    export_flags: Config = SeedFlags()
    is_users = False
    # The settings that the experiment's file gives a value, which must take effect as a flag must.
    chosen_settings: frozenset[str] = frozenset()

    def __init__(
        self, name: str, presets: config.Presets[Any], make_agent: MakeAgent, lenient: bool = False
    ) -> None:
        super().__init__(name, presets)
        self.make_agent, self._lenient = make_agent, lenient

    def make_task(self, request: Request, stopwatch: Stopwatch) -> OnlineTask | DeviceTask:
        settings: OnlineSettings = request.recipe.settings
        values, usual = settings.flat(), request.preset.flat()
        protocols.warn_of_departures(values)
        typed = set(request.given)
        if vars(settings.agent).keys() <= typed:
            # A run's own config.yaml repeats its preset.
            typed = {name for name in typed if values[name] != usual[name]}
        # What is turned off needs no effect.
        chosen = {name for name in typed | self.chosen_settings if values.get(name)}
        # A setting that the agent shares with the run takes effect there.
        chosen -= {*vars(settings.run), *vars(settings.env), *vars(settings.play)}
        if (varied := settings.members()[0].keys() - {"seed"}) & typed:
            name = varied.pop()
            raise UnusedSetting(
                f"--{name} would have no effect beside --vary={name}. Leave it out."
            )
        task = (DeviceTask if settings.env.on_device else OnlineTask)(
            settings, self.make_agent, stopwatch
        )
        if ignored := [name for name in task.unused if name in chosen]:
            spelled = " ".join(f"--{name}={values[name]}" for name in ignored)
            problem = (
                f"{spelled} would have no effect: with these settings the agent never reads it."
            )
            if not self._lenient:
                raise UnusedSetting(f"{problem} Leave it out.")
            _log.warning(problem)
        return task

    def describe(self, settings: OnlineSettings) -> dict[str, Any]:
        listed = settings.members()
        is_plain = listed == [{"seed": settings.run.seed}]
        return stored.describe(settings.spec()) | ({} if is_plain else {"members": listed})

    def computation(self, settings: OnlineSettings) -> dict[str, str] | None:
        if not (self.is_users or (settings.env.module and settings.env.on_device)):
            return None
        digest = computation.digest(settings, self.make_agent)
        return {"digest": digest, "libraries": computation.libraries()}

    def load(
        self,
        path: str | os.PathLike[str],
        checkpoint: str | int = "best",
        seed_index: int | None = None,
    ) -> stored.Stored:
        recipe = self.stored_recipe(RunFolder(path))
        return stored.load(recipe, self.make_agent, path, checkpoint, seed_index)

    def score(self, evaluation: Evaluation, given: dict[str, Any]) -> dict[str, Any]:
        secret_names.refuse(str(given.get("env_args", "")))
        w = ProtocolFlags(w=given.pop("w", "")).w
        policy = self.load(evaluation.run, evaluation.checkpoint, _seed_index(given))
        policy = policy.playable(evaluation.env, **given)
        task = _task(policy.agent, w, evaluation.run) if w else None
        settings, film = policy.recipe.settings, evaluation.video and local(evaluation.video)
        if film:
            settings.env.check_render()
        with video.film(film or None, evaluation.video_seconds, settings.env.fps) as on_screen:
            params, player = jax.device_put(policy.params), policy.player()
            scores = player.play(params, evaluation.episodes, evaluation.seed, on_screen, task)
        return scores.describe() | {
            "protocol": protocol(settings, policy.agent),
            "step": policy.step,
        }

    def model(self, opening: Opening, format: str, given: dict[str, Any]) -> Model:
        policy = self.load(opening.run, opening.checkpoint, _seed_index(given)).playable(
            opening.env
        )
        return exported.make_model(policy, format)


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
