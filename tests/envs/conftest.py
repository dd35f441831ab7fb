import gymnasium
import pytest

from envs.gymnasium_config import GymnasiumConfig


@pytest.fixture
def registered():
    """Gives the config of an environment class, which is registered for one test."""

    def register(kind, **settings):
        gymnasium.registry.pop("Own-v0", None)
        gymnasium.register("Own-v0", entry_point=kind)
        return GymnasiumConfig(env="gymnasium:Own-v0", **settings)

    yield register
    gymnasium.registry.pop("Own-v0", None)
