"""SAC's presets. docs/continuous.md gives their sources."""

import math

import jax

from agents.actor_critic import SAC, SACConfig
from envs.config import EnvConfig
from envs.envpool_config import EnvPoolConfig
from experiments.settings.config import RunConfig
from experiments.training.agent_program import AgentProgram
from experiments.training.agent_settings import for_any_env
from experiments.training.online_settings import OnlineSettings, PlayConfig

_MUJOCO = OnlineSettings(
    run=RunConfig(total_steps=1_000_000, log_every=5_000, eval_every=25_000),
    env=EnvPoolConfig(env="HalfCheetah-v4"),
    agent=SACConfig(),
    play=PlayConfig(num_envs=1, eval_episodes=10, eval_epsilon=0),
)
PRESETS = {
    "mujoco": _MUJOCO,
    "classic": _MUJOCO.replace(
        env="Pendulum-v1",
        total_steps=20_000,
        log_every=1_000,
        eval_every=5_000,
        eval_episodes=50,
        learning_starts=1_000,
        replay_capacity=200_000,
    ),
    "crossq": _MUJOCO.replace(crossq=True, critic_size=1024, adam_b1=0.5, actor_period=3),
}


def is_tiny(env: EnvConfig) -> bool:
    """Whether an observation has as few numbers as in classic control."""
    return sum(math.prod(x.shape) for x in jax.tree.leaves(env.spec().observation)) <= 4


def suited_to(env: EnvConfig) -> tuple[str, ...]:
    return ("classic",) if is_tiny(env) else ("mujoco",)


PROGRAM = AgentProgram("sac", {k: for_any_env(x) for k, x in PRESETS.items()}, SAC, suited_to)
