"""Named settings. docs/presets.md gives each one's source, and what has been run."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import jax

from agents.dqn import DQNConfig, PQNConfig
from agents.dqn.networks import SMALLEST_IMAGE
from agents.observations import Image, Integers
from agents.settings import Config, InputError
from agents.types import Tree
from envs.atari import AtariConfig
from envs.cartpole import CartPoleConfig
from envs.envpool_config import EnvPoolConfig
from experiments.recipes.online.settings import AnyEnv, OnlineSettings, PlayConfig
from experiments.runtime.config import Forms, RunConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Settings(OnlineSettings):
    """The agent checks this too. Here, a sweep refuses it before any point starts."""

    def check(self) -> None:
        agent, envs = self.agent, self.play.num_envs
        if isinstance(agent, PQNConfig) and agent.rollout_length * envs % agent.batch_size:
            raise InputError(
                f"--batch_size={agent.batch_size} must divide a rollout: --rollout_length="
                f"{agent.rollout_length} times --num_envs={envs} is {agent.rollout_length * envs}."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class _CartPoleSettings(_Settings):
    named_by: ClassVar[tuple[str, ...]] = ()

    def check(self) -> None:
        super().check()
        if self.agent.network != "mlp":
            raise InputError(f"--network={self.agent.network} needs images. Use --network=mlp.")


class _FastByLength(Forms[OnlineSettings]):
    """In `dqn_atari`, `--preset=fast` with a million steps or more has `fast_long`'s settings."""

    flag = "total_steps"

    def examples(self) -> list[OnlineSettings]:
        return [_FAST]

    def form(self, values: Mapping[str, Any]) -> OnlineSettings:
        steps = RunConfig(total_steps=values.get("total_steps", 1)).total_steps
        return _FAST.replace(**_LONG) if steps >= 1_000_000 else _FAST

    def usual(self, values: Mapping[str, Any]) -> OnlineSettings:
        """The folder's name must not depend on the length. A run's own config.yaml gives all."""
        form = self.form(values)
        if _LONG.keys() <= values.keys() and form == form.replace(**{k: values[k] for k in _LONG}):
            return form
        return _FAST


_DQN = _Settings(run=RunConfig(), env=AtariConfig(), agent=DQNConfig())
_PQN = _Settings(run=RunConfig(), env=AtariConfig(), agent=PQNConfig())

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

# Munchausen targets start more slowly, and go further.
_LONG = {"double": False, "prioritized": 0, "munchausen": 0.9, "n_step": 3, "discount": 0.985}

_ATARI = {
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
    "fast": _FAST,
    "fast_long": _FAST.replace(**_LONG, total_steps=2_000_000),
}
ATARI: dict[str, Any] = _ATARI | {"fast": _FastByLength()}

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

_VECTORS = _Settings(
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

_ANY = {
    "vectors": _VECTORS,
    # One-hot vectors are long, so that an update costs more.
    "integers": _VECTORS.replace(total_steps=200_000, batch_size=64),
    "images": _IMAGES,
    "small_images": _IMAGES.replace(network="small", hidden_size=128, learning_rate=5e-4),
    "pqn_vectors": dataclasses.replace(
        _VECTORS, agent=dataclasses.replace(CARTPOLE["pqn"].agent, hidden_size=128, anneal_steps=0)
    ),
    **_ATARI,
}
ANY = {name: AnyEnv(settings) for name, settings in _ANY.items()}
# For each kind of observation, the default preset of a DQN and of a PQN.
DEFAULTS = {
    "atari": ("dqn", "pqn"),
    "images": ("images", "pqn"),
    "small_images": ("small_images", "pqn_vectors"),
    "integers": ("integers", "pqn_vectors"),
    "vectors": ("vectors", "pqn_vectors"),
}


def kind_of(observation: Tree) -> str:
    """The key of `DEFAULTS` for an observation's spec, outside Atari."""
    entries = jax.tree.leaves(observation)
    images = [x for x in entries if isinstance(x, Image)]
    if sides := [min(x.shape[-2:] if x.channels_first else x.shape[:2]) for x in images]:
        return "images" if min(sides) >= SMALLEST_IMAGE["nature"] else "small_images"
    return "integers" if any(isinstance(x, Integers) for x in entries) else "vectors"
