"""DQN with an RND bonus (Burda et al., 2019) and running statistics of its observations.

python rnd.py --env=MountainCar-v0 --bonus=0.1
"""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp

from agents.dqn import DQN, DQNConfig
from agents.observations import EnvSpec
from agents.settings import setting
from experiments.runs import Experiment


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(DQNConfig):
    bonus: float = setting(0.1, "Weight of the novelty that is added to rewards.", at_least=0)


class Network(nn.Module):
    """Gives Q-values and, as a head, how badly it predicts a fixed random network."""

    env: EnvSpec
    width: int

    @nn.compact
    def __call__(self, observation):
        x = self.env.flatten(observation)
        mean = self.variable("statistics", "mean", jnp.zeros, (1, x.shape[1])).value
        variance = self.variable("statistics", "variance", jnp.ones, (1, x.shape[1])).value
        self.variable("statistics", "count", jnp.zeros, ())
        x = jnp.clip((x - mean) / jnp.sqrt(variance + 1e-8), -5, 5)

        def mlp(outputs):
            return nn.Dense(outputs)(nn.relu(nn.LayerNorm()(nn.Dense(self.width)(x))))

        novelty = jnp.square(mlp(16) - jax.lax.stop_gradient(mlp(16))).mean(axis=1)
        return mlp(self.env.num_actions), novelty


class RND(DQN):
    def __init__(self, config: Config, env: EnvSpec):
        self.env, self.network = env, Network(env, config.hidden_size)
        super().__init__(config, self.network, loss=lambda x: x.default_loss + x.heads)

    def observe(self, state, time_step):
        x, old = self.env.flatten(time_step.observation), state.params["statistics"]
        count, gap = old["count"] + len(x), x.mean(axis=0, keepdims=True) - old["mean"]
        share = len(x) / count
        variance = (1 - share) * (old["variance"] + share * gap**2) + share * x.var(axis=0)[None]
        new = {"count": count, "mean": old["mean"] + share * gap, "variance": variance}
        return state._replace(params=state.params | {"statistics": new})

    def update(self, state, key, batch, step):
        _, novelty = self.network.apply(state.params, batch.next_observation)
        batch = batch._replace(reward=batch.reward + self.config.bonus * novelty)
        return super().update(state, key, batch, step)


EXPERIMENT = Experiment("rnd", config=Config(), make_agent=RND)

if __name__ == "__main__":
    EXPERIMENT.main()
