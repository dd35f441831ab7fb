import dataclasses

import jax.numpy as jnp
import numpy as np
import optax
import pytest

from agents import specs
from agents.sequence import SMALL, SequenceNetwork, SequencePolicy, Steps
from experiments.recipes.sequence import accuracy
from experiments.recipes.sequence.policy import Policy


@pytest.mark.parametrize("piece", [1, 2, 128])
def test_each_step_is_scored_once_with_the_history_that_acting_has(piece, monkeypatch):
    monkeypatch.setattr("envs.datasets.windows.PIECE_STEPS", piece)
    # It chooses the bin whose number is the sum of what it has seen in the window.
    network = SequenceNetwork(
        init=lambda *_: {},
        encode=lambda params, seen, key: (seen["x"], {}),
        predict=lambda params, x, key: jnp.eye(4)[x.cumsum(axis=1)][:, :, None],
    )
    spec = {"x": specs.Array((), "int32")}, {"y": specs.Bounded((), 0, 4)}
    config = dataclasses.replace(SMALL, window=2, bins=4)
    agent = SequencePolicy(config, network, optax.identity(), *spec)
    seen, wanted = np.array([1, 2, 0, 1]), np.array([1.5, 3.25, 0.5, 9])
    data = [[Steps({"x": seen}, {"y": wanted}, np.arange(4) < 3)]]
    # Its choices are 1.5, 3.5 and 2.5.
    assert accuracy.measure(Policy({}, 0, agent, {}, None), data, 99, 2) == pytest.approx(
        {
            "token_accuracy": 2 / 3,
            "action_error": (0 + 0.25 + 2) / 3,
            # The mean action is 1.75.
            "baseline_error": (0.25 + 1.5 + 1.25) / 3,
        }
    )
