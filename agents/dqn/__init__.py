"""The DQN family and PQN."""

from agents.dqn.agent import DQN, LossInputs
from agents.dqn.config import DQNConfig, PQNConfig
from agents.dqn.networks import make_network
from agents.dqn.pqn import PQN

__all__ = ["DQN", "PQN", "DQNConfig", "LossInputs", "PQNConfig", "make_network"]
