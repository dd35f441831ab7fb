"""The DQN family and PQN."""

from agents.dqn.agent import DQN, PQN
from agents.dqn.base import LossInputs
from agents.dqn.config import DQNConfig, PQNConfig
from agents.dqn.networks import make_network

__all__ = ["DQN", "PQN", "DQNConfig", "LossInputs", "PQNConfig", "make_network"]
