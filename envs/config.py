"""What every family of environments provides."""

import abc
import dataclasses
from typing import Any, ClassVar, Protocol

import numpy as np

from agents.observations import EnvSpec
from agents.settings import Config, setting
from agents.types import TimeStep
from envs.device import DeviceEnv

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


@dataclasses.dataclass(frozen=True, kw_only=True)
class EnvConfig(Config, abc.ABC):
    """An environment and the protocol that it is played under.

    Making a config, `name`, `module` and `protocol` import no code of the user's, so they are safe
    on settings that come from a run folder. Everything else may import `module`.
    """

    topic: ClassVar[str] = "The environment"
    # Whether it has `functions`, and so trains in one compiled loop.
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

    def functions(self) -> DeviceEnv:
        """The environment as pure JAX functions, if it is `on_device`."""
        raise NotImplementedError

    @abc.abstractmethod
    def check_render(self) -> None:
        """Raises `InputError` if the environment cannot be filmed."""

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
        return {
            "env": self.name,
            "preprocessing": self.preprocessing,
            "action_meanings": self.action_meanings(),
        }

    def shape(self, step: TimeStep) -> TimeStep:
        """Gives a raw time step the reward and discount that the learner should see."""
        return step

    def blank_step(self, num_envs: int) -> TimeStep:
        """Zeros with the shapes and types of a time step."""
        number, flag = np.zeros(num_envs, np.float32), np.zeros(num_envs, bool)
        observation = self.spec().blank(num_envs)
        return self.shape(
            TimeStep(observation, number, number, flag, flag, flag, flag, flag, number)
        )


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
