"""RT-1 (Brohan et al., 2022): recent images and an instruction to discretised actions."""

from agents.sequence.agent import RT1_ACTION, RT1_OBSERVATION, SequencePolicy
from agents.sequence.config import SMALL, SequenceConfig
from agents.sequence.network import SequenceNetwork, make_network
from agents.sequence.tokenizer import Tokenizer
from agents.types import Steps

__all__ = [
    "RT1_ACTION",
    "RT1_OBSERVATION",
    "SMALL",
    "SequenceConfig",
    "SequenceNetwork",
    "SequencePolicy",
    "Steps",
    "Tokenizer",
    "make_network",
]
