"""A user's file: an environment with an action mask, and a keyboard with cumulants of its own."""

import functools

import gymnasium
import jax
import numpy as np
from gymnasium import spaces

from agents.keyboard import ReplayedKeyboard, ReplayedKeyboardConfig
from experiments.runs import Experiment

OBSERVATION = {"room": np.int64(1), "action_mask": np.int8([1, 1, 1, 0])}


class Levers(gymnasium.Env):
    """Pulling lever i scores i. The last of the four is illegal."""

    observation_space = spaces.Dict(room=spaces.Discrete(2), action_mask=spaces.MultiBinary(4))
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return dict(OBSERVATION), {}

    def step(self, action):
        assert action != 3
        return dict(OBSERVATION), float(action), False, False, {}


def pulled(observation, action, step):
    return jax.nn.one_hot(action, 4)[:, :2]


# --experiment runs this file a second time.
if "Levers-v0" not in gymnasium.registry:
    gymnasium.register("Levers-v0", Levers, max_episode_steps=10)

EXPERIMENT = Experiment(
    "levers",
    config=ReplayedKeyboardConfig(discount=0.5, n_step=1),
    make_agent=functools.partial(ReplayedKeyboard, cumulants=pulled),
)
