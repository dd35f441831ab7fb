"""DQN with a Flax NNX network that has batch normalisation.

python batch_norm.py --env=CartPole-v1
"""

from flax import nnx

from agents.dqn import DQN, DQNConfig
from agents.observations import EnvSpec
from experiments.runs import Experiment


class Network(nnx.Module):
    def __init__(self, env: EnvSpec, width: int, rngs: nnx.Rngs):
        self.env = env
        features = env.flatten(env.blank()).shape[1]
        self.first = nnx.Linear(features, width, rngs=rngs)
        self.norm = nnx.BatchNorm(width, rngs=rngs)
        self.second = nnx.Linear(width, width, rngs=rngs)
        self.output = nnx.Linear(width, env.num_actions, rngs=rngs)

    def __call__(self, observation):
        x = nnx.relu(self.norm(self.first(self.env.flatten(observation))))
        return self.output(nnx.relu(self.second(x)))


def make_agent(config: DQNConfig, env: EnvSpec) -> DQN:
    # A function of the random streams, so that each seed draws its own weights.
    return DQN(config, lambda rngs: Network(env, config.hidden_size, rngs))


EXPERIMENT = Experiment("batch_norm", config=DQNConfig(), make_agent=make_agent)

if __name__ == "__main__":
    EXPERIMENT.main()
