"""Memories of recent experience, as pure functions, that store each frame once."""

from agents.replay.memory import Memory
from agents.replay.replay import Replay, Transition
from agents.replay.rollouts import Rollouts, Target, Trajectories, Trajectory

__all__ = ["Memory", "Replay", "Rollouts", "Target", "Trajectories", "Trajectory", "Transition"]
