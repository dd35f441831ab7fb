"""A Gymnasium environment of one's own, with a dictionary observation and an action mask.

python -m experiments.dqn --env=gymnasium:maze.py:Maze-v0 --env_args=size=5 --total_steps=60000
"""

import gymnasium
import numpy as np
from gymnasium import spaces

MOVES = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])


class Maze(gymnasium.Env):
    """Fetch the key, and then reach the door in the last corner. Both corners are past pillars.

    A game scores 1 at the door, less 0.01 for each step. Walking into a wall is illegal.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, size=5, render_mode=None):
        self.size, self.render_mode = size, render_mode
        self.free = np.ones((size, size), bool)
        self.free[1:-1:2, 1:-1:2] = False
        self.key, self.door = (0, size - 1), (size - 1, size - 1)
        self.action_space = spaces.Discrete(len(MOVES))
        self.observation_space = spaces.Dict(
            position=spaces.MultiDiscrete([size, size]),
            has_key=spaces.Discrete(2),
            action_mask=spaces.MultiBinary(len(MOVES)),
        )

    def reset(self, *, seed=None, options=None):
        # With all its randomness from self.np_random, a run resumes exactly.
        super().reset(seed=seed)
        self.position, self.has_key = np.array([self.np_random.integers(self.size), 0]), 0
        return self.observe(), {}

    def step(self, action):
        if not self.observe()["action_mask"][action]:
            raise ValueError(f"Action {action} walks into a wall.")
        self.position = self.position + MOVES[action]
        self.has_key |= tuple(self.position) == self.key
        done = bool(self.has_key) and tuple(self.position) == self.door
        return self.observe(), done - 0.01, done, False, {}

    def observe(self):
        walled = np.pad(self.free, 1)
        legal = walled[tuple((self.position + MOVES + 1).T)].astype(np.int8)
        return {"position": self.position, "has_key": self.has_key, "action_mask": legal}

    def render(self):
        picture = np.repeat(np.uint8(255) * self.free[..., None], 3, axis=2)
        picture[self.door if self.has_key else self.key] = 230, 160, 0
        picture[tuple(self.position)] = 0, 110, 180
        return picture.repeat(32, axis=0).repeat(32, axis=1)


gymnasium.register("Maze-v0", entry_point=Maze, max_episode_steps=100)
