"""PQN (Gallici et al., 2024): DQN with no replay and no target network."""

import jax
import jax.numpy as jnp
from jax import Array

from agents.dqn import exploration
from agents.dqn.agent import DQN, State
from agents.dqn.config import PQNConfig
from agents.replay import Rollouts
from agents.settings import InputError
from agents.types import Decision, Report, Tree


class PQN(DQN):
    """Regresses on the Q(λ) `Target`s of `Rollouts`. It needs a normalised network."""

    config_class = PQNConfig

    def init(self, key: Array, observation: Tree) -> State:
        if self.config.recurrent:
            raise InputError("With recurrent, use agents.recurrent.RecurrentPQN in place of PQN.")
        return super().init(key, observation)._replace(target_params=None, last_update=None)

    def memory(self) -> Rollouts:  # type: ignore[override]
        """The rollouts that the config describes."""
        config = self.config
        return Rollouts(
            length=config.rollout_length,
            epochs=config.epochs,
            batch_size=config.batch_size,
            discount=config.discount,
            lambda_=config.td_lambda,
            overlap=config.overlap,
        )

    def act(self, state: State, key: Array, observation: Tree, step: Tree) -> Decision:
        """ε-greedy actions, `step` steps into the run, and the greedy values that targets use."""
        key, noise = jax.random.split(key)
        q = self.q_values(state.params, observation, noise)
        action = exploration.epsilon_greedy(self.config, key, q, observation, self.epsilon(step))
        return Decision(action, q.max(axis=1))

    def update(self, state: State, key: Array, batch: Tree, step: Tree = 0) -> tuple[State, Report]:
        """One gradient step. `step` matters only to a learning rate that anneals."""
        atoms, batch = batch.value[:, None], self._augmented(key, batch, "observation")
        return self._descend(state, key, batch, atoms, jnp.ones_like(atoms), step)
