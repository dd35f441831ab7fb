"""The keyboard on an Atari game, with the replay and the loop of the DQN family."""

import dataclasses
import functools
from typing import Any, ClassVar

import jax
import numpy as np
import optax
from jax import Array

from agents.dqn import DQNConfig, schedules
from agents.keyboard import Keyboard, KeyboardConfig
from agents.keyboard.networks import convolutional_features
from agents.keyboard.replayed import ReplayedKeyboard
from agents.settings import InputError, counts, matrix, setting
from agents.types import Tree
from envs.atari import CUMULANTS, AtariConfig, AtariCumulantsConfig
from experiments.recipes.dqn.methods import FromReplay
from experiments.recipes.dqn.player import Player
from experiments.recipes.dqn.settings import PlayConfig, QSettings
from experiments.recipes.dqn.task import QLearning
from experiments.recipes.keyboard.parts import check_width
from experiments.recipes.keyboard.solvers import spell
from experiments.recipes.keyboard.stored import EXPERIMENT
from experiments.runtime import figures
from experiments.runtime.checkpoints import Checkpoints
from experiments.runtime.config import Recipe, RunConfig, Settings
from experiments.runtime.run_folder import RunFolder
from experiments.runtime.stopwatch import Stopwatch


@dataclasses.dataclass(frozen=True, kw_only=True)
class AtariKeyboardConfig(KeyboardConfig):
    num_seeds: int = setting(1, "Always 1: an emulator cannot run under vmap.", at_least=1)
    policy_weights: str = setting(
        "1,-1,-1;-1,1,1", f"Each base policy's weights for {', '.join(CUMULANTS)}.", numbers="rows"
    )
    policy_shares: str = setting(
        "7,1", "Each base policy's share of the games.", numbers="counts", at_least=1
    )
    tasks: str = setting(
        "1,-1,0;-1,1,0;0,-1,-1",
        "On Atari, each w to evaluate. The first one's score is eval_return.",
        numbers="rows",
    )
    hidden_size: int = setting(256, "Units after the convolutions.", at_least=1, at_most=16_384)
    learning_rate_end: float = setting(
        0.1, "Fraction of the learning rate left at the run's end.", at_least=0, at_most=1
    )
    epsilon_steps: int = setting(30_000, "Steps over which --epsilon is reached.", at_least=1)
    replay_capacity: int = setting(50_000, "Steps that the replay holds.", at_least=1)
    learning_starts: int = setting(5_000, "Steps before the first update.", at_least=0)
    update_period: int = setting(16, "Steps for each update.", at_least=1)
    target_period: int = setting(2_000, "Steps between copies to the target network.", at_least=1)
    n_step: int = setting(5, "Steps summed before bootstrapping.", at_least=1, at_most=1000)
    prioritized: float = setting(
        0.5, "Sample in proportion to error to this power; 0 is uniform.", at_least=0, at_most=1
    )

    def check(self) -> None:
        if self.num_seeds > 1:
            raise InputError("--study=atari has one seed a run. Start one for each --seed.")
        for name in ("policy_weights", "tasks"):
            check_width(f"--{name}", matrix(getattr(self, name)), len(CUMULANTS))
        if len(counts(self.policy_shares)) != (policies := len(matrix(self.policy_weights))):
            raise InputError(f"--policy_shares needs a share for each of {policies} base policies.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class AtariStudy(Settings):
    preset_flag: ClassVar[str] = "study"
    named_by: ClassVar[tuple[str, ...]] = ("env",)
    divided: ClassVar[tuple[str, ...]] = QSettings.divided

    run: RunConfig = dataclasses.field(default_factory=RunConfig)
    env: AtariConfig = dataclasses.field(default_factory=AtariCumulantsConfig)
    agent: AtariKeyboardConfig = dataclasses.field(default_factory=AtariKeyboardConfig)
    play: PlayConfig = dataclasses.field(default_factory=PlayConfig)

    def check(self) -> None:
        self.as_dqn()
        if len(set(self.followed().tolist())) < len(counts(self.agent.policy_shares)):
            raise InputError(
                f"--num_envs={self.play.num_envs} leaves a base policy without a game at "
                f"--policy_shares={self.agent.policy_shares}. Raise it, or even out the shares."
            )

    def followed(self) -> np.ndarray:
        """The base policy of each environment."""
        ends, envs = np.cumsum(counts(self.agent.policy_shares)), self.play.num_envs
        return np.searchsorted(ends, (np.arange(envs) + 0.5) * ends[-1] / envs)

    def as_dqn(self) -> QSettings:
        """The settings of a DQN that is fed, and explores, in the same way."""
        own = dataclasses.asdict(self.agent)
        shared = {name: own[name] for name in own.keys() & vars(DQNConfig()).keys()}
        agent = DQNConfig(**shared, epsilon_end=own["epsilon"], anneal_steps=self.run.total_steps)
        return QSettings(run=self.run, env=self.env, agent=agent, play=self.play)

    def keyboard(self) -> Keyboard:
        config, weights = self.agent, matrix(self.agent.policy_weights)
        actions = len(self.env.action_meanings())
        network = convolutional_features(len(weights), actions, len(CUMULANTS), config.hidden_size)
        rates = config.learning_rate, config.learning_rate * config.learning_rate_end
        rate = optax.linear_schedule(*rates, self.run.total_steps // config.update_period)
        return Keyboard(config, network, weights, optax.adam(rate, b2=0.99))

    def player(self) -> Player:
        """It plays with `(params, w)` as its parameters."""
        act = self.keyboard().act
        return Player(self.as_dqn(), lambda both, seen: act(both[0], seen, both[1]))


ATARI = AtariStudy().replace(
    env="Pong",
    total_steps=400_000,
    eval_every=0,
    eval_epsilon=0.001,
    num_envs=16,
    discount=0.99,
    learning_rate=5e-4,
    batch_size=64,
    epsilon=0.01,
)


def load(path: str, checkpoint: str) -> tuple[Recipe[AtariStudy], int, Tree]:
    """A run's settings, and the step and the parameters of one of its checkpoints."""
    folder = RunFolder(path)
    recipe = folder.stored_recipe({EXPERIMENT: {"atari": ATARI}})
    keyboard, seen = recipe.settings.keyboard(), recipe.settings.env.blank_step(1).observation
    described = jax.eval_shape(keyboard.init, jax.random.key(0), seen).params
    return recipe, *Checkpoints(folder.path).load_policy(checkpoint, like=described)


class _FromReplayByPolicy(FromReplay):
    def sample(self, memory: Tree, key: Array, update: Tree, step: Tree) -> tuple[Tree, Tree]:
        batch, index = self.draw(memory, key, update, step)
        return (batch, index % memory.ring.envs), index if self.memory.priority_exponent else None


class AtariKeyboard(QLearning):
    def __init__(self, study: AtariStudy, stopwatch: Stopwatch) -> None:
        settings, config = study.as_dqn(), study.agent
        assert isinstance(settings.agent, DQNConfig)
        epsilon = functools.partial(schedules.epsilon, settings.agent)
        target_updates = max(config.target_period // config.update_period, 1)
        agent = ReplayedKeyboard(study.keyboard(), study.followed(), epsilon, target_updates)
        shape = study.play.num_envs, study.env.frame_stack
        super().__init__(settings, stopwatch, _FromReplayByPolicy(settings.agent, agent, *shape))
        self._study, self._player = study, study.player()

    def evaluate(self) -> dict[str, Any]:
        study = self._study
        if not (games := study.play.eval_episodes):
            return {}
        scores = {
            spell(w): self._player.play((self.policy(), w), games, study.run.seed)
            for w in matrix(study.agent.tasks)
        }
        returns = np.array([each.returns for each in scores.values()]).T
        curves = {study.env.name: figures.curve(list(scores), returns)}
        x_label = f"w for {', '.join(CUMULANTS)}"
        return self.describe(next(iter(scores.values()))) | {
            "results": {name: each.mean for name, each in scores.items()},
            "figure": figures.figure("One keyboard under each w", x_label, "score", curves),
        }
