"""python -m experiments.evaluate --run=DIR [flags]

Plays fresh whole games with a run's policy, and prints their scores as one JSON object.
"""

import contextlib
import dataclasses
import json
from collections.abc import Sequence

import jax

from agents.settings import Config, InputError, setting
from experiments.q_learning import stored
from experiments.q_learning.player import Player
from experiments.runtime import flags, program, run_folder, video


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
    recipe, step, params = stored.load(options.run, options.checkpoint)
    player = Player(recipe.settings.replace(**protocol))

    filming = video.film(run_folder.local(options.video), options.video_seconds)
    with filming if options.video else contextlib.nullcontext() as on_screen:
        scores = player.play(jax.device_put(params), options.episodes, options.seed, on_screen)
    result = {"mean_return": scores.mean, **scores._asdict(), "timeouts": sum(scores.timed_out)}
    print(json.dumps(result | {"step": step, "seed": options.seed, "protocol": player.protocol()}))


if __name__ == "__main__":
    program.run(main)
