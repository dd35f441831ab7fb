"""EnvPool's Fetch arm, seen through a camera and told in words where to go.

A block and a target lie on a table. An episode succeeds if it ends with the gripper just above
the one that was named.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from agents import specs
from agents.types import Steps, Tree
from envs.seeds import evaluation_seeds, training_seeds
from envs.worlds import opengl

INSTRUCTIONS = ("go to the block", "go to the target")
IMAGE = specs.Array((64, 64, 3), "uint8")
ACTION = {"world_vector": specs.Bounded((3,), -1, 1)}
EPISODE_STEPS = 10
# In metres: the gripper's goal is this far above a thing, and it must end this near.
HOVER, TOLERANCE = 0.08, 0.05

# The camera that faces the robot, the size of its picture, and the table in that.
_CAMERA, _SCREEN, _TABLE = 3, 96, np.s_[:, 22:86, 16:80]
# An action of 1 asks for this many metres.
_REACH = 0.05
# Each arm's renderer takes about 100 MB.
ARMS = 4
# The expert's moves are disturbed by up to this deviation, so that it shows how to recover.
_NOISE = 0.6

# (images, each arm's instruction as an index, whether the episodes begin) to moves [arms, 3].
Policy = Callable[[np.ndarray, np.ndarray, bool], np.ndarray]


class Arms:
    """Arms that move in step. Each has a sequence of scenes, which its seed decides."""

    def __init__(self, seeds: Sequence[int]) -> None:
        self._ids = np.arange(len(seeds))
        self._pool = opengl.make_pool("FetchPush-v4", seeds, _SCREEN, render_camera_id=_CAMERA)

    def next_scenes(self) -> None:
        self._state = self._pool.reset()[0]

    def move(self, moves: np.ndarray) -> None:
        self._state = self._pool.step(np.pad(np.float32(moves), ((0, 0), (0, 1))))[0]

    def screens(self) -> np.ndarray:
        return np.asarray(self._pool.render(env_ids=self._ids))

    def offsets(self) -> np.ndarray:
        """From each gripper to the goal of each instruction, in metres, [arms, instructions, 3]."""
        things = np.stack([self._state["achieved_goal"], self._state["desired_goal"]], axis=1)
        return things + np.array([0, 0, HOVER]) - self._state["observation"][:, None, :3]

    def expert(self, told: np.ndarray) -> np.ndarray:
        """Proportional control, from positions that no policy is given."""
        return np.clip(self.offsets()[self._ids, told] / _REACH, -1, 1).astype(np.float32)


def demonstrate(seed: int, chunk: int, episodes: int, embeddings: np.ndarray) -> list[Steps]:
    """At least `episodes` of the expert, each in a new scene, under `embeddings` in turn."""
    arms, rng = Arms(training_seeds(seed, ARMS, chunk)), np.random.default_rng([seed, chunk])
    told, result = np.arange(ARMS) % len(INSTRUCTIONS), []
    for _ in range(0, episodes, ARMS):
        arms.next_scenes()
        images, moves, noise = [], [], rng.uniform(0, _NOISE, (ARMS, 1))
        for _ in range(EPISODE_STEPS):
            images.append(arms.screens()[_TABLE])
            moves.append(arms.expert(told))
            arms.move(np.clip(moves[-1] + noise * rng.normal(size=(ARMS, 3)), -1, 1))
        for arm, embedding in enumerate(embeddings[told]):
            observation = {
                specs.IMAGE: np.stack([each[arm] for each in images]),
                specs.INSTRUCTION: np.tile(embedding, (EPISODE_STEPS, 1)),
            }
            action = {"world_vector": np.stack([each[arm] for each in moves])}
            result.append(Steps(observation, action, np.ones(EPISODE_STEPS, bool)))
    return result


class Trials(NamedTuple):
    """`reached[scene, told, goal]`: whether the arm ended at `goal` when it was `told`."""

    reached: np.ndarray

    @property
    def successes(self) -> np.ndarray:
        """Each scene's share of instructions that were followed."""
        return self.reached.diagonal(axis1=1, axis2=2).mean(axis=1)

    @property
    def swapped_rate(self) -> float:
        """How often a goal is reached when the policy is told another."""
        return float(self.reached[:, ~np.eye(len(INSTRUCTIONS), dtype=bool)].mean())


def evaluate(
    policy: Policy, scenes: int, seed: int, on_screens: Callable[[np.ndarray], Tree] | None = None
) -> Trials:
    """Plays each of `scenes` new scenes once under each instruction.

    `on_screens` is given one scene's screens at each step, one for each instruction.
    """
    count = len(INSTRUCTIONS)
    arms = Arms(np.repeat(evaluation_seeds(seed, ARMS // count), count).tolist())
    told, reached = np.arange(ARMS) % count, []
    for _ in range(0, scenes, ARMS // count):
        for screens in _episode(arms, policy, told):
            if on_screens:
                on_screens(screens[:count])
        reached.append(np.linalg.norm(arms.offsets(), axis=2) < TOLERANCE)
    return Trials(np.reshape(reached, (-1, count, count))[:scenes])


def _episode(arms: Arms, policy: Policy, told: np.ndarray) -> Iterator[np.ndarray]:
    arms.next_scenes()
    for step in range(EPISODE_STEPS):
        yield (screens := arms.screens())
        arms.move(policy(screens[_TABLE], told, step == 0))


def protocol() -> dict[str, Tree]:
    return {
        "env": "FetchPush",
        "instructions": list(INSTRUCTIONS),
        "episode_steps": EPISODE_STEPS,
        "tolerance": TOLERANCE,
    }
