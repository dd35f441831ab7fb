"""Named settings. docs/presets.md gives each one's source, and what has been run."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

from agents.dqn import DQNConfig, PQNConfig
from agents.settings import Config, InputError
from envs.atari import AtariConfig
from envs.cartpole import CartPoleConfig
from envs.config import EnvConfig
from envs.envpool_config import EnvPoolConfig
from experiments.recipes.dqn import published, recurrent
from experiments.recipes.dqn.settings import QSettings
from experiments.recipes.kinds import kind_of
from experiments.settings.config import Preset, RunConfig
from experiments.training.agent_settings import for_any_env
from experiments.training.online_settings import OnlineSettings, PlayConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class _CartPoleSettings(QSettings):
    named_by: ClassVar[tuple[str, ...]] = ()

    def check(self) -> None:
        super().check()
        if self.agent.network != "mlp":
            raise InputError(f"--network={self.agent.network} needs images. Use --network=mlp.")


_FAST = published.PRESETS["dqn"].replace(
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

# Munchausen targets start more slowly, and go further.
_LONG = {"double": False, "prioritized": 0, "munchausen": 0.9, "n_step": 3, "discount": 0.985}

ATARI: dict[str, Any] = {
    **published.PRESETS,
    "fast": _FAST,
    "fast_long": _FAST.replace(**_LONG, total_steps=2_000_000),
    "r2d2": recurrent.R2D2,
}

_CARTPOLE_RUN = RunConfig(total_steps=200_000, log_every=5_000, eval_every=50_000)
_CARTPOLE_PLAY = PlayConfig(num_envs=32, eval_episodes=20, eval_epsilon=0)

CARTPOLE = {
    "dqn": _CartPoleSettings(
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
    "pqn": _CartPoleSettings(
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

# For an agent that brings all its own settings.
PLAIN = OnlineSettings(
    run=RunConfig(total_steps=400_000, log_every=5_000, eval_every=50_000),
    env=EnvPoolConfig(),
    agent=Config(),
    play=PlayConfig(num_envs=16, eval_episodes=20, eval_epsilon=0),
)

_VECTORS = QSettings(
    run=PLAIN.run,
    env=PLAIN.env,
    play=PLAIN.play,
    agent=DQNConfig(
        network="mlp",
        hidden_size=128,
        normalization="layer",
        dueling=True,
        double=True,
        n_step=5,
        batch_size=128,
        update_period=8,
        learning_rate=1e-3,
        learning_rate_end=0.05,
        replay_capacity=200_000,
        learning_starts=2_000,
        target_period=1_000,
        epsilon_steps=50_000,
        epsilon_end=0.02,
    ),
)
_IMAGES = _VECTORS.replace(
    total_steps=500_000,
    network="nature",
    hidden_size=256,
    normalization="feature_map",
    n_step=3,
    batch_size=32,
    learning_rate=2.5e-4,
    replay_capacity=100_000,
    target_period=2_000,
)

# Young and Tian (2019), but with 16 environments.
_MINATAR = QSettings(
    run=RunConfig(
        total_steps=5_000_000, log_every=50_000, eval_every=500_000, checkpoint_every=1_000_000
    ),
    env=PLAIN.env,
    play=PlayConfig(num_envs=16, eval_episodes=100, eval_epsilon=0),
    agent=DQNConfig(
        network="minatar",
        hidden_size=128,
        optimizer="rmsprop",
        learning_rate=2.5e-4,
        optimizer_decay=0.95,
        # PyTorch adds its 0.01 to the root, and optax adds this under it.
        optimizer_epsilon=0.01**2,
        huber=True,
        update_period=1,
        replay_capacity=100_000,
        learning_starts=5_000,
        epsilon_hold=5_000,
        epsilon_steps=100_000,
        epsilon_end=0.1,
    ),
)
# PureJaxQL's, at half its length.
_PQN_MINATAR = dataclasses.replace(_MINATAR, agent=ATARI["pqn"].agent).replace(
    num_envs=128,
    network="minatar",
    hidden_size=128,
    grid_scale=1 / 255,
    learning_rate=5e-4,
    learning_rate_end=0,
    epsilon_end=0.05,
)

ANY = {
    "vectors": _VECTORS,
    # One-hot vectors are long, so that an update costs more.
    "integers": _VECTORS.replace(total_steps=200_000, batch_size=64),
    "images": _IMAGES,
    "small_images": _IMAGES.replace(network="small", hidden_size=128, learning_rate=5e-4),
    "pqn_vectors": dataclasses.replace(
        _VECTORS, agent=dataclasses.replace(CARTPOLE["pqn"].agent, hidden_size=128, anneal_steps=0)
    ),
    "quick_vectors": dataclasses.replace(
        _VECTORS,
        run=dataclasses.replace(_CARTPOLE_RUN, checkpoint_every=200_000),
        play=_CARTPOLE_PLAY,
        agent=dataclasses.replace(CARTPOLE["dqn"].agent, anneal_steps=0, replay_capacity=100_000),
    ),
    "minatar": _MINATAR,
    "pqn_minatar": _PQN_MINATAR,
    **recurrent.VECTORS,
    **ATARI,
}


def for_any_envs(
    presets: Mapping[str, OnlineSettings], overrides: Mapping[str, Any] = {}
) -> dict[str, Preset[OnlineSettings]]:
    """Outside Atari, `r2d2` has the settings of `r2d2_vectors`."""
    others = {"r2d2": presets.get("r2d2_vectors")}
    return {name: for_any_env(x, overrides, others.get(name)) for name, x in presets.items()}


# For each kind of observation, the default preset of a DQN and of a PQN.
_DEFAULTS = {
    "atari": ("dqn", "pqn", "r2d2"),
    "images": ("images", "pqn"),
    "small_images": ("small_images", "pqn_vectors"),
    "integers": ("integers", "pqn_vectors"),
    "vectors": ("vectors", "pqn_vectors"),
    "device_vectors": ("quick_vectors", "pqn_vectors"),
    "grids": ("pqn_minatar", "minatar"),
}


def suited_to(env: EnvConfig) -> tuple[str, ...]:
    if isinstance(env, AtariConfig):
        return _DEFAULTS["atari"]
    return _DEFAULTS[kind_of(env.spec().observation, env.on_device)]
