"""python -m experiments.evaluate --run=DIR [flags]

Plays fresh whole games with a run's policy, and prints their scores as one JSON object.
"""

import dataclasses
import json
from collections.abc import Sequence

import jax

from agents.settings import Config, InputError, matrix, setting
from agents.types import Tree
from envs.atari import CUMULANTS
from experiments.recipes.dqn import stored
from experiments.recipes.dqn.player import Player
from experiments.recipes.keyboard import atari
from experiments.recipes.keyboard import stored as keyboards
from experiments.recipes.keyboard.parts import check_width
from experiments.recipes.sequence import scored
from experiments.recipes.sequence import settings as sequence_settings
from experiments.recipes.sequence.policy import load_policy
from experiments.runtime import entry, flags, run_folder, video


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Options(Config):
    run: str = setting("", "The run's folder.")
    checkpoint: str = setting("best", "best, latest or a step.")
    episodes: int = setting(30, "Games to play.", at_least=1, at_most=100_000)
    seed: int = setting(
        1_000_000,
        "Decides the games. The run's own seed repeats those that chose its best.",
        at_least=0,
    )
    w: str = setting("", "The task of an Atari keyboard; by default its first.", numbers="row")
    sentence_encoder: str = setting("", "Where a copy of a Fetch policy's encoder is.")
    video: str = setting("", "Film the first game, to an .mp4 or a .gif file.")
    video_seconds: float = setting(0.0, "Stop filming after this long; 0 never.", at_least=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Protocol(Config):
    """The run's own settings parse these."""

    eval_epsilon: str = setting("", "Chance of a random action, in place of the run's.")
    sticky_actions: float = setting(0.0, "Sticky actions, in place of the run's.", when_true=0.25)
    max_episode_steps: str = setting("", "The time limit, in place of the run's.")


def main(argv: Sequence[str]) -> None:
    given = flags.parse(argv, __doc__, [_Options(), _Protocol()])
    protocol = flags.take(given, _Protocol())
    options = _Options(**given)
    if not options.run:
        raise InputError("Say which run to evaluate: --run=DIR.")
    film = run_folder.local(options.video) if options.video else None
    values = run_folder.RunFolder(options.run).stored_values()
    if options.sentence_encoder and values.get("task") != "fetch":
        raise InputError("--sentence_encoder is for a sequence policy of --task=fetch.")
    if values["experiment"] == sequence_settings.EXPERIMENT:
        for flag in [*protocol, *["w"] * bool(options.w)]:
            raise InputError(f"--{flag} has no meaning for a sequence policy. Leave it out.")
        policy = load_policy(options.run, options.checkpoint)
        filming = film, options.video_seconds
        step = policy.step
        result = scored.score(
            policy, options.episodes, options.seed, *filming, options.sentence_encoder
        )
    else:
        player, step, params = _load(options, values, protocol)
        with video.film(film, options.video_seconds) as on_screen:
            scores = player.play(jax.device_put(params), options.episodes, options.seed, on_screen)
        result = scores.describe() | {"protocol": player.protocol()}
    print(json.dumps(result | {"step": step, "seed": options.seed}))


def _load(options: _Options, values: Tree, protocol: dict[str, str]) -> tuple[Player, int, Tree]:
    if keyboards.is_scavenger(values):
        raise InputError(
            f"{options.run} is a Scavenger study, whose scores are in its summary.json. For a new "
            "task, give it to another study of experiments.option_keyboard as --keyboard or --phi."
        )
    if values["experiment"] == keyboards.EXPERIMENT:
        recipe, step, params = atari.load(options.run, options.checkpoint)
        study = recipe.settings.replace(**protocol)
        w = matrix(options.w or study.agent.tasks)[:1]
        check_width("--w", w, len(CUMULANTS))
        return study.player(), step, (params, w[0])
    if options.w:
        raise InputError(f"--w is for a keyboard, and {options.run} holds a Q-network.")
    policy = stored.load(options.run, options.checkpoint)
    return Player(policy.recipe.settings.replace(**protocol)), policy.step, policy.params


if __name__ == "__main__":
    entry.run(main)
