"""The settings of the keyboard's learners. The defaults are those of Barreto et al. (2020)."""

import dataclasses
from typing import ClassVar

from agents.settings import Config, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class KeyboardConfig(Config):
    """Learning successor features, or Q-values, by temporal differences."""

    topic: ClassVar[str] = "Learning successor features or Q-values (every study but phi)"

    discount: float = setting(0.9, "The discount factor.", at_least=0, at_most=1)
    learning_rate: float = setting(3e-4, "Adam's step size.", above=0)
    batch_size: int = setting(10, "Steps in each batch.", at_least=1, at_most=65_536)
    epsilon: float = setting(0.1, "Chance of a random action.", at_least=0, at_most=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PhiConfig(Config):
    """Learning cumulants from the rewards of several tasks."""

    phi_learning_rate: float = setting(3e-3, "Adam's step size for φ.", above=0)
    phi_batch_size: int = setting(128, "Steps in each batch for φ.", at_least=2, at_most=65_536)
