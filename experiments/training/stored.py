"""An agent's policy in a run folder, with the settings that it was trained under."""

import os
from typing import Any, NamedTuple

import jax

from agents import checks, observations
from agents.agent import AnyAgent
from agents.observations import EnvSpec
from agents.settings import InputError
from agents.types import Tree
from envs.datasets import steps
from experiments.storage import arrays, members
from experiments.storage.checkpoints import Checkpoints
from experiments.storage.run_folder import RunFolder
from experiments.training.agent_settings import AgentSettings, MakeAgent
from experiments.training.backend import Backend
from experiments.training.device_evaluator import DeviceEvaluator, evaluator_for
from experiments.training.evaluator import Evaluator
from experiments.training.probes import Probe

_SPECS = "observation", "action"


class Stored(NamedTuple):
    """`agent` computes in float32 with XLA's own kernels, so that it runs and exports anywhere."""

    settings: AgentSettings
    step: int
    params: Tree
    agent: AnyAgent
    env: EnvSpec
    make_agent: MakeAgent

    def player(self) -> Evaluator | DeviceEvaluator:
        """It computes as training did, and so repeats the run's own scores."""
        env = Backend(self.settings.backend).computing(self.env)
        return evaluator_for(self.settings, self.make_agent, env)

    def playable(self, env: str = "", **changes: Any) -> "Stored":
        """With the run's environment made, and perhaps some of its settings changed.

        `env` is what the user typed. A module that only the folder names is never imported.
        """
        settings = self.settings
        if settings.env.module and not env:
            raise InputError(
                f"The run's environment is in the module {settings.env.module}, and opening a "
                f"folder imports no code. If you trust it, add --env={settings.flat()['env']}."
            )
        settings = settings.in_env(env) if env else settings
        if name := min(changes.keys() - settings.flat().keys(), default=""):
            raise InputError(f"--{name} has no meaning for this run. Leave it out.")
        settings = settings.replace(**changes)
        now, own = settings.env.spec(), self.env
        fits = (now.observation, now.action) == (own.observation, own.action)
        if not (fits if self.settings.env.name else steps.could_be_from(own, now)):
            raise InputError(
                f"The policy is for {self.env.action} and {self.env.observation}. "
                f"{now.name} now has {now.action} and {now.observation}."
            )
        return self._replace(settings=settings)


def describe(env: EnvSpec) -> dict[str, Any]:
    specs = {name: observations.to_json(vars(env)[name]) for name in _SPECS}
    return {"env_spec": vars(env) | specs}


def load(
    settings: AgentSettings,
    make_agent: MakeAgent,
    path: str | os.PathLike[str],
    checkpoint: str | int,
    seed_index: int | None = None,
) -> Stored:
    """It makes no environment of the user's."""
    folder = RunFolder(path)
    if stored := folder.description().get("env_spec"):
        specs = {name: observations.from_json(stored[name]) for name in _SPECS if name in stored}
        env = EnvSpec(**stored | specs)
    elif settings.env.module:
        raise InputError(f"{folder.path} has lost its run.json. Restore it from a backup.")
    else:
        env = settings.spec()
    own = members.pick_settings(folder, listed := settings.members(), seed_index)
    if settings.by_seed:
        settings = settings.replace(**own)
    agent = settings.build(make_agent, env)
    like = checks.state_of(agent, env).params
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
    return Stored(settings, step, params, agent, env, make_agent)
