"""A DQN or PQN policy in a run folder, with the settings that it was trained under."""

import os
from typing import NamedTuple

import jax

from agents.settings import InputError
from agents.types import Tree
from experiments.q_learning import presets
from experiments.q_learning.methods import make_method
from experiments.q_learning.settings import QSettings
from experiments.runtime import arrays
from experiments.runtime.checkpoints import Checkpoints
from experiments.runtime.config import Recipe
from experiments.runtime.run_folder import RunFolder

_EXPERIMENTS = {"dqn_atari": presets.ATARI, "dqn_cartpole": presets.CARTPOLE}


class Stored(NamedTuple):
    recipe: Recipe[QSettings]
    step: int
    params: Tree


def load(path: str | os.PathLike[str], checkpoint: str | int = "best") -> Stored:
    folder = RunFolder(path)
    values = folder.stored_values()
    experiment, preset = values.pop("experiment"), values.pop("preset")
    if preset not in _EXPERIMENTS.get(experiment, {}):
        raise InputError(f"{folder.path} is from {experiment} --preset={preset}, which is unknown.")
    # A setting that is newer than the run had its default there, whatever the preset says today.
    settings = _EXPERIMENTS[experiment][preset].defaults().replace(**values)
    step, params = Checkpoints(folder.path).load_policy(checkpoint)
    agent, seen = make_method(settings).agent, settings.env.blank_step(1).observation
    described = jax.eval_shape(agent.init, jax.random.key(0), seen).params
    if differences := arrays.shape_differences(params, described):
        raise InputError(
            f"The checkpoint in {folder.path} is of another network than its config.yaml "
            f"describes: {differences[0]}. Undo any edit of that file."
        )
    return Stored(Recipe(experiment, preset, settings), step, params)
