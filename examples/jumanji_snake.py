"""Jumanji's Snake as a `DeviceEnv`, and PQN on it as one pure function. It needs jumanji."""

import jax
import jumanji

from agents.dqn import PQN, PQNConfig, make_network
from agents.observations import EnvSpec
from agents.specs import Array
from agents.training import Training
from agents.types import TimeStep


class Snake:
    def __init__(self, size=6):
        self.inner, self.size = jumanji.make("Snake-v1", num_rows=size, num_cols=size), size

    def spec(self):
        seen = {"grid": Array((self.size, self.size, 5)), "action_mask": Array((4,), "bool")}
        return EnvSpec(observation=seen, num_actions=4, name="Snake")

    def reset(self, key):
        state, step = self.inner.reset(key)
        return state, TimeStep.restart(self.observe(step))

    def step(self, state, action, key):
        state, step = self.inner.step(state, action)  # Jumanji keeps its key in the state.
        truncated = state.step_count >= self.inner.time_limit
        terminated = step.last() & ~truncated
        return state, TimeStep.transition(self.observe(step), step.reward, terminated, truncated)

    def observe(self, step):
        return {"grid": step.observation.grid, "action_mask": step.observation.action_mask}


def train(env, key, steps=200_000):
    small = {"network": "mlp", "hidden_size": 64, "normalization": "layer"}
    config = PQNConfig(**small, batch_size=256, learning_rate=1e-3, epsilon_steps=steps // 4)
    training = Training(PQN(config, make_network(config, env.spec())), env, num_envs=32)
    return jax.lax.scan(lambda x, _: training.step(x), training.init(key), length=steps // 32)[1]


if __name__ == "__main__":
    metrics = jax.jit(train, static_argnums=0)(Snake(), jax.random.key(0))
    print(f"Fruits eaten: {metrics['train_return'][-1]:.1f}")
