"""Gymnasium environments so small that the right answers can be worked out by hand."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Corridor(gymnasium.Env):
    """Cells 0, 1 and 2. Action 0 stays, and 1 moves on. Leaving the last cell pays 1, and ends.

    Action 2 would pay 100 and end, and is never legal.
    """

    action_space = spaces.Discrete(3)
    observation_space = spaces.Dict(cell=spaces.Discrete(4), action_mask=spaces.MultiBinary(3))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 0
        return self.observe(), {}

    def step(self, action):
        assert action != 2, "An illegal action was played."
        self.cell += int(action)
        return self.observe(), float(self.cell == 3), self.cell == 3, False, {}

    def observe(self):
        return {"cell": self.cell, "action_mask": np.array([1, 1, 0], np.int8)}


class Cue(gymnasium.Env):
    """Shows 0 or 1, and then 2 for three steps. The last action pays 1 if it repeats that cue."""

    action_space, observation_space = spaces.Discrete(2), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def step(self, action):
        self.time += 1
        return 2, float(self.time == 4 and action == self.cue), self.time == 4, False, {}


class Lever(gymnasium.Env):
    """One step, with 300 actions of which the last pays 1. It shows a black picture."""

    action_space = spaces.Discrete(300)

    def __init__(self, shape=(5, 7, 3)):
        self.observation_space = spaces.Dict(
            picture=spaces.Box(0, 255, tuple(shape), np.uint8), fuel=spaces.Box(0, 1, (2,))
        )

    def reset(self, *, seed=None, options=None):
        return {name: space.low.copy() for name, space in self.observation_space.items()}, {}

    def step(self, action):
        return self.reset()[0], float(action == 299), True, False, {}


gymnasium.register("Corridor-v0", entry_point=Corridor, max_episode_steps=5)
gymnasium.register("Cue-v0", entry_point=Cue, max_episode_steps=5)
gymnasium.register("Lever-v0", entry_point=Lever, max_episode_steps=5)

CORRIDOR, CUE, LEVER = (f"gymnasium:{name}-v0" for name in ("Corridor", "Cue", "Lever"))


class Aim(gymnasium.Env):
    """One step. It shows a point around 1000, and pays for an action that is near that point's.

    The bounds are float64, off centre, and of two axes.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def __init__(self, high=30.4):
        self.action_space = spaces.Box(
            np.array([[10], [-0.4]]), np.array([[high], [0.4]]), None, float
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.point = self.np_random.uniform(-1, 1)
        return np.array([1000 + 50 * self.point]), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        # The second number is best beyond its bound.
        miss = (action[0, 0] - (20 + 5 * self.point)) / 5, action[1, 0] - 0.5
        return np.array([1000.0]), -float(np.square(miss).sum()), True, False, {}


class Dials(gymnasium.Env):
    """One step, with two dials that pay their numbers. The first one's highest is never legal."""

    action_space = spaces.MultiDiscrete([[3], [4]], start=[[-1], [5]])
    observation_space = spaces.Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def action_masks(self):
        return [1, 1, 0, 1, 1, 1, 1]

    def step(self, action):
        assert self.action_space.contains(action), action
        assert action[0, 0] != 1, "An illegal action was played."
        return np.zeros(1, np.float32), float(action.sum()), True, False, {}


gymnasium.register("Aim-v0", entry_point=Aim, max_episode_steps=5)
gymnasium.register("Dials-v0", entry_point=Dials, max_episode_steps=5)

AIM, DIALS = "gymnasium:Aim-v0", "gymnasium:Dials-v0"
