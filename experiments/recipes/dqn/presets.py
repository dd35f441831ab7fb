"""Named settings. docs/presets.md gives each one's source, and what has been run."""

from typing import Any

from agents.dqn import DQNConfig, PQNConfig
from envs.atari import AtariConfig
from envs.cartpole import CartPoleConfig
from experiments.recipes.dqn.settings import AtariSettings, PlayConfig, QSettings
from experiments.runtime.config import ByLength, RunConfig

_DQN = AtariSettings(run=RunConfig(), env=AtariConfig(), agent=DQNConfig())
_PQN = AtariSettings(run=RunConfig(), env=AtariConfig(), agent=PQNConfig())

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

_FAST = _DQN.replace(
    total_steps=380_000,
    eval_every=0,
    eval_episodes=20,
    eval_epsilon=0.001,
    num_envs=16,
    network="compact",
    hidden_size=256,
    normalization="feature_map",
    subtract_background=True,
    double=True,
    prioritized=0.5,
    n_step=5,
    batch_size=64,
    update_period=16,
    learning_rate=5e-4,
    learning_rate_end=0.1,
    optimizer_decay=0.99,
    replay_capacity=100_000,
    learning_starts=5_000,
    target_period=2_000,
    epsilon_steps=30_000,
)

ATARI: dict[str, Any] = {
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
    ),
    "dopamine": _DQN.replace(
        total_steps=50_000_000,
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
    "rainbow": _RAINBOW,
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
        num_envs=128,
        batch_size=128,
        normalization="layer",
        optimizer="radam",
        learning_rate=2.5e-4,
        max_gradient_norm=10,
        epsilon_end=0.001,
        eval_epsilon=0.001,
    ),
    # Munchausen targets start more slowly, and go further.
    "fast": ByLength(
        short=_FAST,
        long=_FAST.replace(double=False, prioritized=0, munchausen=0.9, n_step=3, discount=0.985),
        long_from=1_000_000,
    ),
}

_CARTPOLE_RUN = RunConfig(total_steps=200_000, log_every=5_000, eval_every=50_000)
_CARTPOLE_PLAY = PlayConfig(num_envs=32, eval_episodes=20, eval_epsilon=0)

CARTPOLE = {
    "dqn": QSettings(
        run=_CARTPOLE_RUN,
        env=CartPoleConfig(),
        play=_CARTPOLE_PLAY,
        agent=DQNConfig(
            network="mlp",
            hidden_size=64,
            normalization="layer",
            batch_size=128,
            learning_rate=3e-3,
            learning_rate_end=0.05,
            anneal_steps=200_000,
            replay_capacity=200_000,
            learning_starts=1_000,
            update_period=32,
            target_period=1_600,
            n_step=10,
            # Values are near 100 and differ little between actions. Without it the cart drifts off.
            dueling=True,
            double=True,
            min_value=0,
            max_value=100,
            epsilon_steps=20_000,
            epsilon_end=0.05,
        ),
    ),
    "pqn": QSettings(
        run=_CARTPOLE_RUN,
        env=CartPoleConfig(),
        play=_CARTPOLE_PLAY,
        agent=PQNConfig(
            network="mlp",
            hidden_size=64,
            normalization="layer",
            batch_size=128,
            epochs=4,
            td_lambda=0.9,
            learning_rate=1e-3,
            learning_rate_end=0.05,
            anneal_steps=200_000,
            dueling=True,
            epsilon_steps=20_000,
            epsilon_end=0.05,
        ),
    ),
}
