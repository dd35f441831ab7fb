"""PPO's presets. docs/continuous.md gives their sources."""

import dataclasses

import jax

from agents.actor_critic import PPO, PPOConfig
from agents.specs import Bounded
from envs.atari import AtariConfig
from envs.config import EnvConfig
from envs.envpool_config import EnvPoolConfig
from experiments.recipes.kinds import kind_of
from experiments.settings.commands import Command, UnusedSetting
from experiments.settings.config import RunConfig
from experiments.training.agent_program import AgentProgram
from experiments.training.agent_settings import for_any_env
from experiments.training.online_settings import OnlineSettings, PlayConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Settings(OnlineSettings):
    """The memory checks this too. Here, a sweep refuses it before any point starts."""

    def check(self) -> None:
        super().check()
        self.check_rollout()


_MUJOCO = _Settings(
    run=RunConfig(total_steps=1_000_000, log_every=10_000, eval_every=100_000),
    env=EnvPoolConfig(env="HalfCheetah-v4"),
    agent=PPOConfig(learning_rate=5e-4, initial_deviation=0.5, discount=0.995),
    play=PlayConfig(num_envs=16, eval_episodes=10, eval_epsilon=0),
).replace(normalize_observations=True, normalize_rewards=True)
_CLASSIC = _Settings(
    run=RunConfig(total_steps=200_000, log_every=5_000, eval_every=50_000),
    env=EnvPoolConfig(env="CartPole-v1"),
    agent=PPOConfig(
        learning_rate=1e-3, rollout_length=32, epochs=8, batch_size=128, entropy_weight=0.01
    ),
    play=PlayConfig(num_envs=16, eval_episodes=20, eval_epsilon=0),
).replace(normalize_rewards=True)
# CleanRL's.
_ATARI = _Settings(
    run=RunConfig(),
    env=AtariConfig(),
    agent=PPOConfig(
        network="nature",
        hidden_size=512,
        learning_rate=2.5e-4,
        epochs=4,
        batch_size=256,
        clip=0.1,
        clip_value=True,
        value_weight=0.25,
        entropy_weight=0.01,
    ),
    play=PlayConfig(num_envs=8, eval_epsilon=0.01),
)
_MINATAR = _CLASSIC.replace(
    total_steps=5_000_000,
    log_every=50_000,
    eval_every=500_000,
    checkpoint_every=1_000_000,
    eval_episodes=100,
    num_envs=64,
    network="minatar",
    hidden_size=128,
    learning_rate=2.5e-3,
    rollout_length=64,
    epochs=4,
    batch_size=512,
)
PRESETS = {"mujoco": _MUJOCO, "classic": _CLASSIC, "minatar": _MINATAR, "atari": _ATARI}
_CONVOLUTIONAL = {"images": "atari", "small_images": "minatar", "grids": "minatar"}


def suited_to(env: EnvConfig) -> tuple[str, ...]:
    spec = env.spec()
    if preset := _CONVOLUTIONAL.get(kind_of(spec.observation, env.on_device)):
        return (preset,)
    has_floats = any(x.dtype == "float32" for x in jax.tree.leaves(spec.observation))
    return ("mujoco",) if isinstance(spec.action, Bounded) and has_floats else ("classic",)


class _Program(AgentProgram):
    def check_effects(self, command: Command) -> None:
        super().check_effects(command)
        values = command.settings.flat(), command.preset.flat()
        is_set = len({each["initial_deviation"] for each in values}) > 1
        is_varied = "initial_deviation" in command.settings.members()[0]
        if (is_set or is_varied) and not isinstance(command.settings.spec().action, Bounded):
            raise UnusedSetting("--initial_deviation is for continuous actions. Leave it out.")


PROGRAM = _Program("ppo", {k: for_any_env(x) for k, x in PRESETS.items()}, PPO, suited_to)
