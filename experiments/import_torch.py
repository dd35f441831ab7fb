"""python -m experiments.import_torch --checkpoint=FILE --env=GAME --workdir=DIR [flags]

Makes a run folder from a PyTorch Nature DQN saved by DeepRL, CleanRL or Stable-Baselines3.
The other flags give the protocol that it will be evaluated under.
"""

import dataclasses
from collections.abc import Sequence

from agents.settings import Config, InputError, setting
from envs.atari import AtariConfig
from experiments.formats import extras
from experiments.q_learning import imported, presets
from experiments.runtime import arrays, config, flags, program, run_folder
from experiments.runtime.checkpoints import Checkpoints
from experiments.runtime.outputs import drafted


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
    if workdir.exists() and (workdir.is_file() or any(workdir.iterdir())):
        raise InputError(f"{workdir} exists and is not empty. Choose another --workdir.")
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

    with drafted(workdir, replace_folder=True) as draft:
        Checkpoints(draft).save_policy(params)
        folder = run_folder.RunFolder(draft)
        folder.begin(recipe)
        origin = {"file": source.name, "layout": codebase}
        folder.finish({"steps": 0, "params_sha256": arrays.sha256(params), "imported": origin})
    print(f"Made {workdir} from {codebase}'s layout, for {env.name}.")


if __name__ == "__main__":
    program.run(main)
