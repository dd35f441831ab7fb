"""Any gymnax environment, a user's own included."""

import copy
import dataclasses
from typing import Any, ClassVar

import numpy as np

from agents.device_envs import DeviceEnv
from agents.observations import EnvSpec
from agents.settings import InputError, setting
from agents.types import Tree
from envs import arguments, gymnax_adapter, names
from envs.config import RegisteredConfig
from envs.device import DevicePool

# The side of a cell in a video, in pixels.
_CELL = 24


@dataclasses.dataclass(frozen=True, kw_only=True)
class GymnaxConfig(RegisteredConfig):
    """A gymnax environment, by its id and the module that registers it.

    `env_args` holds both the arguments of its constructor and the fields of its `EnvParams`.
    """

    on_device: ClassVar[bool] = True

    env: str = setting(
        "gymnax:CartPole-v1",
        "gymnax:ID, or gymnax:MODULE:ID with the module or the .py file that registers it.",
    )

    def check(self) -> None:
        module, colon, id = names.with_prefix(self.env, names.GYMNAX).rpartition(":")
        # Importing gymnax starts JAX, and every command makes the default config for its flags.
        if f"{module}:" == names.GYMNAX and self.env != GymnaxConfig.env:
            id = gymnax_adapter.built_in_id(id)
        object.__setattr__(self, "env", f"{module}{colon}{id}")
        object.__setattr__(self, "env_args", arguments.canonical(self.env_args))
        flags = {gymnax_adapter.TIME_LIMIT: "max_episode_steps"}
        arguments.refuse_flags(arguments.parse(self.env_args), flags)

    def spec(self, num_envs: int = 1) -> EnvSpec:
        adapter = self._adapter()
        # Seaquest's grid is 10 × 10 × 10.
        channels = "channels_last" if self.name.endswith("-MinAtar") else self.image_layout
        layout = adapter.layout.read(channels, self.observation_spec, self.name)
        return dataclasses.replace(adapter.spec(), observation=layout.spec, num_envs=num_envs)

    def as_played(self, action: Tree) -> Tree:
        return self._adapter().actions.as_played(action)

    def pure(self) -> DeviceEnv:
        env = copy.copy(self._adapter())
        env.described = self.spec()
        return env

    def draw(self, observation: Tree) -> np.ndarray:
        """Each cell has the colour of its last channel that is not 0."""
        from matplotlib import colormaps

        grid = np.atleast_3d(observation) != 0
        colours = colormaps["tab10"](np.arange(grid.shape[2]) % 10, bytes=True)[:, :3]
        top = (grid * np.arange(1, grid.shape[2] + 1)).max(axis=2)
        picture = np.concatenate([np.zeros((1, 3), np.uint8), colours])[top]
        return picture.repeat(_CELL, axis=0).repeat(_CELL, axis=1)

    def make(self, seeds: list[int], render: bool = False) -> DevicePool:
        if render:
            self.check_render()
        return DevicePool(self, seeds)

    def check_render(self) -> None:
        if len(getattr(self.spec().observation, "shape", ())) not in (2, 3):
            raise InputError(
                f"{self.name} cannot be filmed: of gymnax's environments, only those that show a "
                "grid can be, as MinAtar's do. Leave out --video."
            )

    @property
    def preprocessing(self) -> str:
        return self._adapter().layout.describe()

    def time_limit(self) -> int:
        return self._adapter().time_limit

    def metadata(self) -> dict[str, Any]:
        made_with = {"id": self.name, gymnax_adapter.TIME_LIMIT: self.time_limit()}
        made_with |= arguments.parse(self.env_args)
        return super().metadata() | {"gymnax_arguments": made_with}

    def _adapter(self) -> gymnax_adapter.Adapter:
        return gymnax_adapter.load(self.module, self.name, self.env_args, self.max_episode_steps)
