"""Agents that learn from recorded episodes."""

from agents.offline.bc import BC, BCConfig
from agents.offline.cql import CQL, ContinuousCQL, ContinuousCQLConfig, CQLConfig
from agents.offline.decision_transformer import DecisionTransformer, DecisionTransformerConfig
from agents.offline.iql import IQL, IQLConfig

__all__ = [
    "BC",
    "CQL",
    "IQL",
    "BCConfig",
    "CQLConfig",
    "ContinuousCQL",
    "ContinuousCQLConfig",
    "DecisionTransformer",
    "DecisionTransformerConfig",
    "IQLConfig",
]
