"""What a gymnax environment gives must be what the agent is shown."""

import jax
import numpy as np
import pytest
from gymnax.environments import spaces

from agents import device_envs
from agents.settings import InputError
from envs.gymnax_adapter import Adapter
from tests.device_worlds import Line, Params


class Unmasked(Line):
    def observation_space(self, params):
        return spaces.Discrete(2)

    def _seen(self, cell):
        return super()._seen(cell)["cell"]


class MaskInInfo(Unmasked):
    def step_env(self, *arguments):
        return *super().step_env(*arguments)[:4], {"action_mask": np.ones(3)}


class MaskInMethod(Unmasked):
    def action_masks(self, state):
        return np.ones(3)


def move_on(kind, steps):
    env, keys = Adapter(kind(), Params(), "Own"), jax.random.split(jax.random.key(0), 1)

    def play(episodes, _):
        return device_envs.play(env, keys, episodes, np.ones(1, np.int32)), None

    end = jax.jit(lambda: jax.lax.scan(play, device_envs.begin(env, keys), length=steps)[0])()
    end.faults.check(env.spec())
    return end.time_step.observation.tolist()


@pytest.mark.parametrize("kind", [MaskInInfo, MaskInMethod])
def test_a_mask_outside_the_observation_is_refused(kind):
    with pytest.raises(InputError, match="mask of legal actions outside its observation"):
        move_on(kind, 1)


def test_an_integer_outside_its_space_is_refused():
    assert move_on(Unmasked, 1) == [1]
    with pytest.raises(InputError, match="integer outside its declared space"):
        move_on(Unmasked, 2)
