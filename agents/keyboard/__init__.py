"""The option keyboard: successor features, GPE and GPI (Barreto et al., 2019 and 2020)."""

from agents.keyboard.agent import Keyboard, KeyboardConfig
from agents.keyboard.episodes import learn_episode, play
from agents.keyboard.gpi import all_chords, gpe, gpi_action
from agents.keyboard.networks import mlp_features, mlp_phi
from agents.keyboard.phi import PhiConfig, PhiLearner, Rewarded
from agents.keyboard.regression import Regression
from agents.keyboard.replayed import ReplayedKeyboard, ReplayedKeyboardConfig
from agents.keyboard.universal import UniversalFeatures, UniversalFeaturesConfig
from agents.keyboard.worlds import Chords, LearnedCumulants, RewardAsCumulant, World

__all__ = [
    "Chords",
    "Keyboard",
    "KeyboardConfig",
    "LearnedCumulants",
    "PhiConfig",
    "PhiLearner",
    "Regression",
    "ReplayedKeyboard",
    "ReplayedKeyboardConfig",
    "RewardAsCumulant",
    "Rewarded",
    "UniversalFeatures",
    "UniversalFeaturesConfig",
    "World",
    "all_chords",
    "gpe",
    "gpi_action",
    "learn_episode",
    "mlp_features",
    "mlp_phi",
    "play",
]
