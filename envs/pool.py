"""EnvPool's conventions, translated once into `TimeStep`."""

import abc
import dataclasses
import warnings
from typing import Any, ClassVar

import envpool
import numpy as np

from agents.settings import Config
from agents.types import TimeStep

_TRAINING, _EVALUATION = 0, 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class PoolConfig(Config, abc.ABC):
    """An EnvPool task and the protocol that it is played under."""

    # Frames along an observation's first axis, oldest first. With 1 there is no such axis.
    frame_stack: ClassVar[int] = 1
    # What an observation is, for someone who has to make one.
    preprocessing: ClassVar[str]

    max_episode_steps: int

    @property
    @abc.abstractmethod
    def name(self) -> str:
        """The name that people know the task by."""

    @abc.abstractmethod
    def envpool_arguments(self) -> dict[str, Any]:
        """The task's id and options, for `envpool.make`."""

    @abc.abstractmethod
    def action_meanings(self) -> list[str]:
        """A name for each action, in order."""

    @abc.abstractmethod
    def protocol(self) -> dict[str, Any]:
        """Everything that a score depends on besides the policy."""

    def shape(self, step: TimeStep) -> TimeStep:
        """Gives a raw time step the reward and discount that the learner should see."""
        return step

    def blank_step(self, num_envs: int) -> TimeStep:
        """Zeros with the shapes and types of a time step, without starting an emulator."""
        space = envpool.make_spec(**self.envpool_arguments()).observation_spec().obs
        number, flag = np.zeros(num_envs, np.float32), np.zeros(num_envs, bool)
        observation = np.zeros((num_envs, *space.shape), space.dtype)
        return TimeStep(observation, number, number, flag, flag, flag, flag, flag, number)


def training_seeds(seed: int, num_envs: int, generation: int = 0) -> list[int]:
    """A seed for each environment. EnvPool's own `seed + i` would share games between runs."""
    return _seeds(seed, (_TRAINING, generation), num_envs)


def evaluation_seeds(seed: int, games: int) -> list[int]:
    """A seed for each game, apart from those of training. More games extend the same list."""
    return _seeds(seed, (_EVALUATION,), games)


def _seeds(seed: int, stream: tuple[int, ...], count: int) -> list[int]:
    return (np.random.SeedSequence(seed, spawn_key=stream).generate_state(count) >> 1).tolist()


class Pool:
    """A batch of games, one for each seed, that start again when they end.

    >>> from envs.cartpole import CartPoleConfig
    >>> pool = Pool(CartPoleConfig(), training_seeds(0, num_envs=2))
    >>> pool.reset().first.tolist(), pool.step(np.array([0, 1])).reward.tolist()
    ([True, True], [1.0, 1.0])
    """

    def __init__(self, config: PoolConfig, seeds: list[int], render: bool = False) -> None:
        self._config = config
        self._pool = envpool.make(
            **config.envpool_arguments(),
            env_type="gymnasium",
            num_envs=len(seeds),
            seed=seeds,
            render_mode="rgb_array" if render else None,
        )
        with warnings.catch_warnings():
            # The first use of the space warns that CartPole's bounds are float64.
            warnings.filterwarnings("ignore", ".*precision lowered")
            _ = self._pool.observation_space
        self._ids = np.arange(len(seeds), dtype=np.int32)
        self._score = np.zeros(len(seeds), np.float32)
        self._lives = np.zeros(len(seeds), np.int32)
        self._will_reset = np.ones(len(seeds), bool)
        self._game_ended = np.ones(len(seeds), bool)

    def reset(self) -> TimeStep:
        """The first time step. Call it once: a pool cannot be rewound."""
        self._pool.async_reset()
        return self.receive()

    def step(self, action: np.ndarray) -> TimeStep:
        """Plays one action in each game."""
        self.send(action)
        return self.receive()

    def send(self, action: np.ndarray) -> None:
        """The first half of `step`: the games run in other threads until `receive`."""
        self._pool.send(np.asarray(action, np.int32), self._ids)

    def receive(self) -> TimeStep:
        """The second half of `step`."""
        observation, reward, terminated, truncated, info = self._pool.recv()
        first = self._will_reset
        lives = info.get("lives", self._lives)
        # On Atari `terminated` is also set by a lost life; only `info` knows of a game over.
        game_over = info.get("terminated", terminated).astype(bool) & ~first
        time_limit = truncated & ~game_over
        new_game = self._game_ended | self._restarted(first & ~self._game_ended, observation)
        self._score = np.where(new_game, np.float32(0), self._score + reward)
        step = TimeStep(
            observation=observation,
            reward=reward,
            discount=(~game_over).astype(np.float32),
            first=first,
            new_game=new_game,
            life_lost=(lives < self._lives) & ~first,
            game_over=game_over,
            time_limit=time_limit,
            score=self._score,
        )
        self._will_reset, self._game_ended = terminated | truncated, game_over | time_limit
        self._lives, self._observation = lives, observation
        return self._config.shape(step)

    def keep(self, games: np.ndarray) -> None:
        """Between steps, drops for good the games where the mask `games` is false."""
        self._ids, self._score, self._lives = (
            self._ids[games],
            self._score[games],
            self._lives[games],
        )
        self._will_reset, self._game_ended = self._will_reset[games], self._game_ended[games]
        self._observation = self._observation[games]

    def _restarted(self, new_life: np.ndarray, observation: np.ndarray) -> np.ndarray:
        """Games that ended during the no-ops after a lost life.

        EnvPool starts the next game without a word. The only trace is a cleared frame stack.
        """
        restarted = np.zeros_like(new_life)
        for env in np.flatnonzero(new_life):
            restarted[env] = not np.array_equal(observation[env, :-1], self._observation[env, 1:])
        return restarted

    def render(self) -> np.ndarray:
        """The first game's screen, [height, width, 3], if the pool was made to render."""
        return self._pool.render()[0]
