"""Memories of recent experience, as pure functions, that store each frame once."""

from agents.replay.memory import Memory
from agents.replay.replay import Lookahead, Replay, Transition
from agents.replay.rollouts import Rollouts, Target, Trajectories, Trajectory
from agents.replay.sequences import Sequences

__all__ = [
    "Lookahead",
    "Memory",
    "Replay",
    "Rollouts",
    "Sequences",
    "Target",
    "Trajectories",
    "Trajectory",
    "Transition",
]
