"""What every family of environments provides."""

import abc
import contextlib
import dataclasses
from typing import Any, ClassVar, Protocol

import numpy as np

from agents.device_envs import DeviceEnv
from agents.observations import EnvSpec, to_json
from agents.settings import Config, InputError, setting
from agents.types import TimeStep, Tree
from envs import arguments

# Where an environment has no time limit, one game could keep an evaluation from ending.
DEFAULT_TIME_LIMIT = 10_000
TIME_LIMIT_HELP = (
    "Steps after which an episode is truncated. 0 is the environment's own limit, or "
    f"{DEFAULT_TIME_LIMIT} if it has none."
)


class Envs(Protocol):
    """A batch of games, one for each seed, that start again when they end.

    A game's last step has its final observation. The next step ignores its action, and is `first`.
    """

    def reset(self) -> TimeStep:
        """Begins a new game for every seed, also for those that `keep` dropped."""

    def step(self, action: np.ndarray) -> TimeStep:
        """Plays one action in each game."""
        self.send(action)
        return self.receive()

    def send(self, action: np.ndarray) -> None:
        """The first half of `step`. The games may run in other threads until `receive`."""

    def receive(self) -> TimeStep:
        """The second half of `step`."""

    def keep(self, games: np.ndarray) -> None:
        """Between steps, drops the games where the mask `games` is false."""

    def render(self) -> np.ndarray:
        """The first game's screen, [height, width, 3], if the batch was made to render."""

    def close(self) -> None:
        """Frees the environments."""
        return


@dataclasses.dataclass(frozen=True, kw_only=True)
class EnvConfig(Config, abc.ABC):
    """An environment and the protocol that it is played under.

    Making a config, `name`, `module` and `protocol` import no code of the user's, so they are safe
    on settings that come from a run folder. Everything else may import `module`.
    """

    topic: ClassVar[str] = "The environment"
    # Whether it is `pure`, and so trains in one compiled loop.
    on_device: ClassVar[bool] = False

    max_episode_steps: int

    @property
    @abc.abstractmethod
    def name(self) -> str:
        """The name that people know the environment by."""

    @property
    def module(self) -> str:
        """The user's module that making the environment imports, or "" if there is none."""
        return ""

    @abc.abstractmethod
    def protocol(self) -> dict[str, Any]:
        """Everything that a score depends on besides the policy, as JSON."""

    @abc.abstractmethod
    def spec(self, num_envs: int = 1) -> EnvSpec:
        """What an agent is told. An environment that no agent here can play is refused."""

    @abc.abstractmethod
    def make(self, seeds: list[int], render: bool = False) -> Envs:
        """An environment for each seed."""

    def pure(self) -> DeviceEnv:
        """The environment as JAX functions, if it is `on_device`."""
        raise InputError(
            f"{self.name} runs on the host. Take a gymnax: environment, or step make(seeds) "
            "yourself and give Training its spec()."
        )

    def draw(self, observation: Tree) -> np.ndarray:
        """If it is `on_device`: one observation as a picture, [height, width, 3]."""
        raise NotImplementedError

    def check_render(self) -> None:
        """Raises `InputError` if the environment cannot be filmed."""
        with contextlib.closing(self.make([0], render=True)) as pool:
            pool.reset()
            pool.render()

    @property
    @abc.abstractmethod
    def preprocessing(self) -> str:
        """What an observation is, for someone who has to make one."""

    @property
    def fps(self) -> float:
        """Steps in a second of video."""
        return 15

    def time_limit(self) -> int:
        """The steps after which a game is cut off, also where `max_episode_steps` is 0."""
        return self.max_episode_steps

    def action_meanings(self) -> list[str]:
        """A name for each action, in order."""
        return [str(action) for action in range(self.spec().num_actions)]

    def metadata(self) -> dict[str, Any]:
        """What someone needs to play an exported policy without qdeck, as JSON."""
        about, spec = {"env": self.name, "preprocessing": self.preprocessing}, self.spec()
        if not spec.num_actions:
            return about | {"action_spec": to_json(spec.action)}
        return about | {"action_meanings": self.action_meanings()}

    def as_played(self, action: Tree) -> Tree:
        """A batch of an agent's actions as the environment itself takes them."""
        return action.astype(np.int32)

    def shape(self, step: TimeStep) -> TimeStep:
        """Gives a raw time step the reward and discount that the learner should see."""
        return step

    def raw_reward(self, before: TimeStep, step: TimeStep) -> np.ndarray:
        """What the reward of `step` was until `shape` changed it."""
        return step.reward

    def blank_step(self, num_envs: int) -> TimeStep:
        """Zeros with the shapes and types of a time step."""
        return self.shape(self.spec().blank_step(num_envs))


@dataclasses.dataclass(frozen=True, kw_only=True)
class SpaceConfig(EnvConfig):
    """An environment whose observations are read by the space that it declares."""

    image_layout: str = setting(
        "auto",
        "Which axis of an image or a grid holds its channels. auto tells from the shape, and stops "
        "if the shape fits both.",
        choices=("auto", "channels_first", "channels_last"),
    )
    observation_spec: str = setting(
        "",
        "The spec, as JSON, that a stored run keeps in place of the one from the environment's "
        "space. Leave it empty for a new run.",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class RegisteredConfig(SpaceConfig):
    """An environment from a registry: ID, PREFIX:ID, or PREFIX:MODULE:ID if a module adds it."""

    env: str
    env_args: str = setting("", arguments.HELP)
    max_episode_steps: int = setting(0, TIME_LIMIT_HELP, at_least=0, at_most=1_000_000)

    @property
    def name(self) -> str:
        return self.env.rpartition(":")[2]

    @property
    def module(self) -> str:
        return self.env.partition(":")[2].rpartition(":")[0]

    def protocol(self) -> dict[str, Any]:
        given = {"env_args": self.env_args} if self.env_args else {}
        return {"env": self.env, **given, "max_episode_steps": self.max_episode_steps}

    def metadata(self) -> dict[str, Any]:
        return super().metadata() | ({"module": self.module} if self.module else {})
