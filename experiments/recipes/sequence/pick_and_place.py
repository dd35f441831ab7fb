"""`--task=pick_and_place`: a scripted expert's demonstrations, and trials in new scenes."""

import functools
import logging
from pathlib import Path
from typing import Any

import numpy as np

from agents import specs
from agents.settings import InputError
from envs.datasets.reader import Field
from envs.datasets.windows import Episodes
from envs.worlds import opengl
from envs.worlds import pick_and_place as arm
from experiments.formats import video
from experiments.recipes.sequence import keys, recordings
from experiments.recipes.sequence.interface import Interface
from experiments.recipes.sequence.policy import Actor, Policy
from experiments.recipes.sequence.settings import PickConfig

_CHUNK_EPISODES = 128
_FIELDS = {
    **{name: Field("image", arm.IMAGE.shape) for name in arm.CAMERAS},
    arm.GRIPPER: Field("float32", arm.STATE.shape),
    "action": Field("float32", arm.ACTION["action"].shape),
}
# A film enlarges the cameras so many times, and runs as fast as the simulator's clock.
_ZOOM, _FPS = 4, 25 / arm.REPEAT


class PickSource:
    """It records every camera and the state, whichever the policy is given."""

    def __init__(self, config: PickConfig, seed: int) -> None:
        opengl.require()
        self._config, self._seed = config, seed
        images = keys.cameras(_FIELDS, config.image_keys)
        if not images:
            raise InputError("Only a camera shows the block. Give --image_keys=front, side or all.")
        state = keys.state(_FIELDS, config.state_keys, ["action"], images)
        self._keys = keys.Keys(images, state, "", ["action"])
        observation = {specs.camera(index): arm.IMAGE for index in range(len(images))}
        observation |= {specs.STATE: arm.STATE} if state else {}
        self.interface = Interface(observation, arm.ACTION, {"keys": self._keys.stored(_FIELDS)})

    def open(self, run: Path) -> tuple[Episodes, Episodes]:
        lines = ["A scripted expert demonstrates.", *keys.describe(_FIELDS, self._keys)]
        logging.getLogger(__name__).info("\n".join(lines))
        count, play = self._config.demonstrations, functools.partial(arm.demonstrate, self._seed)
        seen = functools.partial(_renamed, interface=self.interface)
        return recordings.record(run, count, _CHUNK_EPISODES, play, seen)

    def play(self, policy: Policy, run: Path) -> dict[str, Any]:
        if not (scenes := self._config.eval_episodes):
            return {}
        successes = try_out(policy, scenes, self._seed, run / "pick_and_place.mp4", 0)
        rate = float(successes.mean())
        returns = successes.tolist()
        return {"eval_return": rate, "eval_returns": returns, "results": {"success_rate": rate}}

    def protocol(self) -> dict[str, Any]:
        return protocol(self._config.played_actions)


def protocol(played_actions: int) -> dict[str, Any]:
    return arm.protocol() | {"played_actions": played_actions}


def try_out(
    policy: Policy, scenes: int, seed: int, film: Path | None, seconds: float
) -> np.ndarray:
    """For each scene, 1 if the block ends at the target, or else 0."""
    actor, played = Actor(policy, arm.ARMS), policy.config["played_actions"]

    def act(seen: dict[str, np.ndarray], first: bool) -> np.ndarray:
        return actor.chunks(_renamed(seen, policy.interface), first)[:, :played]

    with video.film(film, seconds, _FPS) as add:
        show = (lambda screen: add(screen.repeat(_ZOOM, 0).repeat(_ZOOM, 1))) if add else None
        return arm.evaluate(act, scenes, seed, show).astype(float)


def _renamed(seen: dict[str, np.ndarray], interface: Interface) -> dict[str, np.ndarray]:
    names = interface.camera_keys() | ({specs.STATE: arm.GRIPPER} if interface.state_keys() else {})
    return {name: seen[key] for name, key in names.items()}
