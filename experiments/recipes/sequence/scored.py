"""A stored sequence policy in closed loop, for `experiments.evaluate`."""

from pathlib import Path
from typing import Any

from agents.settings import InputError
from envs import fetch as arm
from experiments.recipes.sequence import fetch
from experiments.recipes.sequence.clone import ClonePlayer
from experiments.recipes.sequence.policy import Policy
from experiments.runtime import video


def score(
    policy: Policy, episodes: int, seed: int, film: Path | None, seconds: float, encoder: str
) -> dict[str, Any]:
    if policy.config["task"] == "rlds":
        raise InputError(
            "A policy of --task=rlds has no environment to play in. Its accuracy on held-out "
            "episodes is in its summary.json."
        )
    if policy.config["task"] == "atari":
        player = ClonePlayer(policy)
        with video.film(film, seconds) as on_screen:
            scores = player.play(episodes, seed, on_screen)
        return scores.describe() | {"protocol": player.protocol()}
    embeddings = policy.embed(arm.INSTRUCTIONS, encoder)
    trials = fetch.try_out(policy, embeddings, episodes, seed, film, seconds)
    returns = {"mean_return": trials.successes.mean(), "returns": trials.successes.tolist()}
    return returns | fetch.rates(trials) | {"protocol": arm.protocol()}
