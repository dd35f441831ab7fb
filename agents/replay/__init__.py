"""Memories of recent experience, as pure functions, that store each frame once."""

from agents.replay.replay import Replay, Transition
from agents.replay.rollouts import Rollouts, Target

__all__ = ["Replay", "Rollouts", "Target", "Transition"]
