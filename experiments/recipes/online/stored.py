"""An agent's policy in a run folder, with the settings that it was trained under."""

import dataclasses
import os
from typing import Any, NamedTuple

import jax

from agents import observations
from agents.networks.compute import Compute
from agents.observations import EnvSpec
from agents.settings import InputError
from agents.types import Tree
from experiments.recipes.online import shapes
from experiments.recipes.online.backend import Backend
from experiments.recipes.online.device_player import DevicePlayer
from experiments.recipes.online.player import Player
from experiments.recipes.online.probes import Probe
from experiments.recipes.online.settings import AnyAgent, MakeAgent, OnlineSettings, build
from experiments.runtime import arrays, members
from experiments.runtime.checkpoints import Checkpoints
from experiments.runtime.config import Recipe
from experiments.runtime.run_folder import RunFolder


class Stored(NamedTuple):
    """`agent` computes in float32 with XLA's own kernels, so that it runs and exports anywhere."""

    recipe: Recipe[OnlineSettings]
    step: int
    params: Tree
    agent: AnyAgent
    env: EnvSpec
    make_agent: MakeAgent

    def player(self) -> Player | DevicePlayer:
        """It computes as training did, and so repeats the run's own scores."""
        settings = self.recipe.settings
        backend, kind = (
            Backend(settings.backend),
            DevicePlayer if settings.env.on_device else Player,
        )
        agent = build(self.make_agent, settings.agent_config(), self.env, backend.compute)
        return kind(settings, agent)

    def playable(self, env: str = "", **changes: Any) -> "Stored":
        """With the run's environment made, and perhaps some of its settings changed.

        `env` is what the user typed. A module that only the folder names is never imported.
        """
        settings = self.recipe.settings
        if settings.env.module and not env:
            raise InputError(
                f"The run's environment is in the module {settings.env.module}, and opening a "
                f"folder imports no code. If you trust it, add --env={settings.flat()['env']}."
            )
        settings = settings.replace(**changes | ({"env": env} if env else {}))
        now = settings.spec()
        if (now.observation, now.num_actions) != (self.env.observation, self.env.num_actions):
            raise InputError(
                f"The policy is for {self.env.num_actions} actions and {self.env.observation}. "
                f"{now.name} now has {now.num_actions} and {now.observation}."
            )
        return self._replace(recipe=dataclasses.replace(self.recipe, settings=settings))


def describe(env: EnvSpec) -> dict[str, Any]:
    return {"env_spec": vars(env) | {"observation": observations.to_json(env.observation)}}


def load(
    recipe: Recipe[OnlineSettings],
    make_agent: MakeAgent,
    path: str | os.PathLike[str],
    checkpoint: str | int,
    seed_index: int | None = None,
) -> Stored:
    """It makes no environment of the user's."""
    folder, settings = RunFolder(path), recipe.settings
    if stored := folder.description().get("env_spec"):
        env = EnvSpec(**stored | {"observation": observations.from_json(stored["observation"])})
    elif settings.env.module:
        raise InputError(f"{folder.path} has lost its run.json. Restore it from a backup.")
    else:
        env = settings.spec()
    own = members.pick_settings(folder, listed := settings.members(), seed_index)
    if settings.env.on_device:
        recipe = dataclasses.replace(recipe, settings=settings.replace(**own))
    agent = build(make_agent, recipe.settings.agent_config(), env, Compute())
    like = shapes.state_of(agent, env).params
    lead = (len(listed),) if listed[1:] else ()
    whole = jax.tree.map(lambda x: jax.ShapeDtypeStruct((*lead, *x.shape), x.dtype), like)
    step, params = Checkpoints(folder.path).load_policy(checkpoint, like=arrays.nested(whole))
    if lead:
        params = members.pick(params, seed_index or 0)
        if not members.finite(jax.tree.leaves(params), 1).any():
            raise InputError(
                f"seed_index {seed_index or 0} of {folder.path} had diverged by step {step:,}. "
                "Choose another with --seed_index."
            )
    params = arrays.unflatten(like, arrays.flatten(params))
    Checkpoints(folder.path).check_outputs(step, Probe(agent, env)(params), seed_index or 0)
    return Stored(recipe, step, params, agent, env, make_agent)
