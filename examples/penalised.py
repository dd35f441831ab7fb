"""A DQN with its own network, loss, flag and metric.

python penalised.py --env=Acrobot-v1 --penalty=0.001 --workdir=runs/mine
"""

import dataclasses

import flax.linen as nn

from agents.dqn import DQN, DQNConfig, LossInputs
from agents.observations import EnvSpec
from agents.settings import setting
from experiments.runs import Experiment


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(DQNConfig):
    penalty: float = setting(1e-4, "Weight of the penalty on large values.", at_least=0)


class Network(nn.Module):
    env: EnvSpec
    width: int

    @nn.compact
    def __call__(self, observation):
        x = self.env.flatten(observation)
        for _ in range(2):
            x = nn.silu(nn.LayerNorm()(nn.Dense(self.width)(x)))
        return nn.Dense(self.env.num_actions)(x)


def make_agent(config: Config, env: EnvSpec) -> DQN:
    def loss(inputs: LossInputs):
        size = (inputs.q_values**2).mean(axis=1)
        return inputs.default_loss + config.penalty * size, {"mean_square_q": size.mean()}

    return DQN(config, Network(env, config.hidden_size), loss=loss)


EXPERIMENT = Experiment("penalised", config=Config(), make_agent=make_agent)

if __name__ == "__main__":
    EXPERIMENT.main()
