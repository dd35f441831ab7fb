"""Memories of recent experience, as pure functions, that store each frame once."""

from agents.replay.memory import Memory
from agents.replay.replay import Lookahead, Replay, Transition
from agents.replay.rollouts import Rollouts, Target, Trajectories, Trajectory
from agents.replay.sequences import Sequences
from agents.replay.windows import Window, Windows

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
    "Window",
    "Windows",
]
