"""The three commands of the DQN family. They differ only in their presets."""

from agents import recurrent
from agents.agent import AnyAgent
from agents.dqn import DQN, PQN, DQNConfig, PQNConfig, make_network
from agents.observations import EnvSpec
from experiments.recipes.dqn import presets
from experiments.training.agent_program import AgentProgram


def make_agent(config: DQNConfig | PQNConfig | recurrent.R2D2Config, env: EnvSpec) -> AnyAgent:
    if isinstance(config, recurrent.R2D2Config):
        return recurrent.R2D2(config, recurrent.make_network(config, env))
    if isinstance(config, PQNConfig) and config.recurrent:
        return recurrent.RecurrentPQN(config, recurrent.make_network(config, env))
    network = make_network(config, env)
    return DQN(config, network) if isinstance(config, DQNConfig) else PQN(config, network)


ANY = AgentProgram("dqn", presets.for_any_envs(presets.ANY), make_agent, presets.suited_to)
ATARI = AgentProgram("dqn_atari", presets.ATARI, make_agent)
CARTPOLE = AgentProgram("dqn_cartpole", presets.CARTPOLE, make_agent)
