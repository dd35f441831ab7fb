"""The presets of R2D2 and recurrent PQN. docs/recurrent.md gives their sources and scores."""

import dataclasses
from typing import Any

from agents.dqn import PQNConfig
from agents.recurrent import R2D2Config
from agents.recurrent.agent import make_replay
from envs.atari import AtariConfig
from envs.envpool_config import EnvPoolConfig
from experiments.recipes.dqn.settings import QSettings
from experiments.settings.config import RunConfig
from experiments.training.online_settings import PlayConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class _R2D2Settings(QSettings):
    def check(self) -> None:
        super().check()
        make_replay(self.agent).check_holds(self.play.num_envs)


# The Atari example of Acme, but in grey and with half its replay.
R2D2 = _R2D2Settings(
    run=RunConfig(total_steps=50_000_000),
    env=AtariConfig(
        frame_stack=1,
        sticky_actions=0.25,
        full_action_space=True,
        life_loss="ignore",
        clip_rewards=False,
        noop_max=1,
        fire_reset=False,
    ),
    play=PlayConfig(num_envs=64, eval_epsilon=0.001),
    agent=R2D2Config(
        network="impala",
        normalization="residual",
        forget_bias=1,
        dueling=True,
        double=True,
        n_step=5,
        discount=0.997,
        rescale_values=True,
        loss_scale=0.5,
        prioritized=0.9,
        importance_exponent=0.6,
        anneal_importance=False,
        learning_starts=200_000,
        update_period=640,
        target_period=1_200 * 640,
        epsilon_start=0.1,
        epsilon_end=0.1,
        epsilon_spread=2,
    ),
)

_SMALL: dict[str, Any] = {
    "log_every": 10_000,
    "eval_every": 100_000,
    "checkpoint_every": 200_000,
    "num_envs": 32,
    "eval_episodes": 100,
    "eval_epsilon": 0,
    "network": "mlp",
    "hidden_size": 32,
    "normalization": "layer",
    # At first a state keeps 88% of itself at each step, so that gradients reach far back.
    "forget_bias": 2,
    "dueling": True,
    "discount": 0.995,
    "rescale_values": True,
    "learning_rate": 3e-3,
    "learning_rate_end": 0.05,
    "epsilon_start": 1,
    "epsilon_steps": 40_000,
}
_R2D2_VECTORS = dataclasses.replace(R2D2, env=EnvPoolConfig()).replace(
    **_SMALL,
    total_steps=500_000,
    n_step=10,
    sequence_length=36,
    burn_in=4,
    batch_size=8,
    update_period=64,
    replay_capacity=200_000,
    learning_starts=2_000,
    target_period=2_000,
)
_PQN = QSettings(run=RunConfig(), env=EnvPoolConfig(), agent=PQNConfig(recurrent=True)).replace(
    **_SMALL,
    total_steps=600_000,
    batch_size=256,
    epochs=4,
    td_lambda=0.8,
    max_gradient_norm=10,
    # With no replay, only random actions keep the other actions' values true.
    epsilon_end=0.4,
)
VECTORS = {"r2d2_vectors": _R2D2_VECTORS, "pqn_recurrent": _PQN}
