"""`--task=atari`: the games of a trained DQN or PQN, and the clone's own."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from agents import specs
from agents.settings import InputError
from agents.types import Steps
from envs import evaluation
from envs.atari import AtariConfig
from envs.datasets.windows import Episodes
from envs.pool import Pool, training_seeds
from experiments.recipes import catalog
from experiments.recipes.sequence import recordings
from experiments.recipes.sequence.interface import Interface
from experiments.recipes.sequence.policy import Actor, Policy
from experiments.recipes.sequence.settings import CloneConfig
from experiments.storage import arrays

_CHUNK_GAMES = 4


class CloneSource:
    def __init__(self, config: CloneConfig, seed: int) -> None:
        self._config, self._seed = config, seed
        self._teacher: Any = catalog.load(config.data)
        teacher = self._teacher
        settings = teacher.settings
        if teacher.agent.tasks():
            raise InputError(f"--data={config.data} has a policy for each task. Clone a DQN's run.")
        if not isinstance(settings.env, AtariConfig):
            raise InputError(f"--data={config.data} plays {settings.env.name}, not an Atari game.")
        self._env, self._actions = settings.env, len(settings.env.action_meanings())
        image = _image(self._env.blank_step(1).observation)
        origin = {
            "env": dict(vars(self._env)),
            "eval_epsilon": settings.play.eval_epsilon,
            "teacher_sha256": arrays.sha256(teacher.params),
        }
        observation = {specs.IMAGE: specs.Array(image.shape[1:], "uint8")}
        self.interface = Interface(observation, {"action": specs.Discrete(self._actions)}, origin)

    def open(self, run: Path) -> tuple[Episodes, Episodes]:
        greedy = jax.jit(lambda *both: self._teacher.agent.policy(*both)["action"])
        teacher = functools.partial(greedy, jax.device_put(self._teacher.params))
        demonstrate = functools.partial(self._demonstrate, teacher)
        return recordings.record(run, self._config.demonstrations, _CHUNK_GAMES, demonstrate)

    def play(self, policy: Policy, run: Path) -> dict[str, Any]:
        if not (games := self._config.eval_episodes):
            return {}
        scores = ClonePlayer(policy).play(games, self._seed)
        teacher, random = self._references
        results = {"teacher_return": teacher, "random_return": random}
        if teacher > random:
            results["share_of_teacher"] = (scores.mean - random) / (teacher - random)
        return {
            "eval_return": scores.mean,
            "eval_returns": scores.returns,
            "eval_timeouts": sum(scores.timed_out),
            "results": results,
        }

    def protocol(self) -> dict[str, Any]:
        return self._teacher.settings.protocol()

    @functools.cached_property
    def _references(self) -> tuple[float, float]:
        """The teacher's score and that of random play, on the clone's games."""
        games, teacher = self._config.eval_episodes, self._teacher
        taught = teacher.player().play(jax.device_put(teacher.params), games, self._seed)
        random = evaluation.evaluate(
            self._env, lambda seen: np.zeros(len(seen), int), games, self._seed, epsilon=1
        )
        return taught.mean, random.mean

    def _demonstrate(self, teacher: Callable, chunk: int, games: int) -> list[Steps]:
        """Each step is labelled with the teacher's choice, also where a random one is played."""
        pool = Pool(self._env, training_seeds(self._seed, games, chunk))
        rng, step = np.random.default_rng([self._seed, chunk]), pool.reset()
        seen: list[np.ndarray] = []
        chosen, lengths, playing = [], np.zeros(games, int), np.ones(games, bool)
        while playing.any() and len(seen) < self._config.demonstration_steps:
            seen.append(step.observation)
            chosen.append(np.asarray(teacher(step.observation)))
            lengths += playing
            strays = rng.random(games) < self._config.demonstration_epsilon
            step = pool.step(np.where(strays, rng.integers(self._actions, size=games), chosen[-1]))
            playing &= ~(step.game_over | step.time_limit | step.new_game)
        images, actions = np.stack(seen, axis=1), np.stack(chosen, axis=1)
        return [
            Steps({specs.IMAGE: _image(image[:n])}, {"action": action[:n]}, np.ones(n, bool))
            for image, action, n in zip(images, actions, lengths, strict=True)
        ]


class ClonePlayer(evaluation.Remembers):
    """Plays under the teacher's protocol. Finished games stay in the batch, to compile once."""

    def __init__(self, policy: Policy) -> None:
        self._policy, origin = policy, policy.interface.origin
        self._env, self._epsilon = AtariConfig(**origin["env"]), origin["eval_epsilon"]

    def protocol(self) -> dict[str, Any]:
        return self._env.protocol() | {"epsilon": self._epsilon}

    def play(self, games: int, seed: int, on_screen: Callable | None = None) -> evaluation.Scores:
        return evaluation.evaluate(self._env, self, games, seed, self._epsilon, on_screen)

    def begin(self, games: int) -> None:
        self._actor, self._first = Actor(self._policy, games), True
        self._seen = specs.blank(self._policy.interface.observation, games)
        self._playing = np.arange(games)

    def keep(self, games: np.ndarray) -> None:
        self._playing = self._playing[games]

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        self._seen[specs.IMAGE][self._playing] = _image(observation)
        action, self._first = self._actor.chunks(self._seen, self._first), False
        return action[self._playing, 0, 0].astype(np.int32)


def _image(stacks: np.ndarray) -> np.ndarray:
    """The four frames that the teacher sees are the channels of the clone's image."""
    return stacks.transpose(0, 2, 3, 1)
