"""A DQN or PQN policy in a run folder, with the settings that it was trained under."""

import os
from collections.abc import Callable
from typing import NamedTuple

import jax

from agents.settings import InputError
from agents.types import Tree
from experiments.recipes.dqn import presets
from experiments.recipes.dqn.methods import make_method
from experiments.recipes.dqn.settings import QSettings
from experiments.runtime.checkpoints import Checkpoints
from experiments.runtime.config import Recipe
from experiments.runtime.run_folder import RunFolder

_EXPERIMENTS = {"dqn_atari": presets.ATARI, "dqn_cartpole": presets.CARTPOLE}
_LOADED_BY = {"option_keyboard": "experiments.keyboards", "sequence_policy": "experiments.policies"}


class Stored(NamedTuple):
    recipe: Recipe[QSettings]
    step: int
    params: Tree
    q_values: Callable[[Tree, Tree], Tree]


def load(path: str | os.PathLike[str], checkpoint: str | int = "best") -> Stored:
    folder = RunFolder(path)
    if (experiment := folder.stored_values()["experiment"]) in _LOADED_BY:
        raise InputError(f"{folder.path} is from {experiment}. See {_LOADED_BY[experiment]}.")
    recipe = folder.stored_recipe(_EXPERIMENTS)
    agent, seen = make_method(recipe.settings).agent, recipe.settings.env.blank_step(1).observation
    described = jax.eval_shape(agent.init, jax.random.key(0), seen).params
    step, params = Checkpoints(folder.path).load_policy(checkpoint, like=described)
    return Stored(recipe, step, params, agent.q_values)
