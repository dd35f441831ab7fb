"""EnvPool's FetchPickAndPlace, seen through two cameras and the gripper's own state.

The arm must carry a block to a red ball, which in half of the scenes hangs up to 45 cm above the
table. One camera cannot tell such a target's height from its distance.
"""

from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from agents import specs
from agents.types import Steps, Tree
from envs.seeds import evaluation_seeds, training_seeds
from envs.worlds import opengl

# Each camera's number in MuJoCo, and the (left, top, right, bottom) of its screen that is kept.
CAMERAS = {"front": (3, (20, 0, 172, 152)), "side": (-1, (66, 54, 134, 122))}
IMAGE = specs.Array((64, 64, 3), "uint8")
# The gripper's position and the opening of each finger, in metres.
GRIPPER = "gripper"
STATE = specs.Standardized(
    (5,), mean=[1.34, 0.75, 0.5, 0.035, 0.035], deviation=[0.08, 0.08, 0.08, 0.015, 0.015]
)
# A move, and the fingers, which close on -1.
ACTION = {"action": specs.Bounded((4,), -1, 1)}
# Each action is repeated, which halves the rendering. An episode is the environment's 50 steps.
REPEAT, EPISODE_STEPS = 2, 25
# The environment's own test: the block must end this near the target, in metres.
TOLERANCE = 0.05
# Each arm's renderer takes about 100 MB.
ARMS = 4

_SCREEN = 192
# An action of 1 moves the gripper about this many metres.
_REACH = 0.075
# Some of the expert's moves are disturbed, so that it shows how to recover. Most are not, so that
# the likeliest chunk of actions is one without mistakes.
_KICK_CHANCE, _KICK_DEVIATION = 0.3, 0.45
# This near the target, in metres, the block hides it. So the expert holds still: a policy that
# copied corrections which it could not see the reason for would drift away.
_ARRIVED = 0.025
# A demonstration ends when the block has been that near for so many steps.
_REST_STEPS = 4

# (observations [arms, ...], whether the episodes begin) to the actions [arms, steps, 4] that are
# played before it is asked again.
Policy = Callable[[dict[str, np.ndarray], bool], np.ndarray]


class Arms:
    """Arms that move in step. Each has a sequence of scenes, which its seed decides."""

    def __init__(self, seeds: Sequence[int]) -> None:
        self._ids = np.arange(len(seeds))
        self._pool = opengl.make_pool("FetchPickAndPlace-v4", seeds, _SCREEN)

    def next_scenes(self) -> None:
        self._state = self._pool.reset()[0]

    def move(self, actions: np.ndarray) -> None:
        for _ in range(REPEAT):
            self._state = self._pool.step(np.float32(actions))[0]

    def observe(self, arms: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """Of all arms, or of those with these indices. It is most of a step's cost."""
        arms = self._ids if arms is None else arms
        seen = {GRIPPER: self._state["observation"][arms][:, [0, 1, 2, 9, 10]].astype(np.float32)}
        for name, (camera, box) in CAMERAS.items():
            screens = map(Image.fromarray, self._pool.render(env_ids=arms, camera_id=camera))
            kept = [screen.resize((64, 64), Image.Resampling.HAMMING, box) for screen in screens]
            seen[name] = np.array(kept)
        return seen

    def distances(self) -> np.ndarray:
        """From each block to its target, in metres."""
        return np.linalg.norm(self._state["desired_goal"] - self._state["achieved_goal"], axis=1)

    def expert(self) -> np.ndarray:
        """Proportional control, from positions that no policy is given. It needs no memory."""
        seen = self._state["observation"]
        to_block, gap = seen[:, 6:9], seen[:, 9] + seen[:, 10]
        aside = np.linalg.norm(to_block[:, :2], axis=1)
        around = (aside < 0.02) & (np.abs(to_block[:, 2]) < 0.02)
        # The block is 5 cm wide.
        holding = (np.linalg.norm(to_block, axis=1) < 0.035) & (np.abs(gap - 0.05) < 0.008)
        # The gripper comes down in a funnel, so that its fingers clear the block.
        above = np.outer(np.clip(3 * (aside - 0.02), 0, 0.06), [0, 0, 1])
        to_target = self._state["desired_goal"] - self._state["achieved_goal"]
        to_target[self.distances() < _ARRIVED] = 0
        move = np.where(holding[:, None], to_target, to_block + above) / _REACH
        move /= np.maximum(1, np.abs(move).max(axis=1, keepdims=True))
        closing = holding | (around & (gap > 0.04))
        return np.column_stack([move, np.where(closing, -1, 1)]).astype(np.float32)


def demonstrate(seed: int, chunk: int, episodes: int) -> list[Steps]:
    """At least `episodes` of the expert, each in a new scene."""
    arms, rng = Arms(training_seeds(seed, ARMS, chunk)), np.random.default_rng([seed, chunk])
    result = []
    for _ in range(0, episodes, ARMS):
        arms.next_scenes()
        steps: list[list[Tree]] = [[] for _ in range(ARMS)]
        rested = np.zeros(ARMS, int)
        for _ in range(EPISODE_STEPS):
            if not len(playing := np.flatnonzero(rested < _REST_STEPS)):
                break
            seen, actions = arms.observe(playing), arms.expert()
            for row, arm in enumerate(playing):
                steps[arm].append({key: x[row] for key, x in seen.items()} | {"": actions[arm]})
            kicks = rng.normal(0, _KICK_DEVIATION, (ARMS, 4)) * [1, 1, 1, 0]
            arms.move(np.clip(actions + kicks * (rng.random((ARMS, 1)) < _KICK_CHANCE), -1, 1))
            rested += arms.distances() < _ARRIVED
        for episode in steps:
            columns = {key: np.stack([step[key] for step in episode]) for key in episode[0]}
            action = {"action": columns.pop("")}
            result.append(Steps(columns, action, np.ones(len(episode), bool)))
    return result


def evaluate(
    policy: Policy, scenes: int, seed: int, on_screen: Callable[[np.ndarray], Tree] | None = None
) -> np.ndarray:
    """Whether the block ends at the target, in each of `scenes` new scenes.

    `on_screen` is given the first scene's cameras, side by side, at each step.
    """
    arms, successes = Arms(evaluation_seeds(seed, ARMS)), list[np.ndarray]()
    for _ in range(0, scenes, ARMS):
        arms.next_scenes()
        plan: list[np.ndarray] = []
        for step in range(EPISODE_STEPS):
            if on_screen and not successes:
                seen = arms.observe(np.arange(1))
                on_screen(np.concatenate([seen[name][0] for name in CAMERAS], axis=1))
            plan = plan or list(policy(arms.observe(), step == 0).swapaxes(0, 1))
            arms.move(plan.pop(0))
        successes.append(arms.distances() < TOLERANCE)
    return np.concatenate(successes)[:scenes]


def protocol() -> dict[str, Tree]:
    return {
        "env": "FetchPickAndPlace",
        "action_repeat": REPEAT,
        "episode_steps": EPISODE_STEPS,
        "tolerance": TOLERANCE,
    }
