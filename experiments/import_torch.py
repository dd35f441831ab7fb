"""python -m experiments.import_torch --checkpoint=FILE --env=GAME --workdir=DIR [flags]

Makes a run folder from a PyTorch Nature DQN, plain or dueling, and tries it in a few short games.
The flags from --env on give the protocol that it will be evaluated under.
"""

import dataclasses
import tempfile
from collections.abc import Sequence
from pathlib import Path

from agents.settings import Config, InputError, matrix, setting
from envs.atari import AtariConfig
from experiments.recipes.dqn import presets, trial
from experiments.runs import load_run
from experiments.settings import config, entry, extras, flags
from experiments.storage import imports, run_folder

_USUAL_RANGES = ((0, 1), (0, 255), (-1, 1))


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Options(Config):
    checkpoint: str = setting(
        "", "A state dict, a checkpoint with one, or Stable-Baselines3's zip."
    )
    workdir: str = setting("", "The run folder to make.")
    key: str = setting(
        "", "The prefix of the network's keys, such as agent.q, if the file holds several networks."
    )
    input_range: str = setting(
        "",
        "The values of black and white in the network's input, such as 0,255 for raw pixels. By "
        "default what the file says, or else 0,1.",
        numbers="row",
    )
    trial_steps: int = setting(
        1000, "Steps in each episode that checks the import; 0 skips the check.", at_least=0
    )

    def check(self) -> None:
        if self.input_range:
            ends = matrix(self.input_range)[0]
            if len(ends) != 2 or ends[0] >= ends[1]:
                raise InputError(
                    "--input_range must be the values of black and white, such as 0,1 or 0,255 or "
                    "-1,1."
                )


def main(argv: Sequence[str]) -> None:
    given = flags.parse(argv, __doc__, [_Options(), AtariConfig()])
    options = _Options(**flags.take(given, _Options()))
    if not (options.checkpoint and options.workdir and "env" in given):
        raise InputError("Give all of --checkpoint=FILE, --env=GAME and --workdir=DIR.")
    settings = config.resolve("dqn_atari", presets.ATARI, given)
    env = settings.env
    if (shape := env.spec().observation.shape) != (4, 84, 84):
        raise InputError(
            f"A Nature DQN sees (4, 84, 84), and these flags give {shape}. "
            "Leave out --colour, --frame_stack and --frame_size."
        )
    source, workdir = map(run_folder.local, (options.checkpoint, options.workdir))
    imports.check_empty(workdir, "Choose another --workdir.")
    extras.require("torch")
    from experiments.formats import torch_file
    from experiments.recipes.dqn import imported, torch_selection

    file = torch_file.read(source)
    tensors, layout = torch_selection.select(file.tensors, options.key.strip(". "))
    low, high = _input_range(options.input_range, file.input_range)
    network = imported.from_torch(tensors, (low, high))
    _check_actions(network.actions, env)
    settings = settings.replace(hidden_size=network.hidden_size, dueling=network.dueling)

    origin = {"file": source.name, "layout": layout, "input_range": f"{low:g},{high:g}"}
    if options.trial_steps:
        with tempfile.TemporaryDirectory() as scratch:
            imports.write(Path(scratch, "run"), settings, network.params, origin)
            _try(Path(scratch, "run"), env, options.trial_steps, raw_pixels=high == 255)
    imports.check_empty(workdir, "Choose another --workdir.")
    imports.write(workdir, settings, network.params, origin)
    print(
        f"Made {workdir} for {env.name}: a {'dueling' if network.dueling else 'plain'} Nature DQN "
        f"from {tensors[0].name} to {tensors[-1].name}, with inputs of {low:g} to {high:g}.",
        flush=True,
    )


def _input_range(flag: str, stated: tuple[float, float] | None) -> tuple[float, float]:
    if flag:
        low, high = matrix(flag)[0].tolist()
        return low, high
    if stated and stated not in _USUAL_RANGES:
        raise InputError(
            f"The file has normalize_images=False and observations of {stated[0]:g} to "
            f"{stated[1]:g}, which does not say how pixels were scaled. Give --input_range, "
            "such as 0,1."
        )
    return stated or (0, 1)


def _check_actions(outputs: int, env: AtariConfig) -> None:
    actions = len(env.action_meanings())
    if outputs == actions:
        return
    remedy = "Check --env."
    if outputs == 18:
        remedy = "Check --env, or add --full_action_space."
    elif env.full_action_space and outputs < 18:
        remedy = "Check --env, or leave out --full_action_space."
    elif outputs > 18 and outputs % actions == 0:
        remedy = f"A distributional head, here of {outputs // actions} atoms, cannot be imported."
    raise InputError(f"The network has {outputs} actions, and {env.name} has {actions}. {remedy}")


def _try(workdir: Path, env: AtariConfig, steps: int, raw_pixels: bool) -> None:
    run = load_run(workdir)
    result = trial.play(run.policy, run.params, env, steps)
    print(
        f"In {trial.GAMES} episodes of up to {result.steps} steps it scores {result.score:g}. "
        f"Random play scores {result.random_mean:g}, and {result.random_best:g} at best.",
        flush=True,
    )
    if result.beats_chance:
        return
    scale = "0,1 if pixels were divided by 255" if raw_pixels else "0,255 if it saw raw pixels"
    fault = "always takes one action, and " if result.one_action else ""
    raise InputError(
        f"The policy {fault}does no better than chance, so it was not imported. Try "
        f"--input_range={scale}, and check --env and its protocol's flags.\n"
        "If its first reward comes late, raise --trial_steps. --trial_steps=0 imports it untried."
    )


if __name__ == "__main__":
    entry.run(main)
