"""python -m experiments.import_torch --checkpoint=FILE --env=GAME --workdir=DIR [flags]

Makes a run folder from a PyTorch Nature DQN saved by DeepRL, CleanRL or Stable-Baselines3.
The other flags give the protocol that it will be evaluated under.
"""

import dataclasses
from collections.abc import Sequence

from agents.settings import Config, InputError, setting
from envs.atari import AtariConfig
from experiments.recipes.dqn import imported, presets
from experiments.runtime import config, entry, extras, flags, imports, run_folder


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Options(Config):
    checkpoint: str = setting("", "A state dict, or Stable-Baselines3's .zip.")
    workdir: str = setting("", "The run folder to make.")


def main(argv: Sequence[str]) -> None:
    given = flags.parse(argv, __doc__, [_Options(), AtariConfig()])
    options = _Options(**flags.take(given, _Options()))
    if not (options.checkpoint and options.workdir and "env" in given):
        raise InputError("Give all of --checkpoint=FILE, --env=GAME and --workdir=DIR.")
    recipe = config.resolve("dqn_atari", presets.ATARI, given)
    source, workdir = map(run_folder.local, (options.checkpoint, options.workdir))
    imports.check_empty(workdir, "Choose another --workdir.")
    extras.require("torch")
    from experiments.formats import torch_file

    codebase, params = imported.from_torch(torch_file.read_tensors(source))
    hidden, actions = params["params"]["output"]["kernel"].shape
    env = recipe.settings.env
    if actions != len(env.action_meanings()):
        raise InputError(
            f"The network has {actions} actions, and {env.name} has {len(env.action_meanings())}. "
            + ("Check --env, or add --full_action_space." if actions == 18 else "Check --env.")
        )
    recipe = dataclasses.replace(recipe, settings=recipe.settings.replace(hidden_size=hidden))

    imports.write(workdir, recipe, params, {"file": source.name, "layout": codebase})
    print(f"Made {workdir} from {codebase}'s layout, for {env.name}.")


if __name__ == "__main__":
    entry.run(main)
