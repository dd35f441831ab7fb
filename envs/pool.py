"""EnvPool's conventions, translated once into `TimeStep`."""

import abc
import dataclasses
import warnings
from typing import Any

import envpool
import jax
import numpy as np

from agents.settings import InputError
from agents.types import TimeStep, Tree
from envs.config import EnvConfig, Envs
from envs.seeds import next_seeds
from envs.seeds import training_seeds as training_seeds

# A `Pool`'s arrays that have a row for each game that is playing.
_EACH_GAME = ("_score", "_lives", "_will_reset", "_game_ended", "_frames", "_cut")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PoolConfig(EnvConfig):
    """An environment that EnvPool runs."""

    @property
    def frame_stack(self) -> int:
        """Frames along an observation's first axis, oldest first; 1 if it is no stack."""
        return 1

    @abc.abstractmethod
    def envpool_arguments(self) -> dict[str, Any]:
        """The task's id and options, for `envpool.make`."""

    def pool_arguments(self) -> dict[str, Any]:
        """The arguments that `Pool` uses, if it needs to see more than the agent does."""
        return self.envpool_arguments()

    def observation(self, raw: Tree, info: dict[str, Any]) -> Tree:
        """What the agent sees of a batch from EnvPool."""
        return raw

    def make(self, seeds: list[int], render: bool = False) -> "Pool":
        return Pool(self, seeds, render)

    def metadata(self) -> dict[str, Any]:
        return super().metadata() | {"envpool_arguments": self.envpool_arguments()}


class Pool(Envs):
    """A batch of EnvPool's games, one for each seed, that start again when they end.

    >>> from envs.cartpole import CartPoleConfig
    >>> pool = Pool(CartPoleConfig(), training_seeds(0, num_envs=2))
    >>> pool.reset().first.tolist(), pool.step(np.array([0, 1])).reward.tolist()
    ([True, True], [1.0, 1.0])
    """

    def __init__(self, config: PoolConfig, seeds: list[int], render: bool = False) -> None:
        if not isinstance(config, PoolConfig):
            raise InputError("A Pool runs EnvPool's environments. Call config.make(seeds).")
        self._config, self._seeds, self._render = config, seeds, render
        self._arguments, self._time_limit = config.pool_arguments(), config.time_limit()
        self._start()

    def _start(self) -> None:
        count = len(self._seeds)
        try:
            self._pool: Any = envpool.make(
                **self._arguments,
                env_type="gymnasium",
                num_envs=count,
                seed=self._seeds,
                render_mode="rgb_array" if self._render else None,
            )
        except RuntimeError as error:
            raise InputError(
                f"EnvPool cannot start {self._config.name}: {error}. Check --env_args."
            ) from error
        with warnings.catch_warnings():
            # The first use of the space warns that CartPole's bounds are float64.
            warnings.filterwarnings("ignore", ".*precision lowered")
            _ = self._pool.observation_space
        self._used = False
        self._ids = np.arange(count, dtype=np.int32)
        self._score, self._lives = np.zeros(count, np.float32), np.zeros(count, np.int32)
        self._will_reset, self._game_ended = np.ones(count, bool), np.ones(count, bool)
        self._frames = np.zeros((count, 0), np.uint8)
        # The games that were cut off here, and that EnvPool would go on with.
        self._cut: np.ndarray | None = None
        # Those arrays for every seed, as of the last `select`.
        self._waiting: dict[str, np.ndarray] = {}

    def reset(self) -> TimeStep:
        if self._used:
            # EnvPool's own reset goes on with an Atari game that has lives left.
            self.close()
            self._seeds = next_seeds(self._seeds)
            self._start()
        self._used = True
        self._pool.async_reset()
        return self.receive()

    def send(self, action: np.ndarray) -> None:
        self._used, action = True, np.asarray(action)
        if self._cut is not None:
            action = np.where(np.expand_dims(self._cut, (*range(1, action.ndim),)), 0, action)
        self._pool.send(self._config.as_played(action), self._ids)

    def receive(self) -> TimeStep:
        raw, reward, terminated, truncated, info = self._pool.recv()
        observation, first = self._config.observation(raw, info), self._will_reset
        # Many tasks ignore EnvPool's time limit, or have none.
        overdue = info["elapsed_step"] >= self._time_limit
        if self._cut is not None:
            observation = self._reset_cut_games(observation, self._cut)
            reward = np.where(first, np.float32(0), reward)
            terminated, truncated, overdue = (x & ~first for x in (terminated, truncated, overdue))
        ended = terminated | truncated
        self._cut = overdue & ~ended if np.count_nonzero(overdue) else None
        # On Atari `terminated` is also set by a lost life; only `info` knows of a game over.
        game_over = info.get("terminated", terminated).astype(bool) & ~first
        time_limit = (truncated | overdue) & ~game_over
        lives, new_game = info.get("lives", self._lives), self._game_ended
        if "lives" in info:
            new_game = new_game | self._restarted(first & ~new_game, raw)
            self._frames = raw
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
        self._will_reset, self._game_ended = ended | overdue, game_over | time_limit
        self._lives = lives
        return self._config.shape(step)

    def keep(self, games: np.ndarray) -> None:
        self.select(np.isin(np.arange(len(self._seeds)), self._ids[games]))

    def select(self, games: np.ndarray) -> None:
        """Between steps, chooses the games that play, by a mask over all seeds. The others wait."""
        if self._cut is None:
            self._cut = np.zeros(len(self._ids), bool)
        for name in _EACH_GAME:
            if name in self._waiting:
                self._waiting[name][self._ids] = getattr(self, name)
            else:
                self._waiting[name] = np.array(getattr(self, name))
            setattr(self, name, self._waiting[name][games])
        self._ids = np.flatnonzero(games).astype(np.int32)
        self._cut = self._cut if self._cut.any() else None

    def render(self) -> np.ndarray:
        try:
            return self._pool.render(self._ids[:1])[0]
        except (RuntimeError, FileNotFoundError) as error:
            raise InputError(
                f"EnvPool cannot draw {self._config.name} ({error}). Leave out --video."
            ) from error

    def close(self) -> None:
        self._pool = None

    def _reset_cut_games(self, observation: Tree, cut: np.ndarray) -> Tree:
        """EnvPool cannot step some games and reset others at once, so these had a spare step."""
        if not cut.any():
            return observation
        fresh = self._config.observation(*self._pool.reset(self._ids[cut]))
        observation = jax.tree.map(np.array, observation)
        for rows, new in zip(jax.tree.leaves(observation), jax.tree.leaves(fresh), strict=True):
            rows[cut] = new
        return observation

    def _restarted(self, new_life: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """Atari games that ended during the no-ops after a lost life.

        EnvPool starts the next game without a word. The only trace is a cleared frame stack.
        """
        restarted = np.zeros_like(new_life)
        channels = frames.shape[1] // self._arguments["stack_num"]
        for env in np.flatnonzero(new_life):
            older, before = frames[env, :-channels], self._frames[env, channels:]
            restarted[env] = not np.array_equal(older, before)
        return restarted
