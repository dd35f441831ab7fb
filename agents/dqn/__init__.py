"""The DQN family and PQN."""

from agents.dqn.agent import DQN, PQN
from agents.dqn.config import DQNConfig, PQNConfig
from agents.dqn.networks import make_network

__all__ = ["DQN", "PQN", "DQNConfig", "PQNConfig", "make_network"]
