"""A gymnax environment of a user's own, whose values can be worked out by hand."""

import gymnax
import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces

LINE = "gymnax:tests.device_worlds:Line-v0"


@struct.dataclass
class State(environment.EnvState):
    cell: int


@struct.dataclass
class Params(environment.EnvParams):
    prize: float = 1.0
    noise: float = 0.0
    max_steps_in_episode: int = 4


class Line(environment.Environment):
    """Action 1 moves on, action 0 stays, and action 2 is illegal. The last cell pays, and ends."""

    def __init__(self, length=3):
        self.length = length

    @property
    def default_params(self):
        return Params()

    def reset_env(self, key, params):
        return self._seen(0), State(time=0, cell=0)

    def step_env(self, key, state, action, params):
        state = State(time=state.time + 1, cell=state.cell + (action == 1))
        done = state.cell == self.length
        return self._seen(state.cell), state, done * params.prize, done, {}

    def action_space(self, params):
        return spaces.Discrete(3)

    def observation_space(self, params):
        mask = spaces.Box(0, 1, (3,), jnp.float32)
        return spaces.Dict({"cell": spaces.Discrete(self.length + 1), "action_mask": mask})

    def _seen(self, cell):
        return {"cell": jnp.int32(cell), "action_mask": jnp.array([1.0, 1.0, 0.0])}


@struct.dataclass
class ParamsWithoutLimit(environment.EnvParams):
    prize: float = 1.0


class LineWithoutLimit(Line):
    default_params = ParamsWithoutLimit()


class LineWithAnIf(Line):
    def step_env(self, key, state, action, params):
        return super().step_env(key, state, 1 if action else 0, params)


class LineWithPoisson(Line):
    def step_env(self, key, state, action, params):
        return super().step_env(
            key, state, action, params.replace(prize=jax.random.poisson(key, 9))
        )


class LineWithAnUndeclaredMask(Line):
    def observation_space(self, params):
        return spaces.Dict({"cell": spaces.Discrete(self.length + 1)})


class NoisyLine(Line):
    def reset_env(self, key, params):
        return jnp.zeros(1), super().reset_env(key, params)[1]

    def step_env(self, key, state, action, params):
        seen, *rest = super().step_env(key, state, action, params)
        return jnp.full(1, seen["cell"] + params.noise), *rest

    def action_space(self, params):
        return spaces.Discrete(2)

    def observation_space(self, params):
        return spaces.Box(0, 9, (1,), jnp.float32)


gymnax.register("NoisyLine", NoisyLine)
gymnax.register("Line-v0", Line)
gymnax.register("LineWithoutLimit", LineWithoutLimit)
gymnax.register("LineWithAnIf", LineWithAnIf)
gymnax.register("LineWithPoisson", LineWithPoisson)
gymnax.register("LineWithAnUndeclaredMask", LineWithAnUndeclaredMask)
