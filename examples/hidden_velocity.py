"""A gymnax environment of one's own: CartPole, with both velocities hidden. It needs memory.

python -m experiments.dqn --env=gymnax:hidden_velocity.py:HiddenVelocity-v0 --preset=r2d2
"""

import gymnax
import jax.numpy as jnp
from gymnax.environments import spaces
from gymnax.environments.classic_control import CartPole


class HiddenVelocity(CartPole):
    """Shows the cart's position and the pole's angle, as they are in CartPole-v1."""

    def get_obs(self, state, params=None, key=None):
        return jnp.array([state.x, state.theta])

    def observation_space(self, params):
        high = 2 * jnp.array([params.x_threshold, params.theta_threshold_radians])
        return spaces.Box(-high, high, (2,), jnp.float32)


gymnax.register("HiddenVelocity-v0", HiddenVelocity)
