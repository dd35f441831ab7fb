"""Named settings, for each kind of data. docs/offline.md gives their sources."""

import dataclasses
from typing import Any, ClassVar

from agents.offline import (
    BCConfig,
    ContinuousCQLConfig,
    CQLConfig,
    DecisionTransformerConfig,
    IQLConfig,
)
from agents.settings import InputError, choose, setting
from experiments.settings.config import Preset
from experiments.training.agent_settings import EvalConfig, for_any_env
from experiments.training.offline_settings import DataConfig, OfflineSettings

KINDS = {
    "vectors": "vectors, for vectors and discrete actions",
    "images": "images, for images and discrete actions",
    "continuous": "continuous, for continuous actions",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class _DataConfig(DataConfig):
    topic: ClassVar[str] = DataConfig.topic

    data_kind: str = setting(
        "vectors", "Which of a preset's settings to take. By default the data's.", choices=(*KINDS,)
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Settings(OfflineSettings):
    def check(self) -> None:
        super().check()
        if self.scaling.normalize_rewards and not hasattr(self.agent, "discount"):
            raise InputError("--normalize_rewards is for cql and iql. Leave it out.")


def _preset(vectors: Any, images: Any, continuous: Any, **values: Any) -> Preset:
    """From the agent's settings for each kind. `values` has others, as a dictionary by kind."""
    agents = {"vectors": vectors, "images": images, "continuous": continuous}

    def make(kind: str | None) -> Preset:
        kind = choose("data_kind", kind or "vectors", KINDS)
        # A policy with no randomness at all can get stuck in an Atari game.
        play = EvalConfig(eval_episodes=20, eval_epsilon=0.001 * (kind == "images"))
        settings = _Settings(agent=agents[kind], play=play, source=_DataConfig(data_kind=kind))
        return for_any_env(settings.replace(**values.get(f"for_{kind}", {})))

    return Preset("data_kind", make, KINDS)


_MLP: dict[str, Any] = {"network": "mlp", "hidden_size": 256, "learning_rate_end": 0.05}
# The network of DQN's preset `fast`.
_CNN: dict[str, Any] = {
    "network": "compact",
    "hidden_size": 256,
    "normalization": "feature_map",
    "subtract_background": True,
    "batch_size": 64,
    "learning_rate": 5e-4,
    "learning_rate_end": 0.05,
}
_Q: dict[str, Any] = {"double": True, "huber": True, "learning_starts": 0, "update_period": 1}
_TRANSFORMER = DecisionTransformerConfig(
    learning_rate=1e-3,
    learning_rate_end=0.1,
    warmup_updates=200,
    weight_decay=1e-4,
    max_gradient_norm=0.25,
)
_STANDARDIZED: dict[str, Any] = {"normalize_observations": True}

PRESETS = {
    "cql": _preset(
        CQLConfig(**_MLP, **_Q, learning_rate=1e-3, batch_size=64, polyak=0.01),
        CQLConfig(**_CNN, **_Q, n_step=3, target_period=500),
        ContinuousCQLConfig(learning_rate=3e-4),
    ),
    "bc": _preset(
        BCConfig(**_MLP, learning_rate=1e-3),
        BCConfig(**_CNN),
        BCConfig(**_MLP, learning_rate=1e-3),
    ),
    "iql": _preset(
        IQLConfig(**_MLP, learning_rate=1e-3),
        IQLConfig(**_CNN),
        IQLConfig(**_MLP, learning_rate=1e-3),
        for_vectors=_STANDARDIZED,
        for_continuous=_STANDARDIZED,
    ),
    "decision_transformer": _preset(
        dataclasses.replace(_TRANSFORMER, window=8, width=64, layers=2),
        DecisionTransformerConfig(
            network="nature",
            window=30,
            layers=6,
            heads=8,
            batch_size=128,
            learning_rate=6e-4,
            learning_rate_end=0.1,
            warmup_updates=200,
            optimizer_decay=0.95,
            weight_decay=0.1,
            max_gradient_norm=1,
        ),
        _TRANSFORMER,
        for_vectors=_STANDARDIZED | {"total_updates": 10_000},
        for_images={"total_updates": 20_000},
        for_continuous=_STANDARDIZED,
    ),
}
