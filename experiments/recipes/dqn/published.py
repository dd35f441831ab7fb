"""Published Atari agents. docs/presets.md gives each one's source, and how ours differs."""

from agents.dqn import DQNConfig, PQNConfig
from envs.atari import AtariConfig
from experiments.recipes.dqn.settings import QSettings
from experiments.settings.config import RunConfig
from experiments.training.protocols import PROTOCOLS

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

_DOPAMINE = _DQN.replace(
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
)

_IQN = _DOPAMINE.replace(
    implicit_quantile=64,
    policy_quantiles=32,
    initializer="iqn",
    learning_rate=5e-5,
    optimizer_epsilon=3.125e-4,
)

_DATA_EFFICIENT = PROTOCOLS["atari100k"] | {
    "checkpoint_every": 10_000,
    "log_every": 1_000,
    "num_envs": 1,
    "learning_rate": 1e-4,
    "optimizer_epsilon": 1.5e-4,
    "update_period": 1,
    "replay_capacity": 100_000,
    "learning_starts": 1_600,
}

_DOPAMINE_100K = _DOPAMINE.replace(
    **_DATA_EFFICIENT, double=True, dueling=True, share_hidden=True, n_step=10, epsilon_hold=1_600
)

_SPR = _DQN.replace(
    **_DATA_EFFICIENT | {"learning_starts": 2_000},
    replay_ratio=2,
    double=True,
    dueling=True,
    c51=51,
    n_step=10,
    augment=4,
    min_max=True,
    spr=5,
    epsilon_hold=2_000,
    epsilon_steps=2_001,
    epsilon_end=0,
)

_SR_SPR = _SPR.replace(
    replay_ratio=8,
    pad_convolutions=True,
    share_hidden=True,
    initializer="xavier",
    polyak=0.005,
    act_with_target=True,
    reset_updates=40_000,
    reset_keep=0.8,
)

_BTR = _DQN.replace(
    total_steps=50_000_000,
    num_envs=64,
    network="impala",
    impala_width=2,
    spectral_norm=True,
    adaptive_pool=6,
    initializer="torch",
    dueling=True,
    noisy=0.5,
    implicit_quantile=8,
    policy_quantiles=8,
    munchausen=0.9,
    munchausen_online=True,
    n_step=3,
    discount=0.997,
    prioritized=0.2,
    # Its code sets 0.45, and overwrites that with 0.
    importance_exponent=0,
    anneal_importance=False,
    batch_size=256,
    update_period=64,
    learning_rate=1e-4,
    optimizer_epsilon=0.005 / 256,
    max_gradient_norm=10,
    replay_capacity=2**20,
    learning_starts=200_000,
    target_period=32_000,
    epsilon_decay="exponential",
    epsilon_steps=2_000_000,
    epsilon_until=25_000_000,
    eval_episodes=100,
    eval_epsilon=0,
    sticky_actions=0.25,
    life_loss="ignore",
    fire_reset=False,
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
    "dopamine": _DOPAMINE,
    "rainbow": _RAINBOW.replace(fire_reset=False, eval_epsilon=0),
    "rainbow_data_efficient": _RAINBOW.replace(
        **_DATA_EFFICIENT,
        network="data_efficient",
        initializer="torch",
        hidden_size=256,
        n_step=20,
        noisy=0.1,
        target_period=2_000,
    ),
    "der": _DOPAMINE_100K.replace(
        prioritized=0.5,
        importance_exponent=0.5,
        anneal_importance=False,
        c51=51,
        noisy=0.1,
        target_period=2_000,
        epsilon_steps=2_000,
    ),
    "drq": _DOPAMINE_100K.replace(augment=4, huber=True, target_period=1, epsilon_steps=5_000),
    "spr": _SPR.replace(
        hidden_size=256,
        initializer="torch",
        noisy=0.5,
        prioritized=0.5,
        target_period=1,
        spr_batch_norm=True,
        max_gradient_norm=10,
    ),
    "sr_spr": _SR_SPR,
    "bbf": _SR_SPR.replace(
        replay_ratio=2,
        network="impala",
        pad_convolutions=False,
        impala_width=4,
        hidden_size=2048,
        reset_keep=0.5,
        weight_decay=0.1,
        horizon_updates=10_000,
        n_step=3,
        discount=0.997,
    ),
    "iqn": _IQN.replace(n_step=3),
    "munchausen_iqn": _IQN.replace(munchausen=0.9),
    "btr": _BTR,
    "pqn": _PQN.replace(
        total_steps=50_000_000,
        num_envs=128,
        batch_size=128,
        normalization="layer",
        initializer="pqn",
        optimizer="radam",
        learning_rate=2.5e-4,
        max_gradient_norm=10,
        loss_scale=0.5,
        epsilon_steps=0,
        epsilon_end=0.001,
        eval_epsilon=0,
    ),
}
