"""Other people's scores, each with the protocol that it was measured under."""

from typing import NamedTuple


class Published(NamedTuple):
    agent: str
    source: str
    steps: str
    protocol: str
    scores: dict[str, float]


_NO_OPS = "Evaluation games; no-op starts; no sticky actions"
_CLEANRL = "Training games; no-op starts; no sticky actions"
_DOPAMINE = "Training games, mean of 5 runs; sticky actions 0.25; lost lives ignored"

PUBLISHED = [
    Published(agent, source, steps, protocol, {"Pong": pong, "Breakout": breakout})
    for agent, source, steps, protocol, pong, breakout in (
        ("DQN", "Mnih et al. (2015)", "50M", f"{_NO_OPS}; ε 0.05; 5 minutes a game", 18.9, 401),
        ("Rainbow", "Hessel et al. (2018)", "50M", _NO_OPS, 20.9, 418),
        ("DQN", "CleanRL (JAX)", "10M", _CLEANRL, 20.4, 378),
        ("PQN", "CleanRL", "10M", _CLEANRL, 20.5, 385),
        ("DQN with Adam", "Dopamine", "50M", _DOPAMINE, 19.78, 186.12),
        ("Rainbow", "Dopamine", "50M", _DOPAMINE, 20.18, 120.07),
    )
]
