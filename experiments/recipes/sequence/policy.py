"""A sequence policy with its parameters, in training or from a run folder."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import optax

from agents.sequence import SequenceConfig, SequencePolicy, make_network
from agents.types import Tree
from experiments.recipes.sequence import interface as interfaces
from experiments.recipes.sequence.interface import Interface
from experiments.recipes.sequence.observations import Observations
from experiments.recipes.sequence.settings import EXPERIMENT, PRESETS
from experiments.storage import shared
from experiments.storage.checkpoints import Checkpoints
from experiments.storage.resuming import stored_settings
from experiments.storage.run_folder import RunFolder


@dataclasses.dataclass(frozen=True)
class Policy:
    """A trained sequence policy.

    Attributes:
        config: Every setting of its run, by the name of its flag.
        step: When it was saved.
        agent: Its `act`, `initial_history` and `logits` take `params`.
        params: Nested dictionaries of arrays.
        interface: Its `observation` and `action` are the specs.
    """

    config: dict[str, Any]
    step: int
    agent: SequencePolicy
    params: Tree = dataclasses.field(repr=False)
    interface: Interface

    def embed(
        self, instructions: Sequence[str], encoder: str | os.PathLike[str] = ""
    ) -> np.ndarray:
        """Texts as `natural_language_embedding`s. `encoder` may name a copy of the run's own."""
        return self.interface.open_encoder(str(encoder))(instructions)

    def controller(self, encoder: str | os.PathLike[str] = "") -> "Controller":
        """For one robot, with a history of its own. `encoder` is as in `embed`."""
        return Controller(self, Observations(self.interface, str(encoder)))


def make_agent(
    config: SequenceConfig,
    interface: Interface,
    optimizer: optax.GradientTransformation | None = None,
) -> SequencePolicy:
    network = make_network(config, interface.action, cpu_kernels=jax.default_backend() == "cpu")
    optimizer = optimizer or optax.identity()
    return SequencePolicy(config, network, optimizer, interface.observation, interface.action)


def load_policy(path: str | os.PathLike[str], checkpoint: str | int = "best") -> Policy:
    """Loads a run of `experiments.sequence_policy` on any machine. Its data is not needed.

    Args:
        path: The run's folder, or a `.qdeck` file.
        checkpoint: "best", "latest" or a step.
    """
    with shared.opened(path) as run:
        settings = stored_settings(RunFolder(run), EXPERIMENT, PRESETS)
        agent = make_agent(settings.agent, interface := interfaces.read(run))
        described = jax.eval_shape(agent.init, jax.random.key(0)).params
        step, params = Checkpoints(run).load_policy(checkpoint, like=described)
    return Policy(settings.record(), step, agent, params, interface)


class Actor:
    """Plays a batch of episodes that begin together, and holds their histories."""

    def __init__(self, policy: Policy, envs: int) -> None:
        self._params = jax.device_put(policy.params)
        self._history = jax.device_put(policy.agent.initial_history(self._params, envs))
        self._agent, self._envs = policy.agent, envs

    def __call__(self, observation: Tree, first: bool) -> dict[str, np.ndarray]:
        firsts = np.full(self._envs, first)
        action, self._history = _act(self._agent, self._params, self._history, observation, firsts)
        return jax.device_get(action)

    def chunks(self, observation: Tree, first: bool) -> np.ndarray:
        """The same as float32 [envs, chunk, dimensions], with the fields in the spec's order."""
        action, lead = self(observation, first), (self._envs, self._agent.config.action_chunk)
        fields = [action[name].reshape(*lead, -1) for name in self._agent.tokenizer.spec]
        return np.concatenate(fields, axis=-1, dtype=np.float32)


class Controller:
    """Takes one robot's observations under the data set's own keys, and gives its next actions.

    Several controllers may share one `Observations`, and so one sentence encoder.
    """

    def __init__(self, policy: Policy, observations: Observations) -> None:
        self._actor, self._observations, self._first = Actor(policy, 1), observations, True

    def __call__(self, observation: Mapping[str, Any]) -> np.ndarray:
        """[chunk, dimensions]. An observation that is refused leaves the history as it was."""
        seen = {name: x[None] for name, x in self._observations.convert(observation).items()}
        actions, self._first = self._actor.chunks(seen, self._first)[0], False
        return actions

    def reset(self) -> None:
        """The next observation begins an episode."""
        self._first = True


_act = jax.jit(SequencePolicy.act, static_argnums=0)
