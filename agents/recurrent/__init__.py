"""Q-learning agents that remember their episode: R2D2, and recurrent PQN."""

from agents.recurrent.agent import R2D2, RecurrentPQN
from agents.recurrent.config import R2D2Config
from agents.recurrent.networks import RecurrentNetwork, make_network

__all__ = ["R2D2", "R2D2Config", "RecurrentNetwork", "RecurrentPQN", "make_network"]
