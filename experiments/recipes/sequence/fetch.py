"""`--task=fetch`: a scripted expert's demonstrations, and trials in new scenes."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from agents import specs
from envs.datasets.windows import Episodes
from envs.worlds import fetch, opengl
from experiments.formats import video
from experiments.recipes.sequence import recordings
from experiments.recipes.sequence.interface import Interface, describe_encoder, load_encoder
from experiments.recipes.sequence.policy import Actor, Policy
from experiments.recipes.sequence.settings import FetchConfig

_CHUNK_EPISODES = 128
# A film enlarges each screen so many times, and shows it for so many frames.
_ZOOM, _HOLD = 3, 3
_FILM_SECONDS = 20


class FetchSource:
    def __init__(self, config: FetchConfig, seed: int) -> None:
        opengl.require()
        self._config, self._seed = config, seed
        encoder = load_encoder(config.sentence_encoder)
        self._embeddings = encoder(fetch.INSTRUCTIONS)
        instruction = specs.Array(self._embeddings.shape[1:])
        observation = {specs.IMAGE: fetch.IMAGE, specs.INSTRUCTION: instruction}
        self.interface = Interface(observation, fetch.ACTION, {}, describe_encoder(encoder))

    def open(self, run: Path) -> tuple[Episodes, Episodes]:
        demonstrate = functools.partial(fetch.demonstrate, self._seed, embeddings=self._embeddings)
        return recordings.record(run, self._config.demonstrations, _CHUNK_EPISODES, demonstrate)

    def play(self, policy: Policy, run: Path) -> dict[str, Any]:
        if not (scenes := self._config.eval_episodes):
            return {}
        film = run / "fetch.mp4"
        trials = try_out(policy, self._embeddings, scenes, self._seed, film, _FILM_SECONDS)
        results = rates(trials)
        returns = trials.successes.tolist()
        return {"eval_return": results["success_rate"], "eval_returns": returns, "results": results}

    def protocol(self) -> dict[str, Any]:
        return fetch.protocol()


def try_out(
    policy: Policy,
    embeddings: np.ndarray,
    scenes: int,
    seed: int,
    film: Path | None,
    seconds: float,
) -> fetch.Trials:
    actor = Actor(policy, fetch.ARMS)

    def act(images: np.ndarray, told: np.ndarray, first: bool) -> np.ndarray:
        observation = {specs.IMAGE: images, specs.INSTRUCTION: embeddings[told]}
        return actor.chunks(observation, first)[:, 0]

    with video.film(film, seconds) as add:

        def show(screens: np.ndarray) -> None:
            if add:
                for frame in [_side_by_side(screens)] * _HOLD:
                    add(frame)

        return fetch.evaluate(act, scenes, seed, show)


def rates(trials: fetch.Trials) -> dict[str, float]:
    success = float(trials.successes.mean())
    return {"success_rate": success, "swapped_success_rate": trials.swapped_rate}


def _side_by_side(screens: np.ndarray) -> np.ndarray:
    panels = []
    for screen, instruction in zip(screens, fetch.INSTRUCTIONS, strict=True):
        panel = Image.fromarray(screen.repeat(_ZOOM, axis=0).repeat(_ZOOM, axis=1))
        place = panel.width / 2, panel.height - 14
        ImageDraw.Draw(panel).text(place, instruction, "white", anchor="ms", font_size=20)
        panels.append(np.asarray(panel))
    return np.concatenate(panels, axis=1)
