"""What `--protocol` stands for: a benchmark's rules of play, its length and its evaluation."""

import logging
from collections.abc import Mapping
from typing import Any

from agents.settings import InputError, choose

PROTOCOLS: dict[str, dict[str, Any]] = {
    "none": {},
    "atari100k": {
        "total_steps": 100_000,
        "sticky_actions": 0.0,
        "noop_max": 30,
        "fire_reset": False,
        # A lost life is terminal for the learner, and the game goes straight on.
        "life_loss": "zero_discount",
        "max_episode_steps": 27_000,
        "full_action_space": False,
        # Only the last policy is scored, so none is picked for a lucky evaluation.
        "eval_every": 0,
        "eval_episodes": 100,
        "eval_epsilon": 0.001,
    },
}


def implied(values: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """The values of the protocol that `values` name, for a run that has `settings`."""
    name = choose("protocol", values.get("protocol", "none"), PROTOCOLS)
    if PROTOCOLS[name].keys() - settings.keys():
        env = values.get("env", settings["env"])
        raise InputError(f"--protocol={name} is for Atari games, not {env}. Leave it out.")
    return PROTOCOLS[name]


def warn_of_departures(settings: Mapping[str, Any]) -> None:
    """Other flags, and a `--config`, win over the protocol."""
    rules = PROTOCOLS[name := settings["protocol"]]
    if changed := [f"{k}={settings[k]}, not {x}" for k, x in rules.items() if settings[k] != x]:
        message = f"This run departs from --protocol={name}: {'; '.join(changed)}."
        logging.getLogger(__name__).warning(message)
