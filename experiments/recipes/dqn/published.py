"""Published Atari agents. docs/presets.md gives each one's source, and how ours differs."""

from agents.dqn import DQNConfig, PQNConfig
from envs.atari import AtariConfig
from experiments.recipes.dqn.settings import QSettings
from experiments.runtime.config import RunConfig

_DQN = QSettings(run=RunConfig(), env=AtariConfig(), agent=DQNConfig())
_PQN = QSettings(run=RunConfig(), env=AtariConfig(), agent=PQNConfig())

_RAINBOW = _DQN.replace(
    total_steps=50_000_000,
    double=True,
    dueling=True,
    n_step=3,
    prioritized=0.5,
    c51=51,
    noisy=0.5,
    learning_rate=6.25e-5,
    optimizer_epsilon=1.5e-4,
    max_gradient_norm=10,
    learning_starts=20_000,
    target_period=8_000,
    epsilon_start=0,
    epsilon_end=0,
    eval_epsilon=0.001,
    life_loss="zero_discount",
)

PRESETS = {
    "dqn": _DQN,
    "nature": _DQN.replace(
        total_steps=50_000_000,
        optimizer="rmsprop",
        learning_rate=2.5e-4,
        optimizer_decay=0.95,
        # The paper's 0.01 is for gradients summed over a batch of 32. These are means.
        optimizer_epsilon=0.01 / 32**2,
        huber=True,
        learning_starts=50_000,
        target_period=10_000,
        epsilon_hold=50_000,
        epsilon_end=0.1,
        eval_epsilon=0.05,
        life_loss="zero_discount",
        fire_reset=False,
    ),
    "dopamine": _DQN.replace(
        total_steps=50_000_000,
        pad_convolutions=True,
        initializer="xavier",
        learning_rate=6.25e-5,
        optimizer_epsilon=1.5e-4,
        learning_starts=20_000,
        target_period=8_000,
        epsilon_hold=20_000,
        epsilon_steps=250_000,
        eval_epsilon=0.001,
        sticky_actions=0.25,
        life_loss="ignore",
        noop_max=1,
        fire_reset=False,
    ),
    "rainbow": _RAINBOW.replace(fire_reset=False, eval_epsilon=0),
    "rainbow_data_efficient": _RAINBOW.replace(
        total_steps=100_000,
        eval_every=25_000,
        checkpoint_every=10_000,
        log_every=1_000,
        num_envs=1,
        network="data_efficient",
        hidden_size=256,
        n_step=20,
        noisy=0.1,
        learning_rate=1e-4,
        update_period=1,
        replay_capacity=100_000,
        learning_starts=1_600,
        target_period=2_000,
        life_loss="terminal",
    ),
    "pqn": _PQN.replace(
        total_steps=50_000_000,
        num_envs=128,
        batch_size=128,
        normalization="layer",
        optimizer="radam",
        learning_rate=2.5e-4,
        max_gradient_norm=10,
        loss_scale=0.5,
        epsilon_steps=0,
        epsilon_end=0.001,
        eval_epsilon=0,
    ),
}
