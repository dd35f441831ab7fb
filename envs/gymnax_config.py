"""Any gymnax environment with discrete actions, a user's own included."""

import dataclasses
from typing import Any, ClassVar

from agents.observations import EnvSpec
from agents.settings import InputError, setting
from envs import arguments, gymnax_adapter, names
from envs.config import TIME_LIMIT_HELP, SpaceConfig
from envs.device import DeviceEnv, DevicePool


@dataclasses.dataclass(frozen=True, kw_only=True)
class GymnaxConfig(SpaceConfig):
    """A gymnax environment, by its id and the module that registers it.

    `env_args` holds both the arguments of its constructor and the fields of its `EnvParams`.
    """

    on_device: ClassVar[bool] = True

    env: str = setting(
        "gymnax:CartPole-v1",
        "gymnax:ID, or gymnax:MODULE:ID with the module or the .py file that registers it.",
    )
    env_args: str = setting("", arguments.HELP)
    max_episode_steps: int = setting(0, TIME_LIMIT_HELP, at_least=0, at_most=1_000_000)

    def check(self) -> None:
        module, colon, id = names.with_prefix(self.env, names.GYMNAX).rpartition(":")
        # Importing gymnax starts JAX, and every command makes the default config for its flags.
        if f"{module}:" == names.GYMNAX and self.env != GymnaxConfig.env:
            id = gymnax_adapter.built_in_id(id)
        object.__setattr__(self, "env", f"{module}{colon}{id}")
        object.__setattr__(self, "env_args", arguments.canonical(self.env_args))
        flags = {gymnax_adapter.TIME_LIMIT: "max_episode_steps"}
        arguments.refuse_flags(arguments.parse(self.env_args), flags)

    @property
    def name(self) -> str:
        return self.env.rpartition(":")[2]

    @property
    def module(self) -> str:
        return self.env.removeprefix(names.GYMNAX).rpartition(":")[0]

    def protocol(self) -> dict[str, Any]:
        given = {"env_args": self.env_args} if self.env_args else {}
        return {"env": self.env, **given, "max_episode_steps": self.max_episode_steps}

    def spec(self, num_envs: int = 1) -> EnvSpec:
        adapter = self._adapter()
        # Seaquest's grid is 10 × 10 × 10.
        channels = "channels_last" if self.name.endswith("-MinAtar") else self.image_layout
        layout = adapter.layout.read(channels, self.observation_spec, self.name)
        return dataclasses.replace(adapter.spec, observation=layout.spec, num_envs=num_envs)

    def functions(self) -> DeviceEnv:
        return self._adapter().functions

    def make(self, seeds: list[int], render: bool = False) -> DevicePool:
        if render:
            self.check_render()
        return DevicePool(self.functions(), seeds, self.name)

    def check_render(self) -> None:
        if not self.functions().draw:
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
        made_with = {
            "id": self.name,
            gymnax_adapter.TIME_LIMIT: self.time_limit(),
            **arguments.parse(self.env_args),
        }
        module = {"module": self.module} if self.module else {}
        return super().metadata() | {"gymnax_arguments": made_with} | module

    def _adapter(self) -> gymnax_adapter.Adapter:
        return gymnax_adapter.load(self.module, self.name, self.env_args, self.max_episode_steps)
