"""What a policy gives for fixed inputs. A checkpoint records it, and edited code must repeat it."""

import jax
import numpy as np

from agents import checks
from agents.agent import AnyAgent, RecurrentAgent, outputs
from agents.observations import EnvSpec, Image, Integers
from agents.types import Tree
from experiments.hardware import devices

_VECTORS, _IMAGES = 256, 32


class Probe:
    """It runs on the CPU, so that any machine gets the same outputs within rounding."""

    def __init__(self, agent: AnyAgent, env: EnvSpec) -> None:
        self._agent, self._env, self.observations = agent, env, _observations(env.observation)
        self._outputs = jax.jit(self.outputs)

    def __call__(self, params: Tree) -> dict[str, np.ndarray]:
        inputs = jax.device_put((params, self.observations), devices.first("cpu"))
        return {name: np.array(x) for name, x in self._outputs(*inputs).items()}

    def outputs(self, params: Tree, seen: Tree) -> dict[str, jax.Array]:
        """A recurrent policy's second step shows what it keeps of the first."""
        agent, task = self._agent, checks.batched_task(self._agent, seen, {})
        if not isinstance(agent, RecurrentAgent):
            return outputs(agent.policy(params, seen, **task))
        context = checks.blank_context(agent, self._env, len(jax.tree.leaves(seen)[0]))
        carry = agent.policy(params, seen, context, **task)[1]
        context = context._replace(carry=carry, first=~context.first, reward=context.reward + 1)
        backwards = jax.tree.map(lambda x: x[::-1], seen)
        return outputs(agent.policy(params, backwards, context, **task)[0])


def _observations(spec: Tree) -> Tree:
    """These are part of the checkpoint format. NumPy promises never to change this generator."""
    rng, entries = np.random.RandomState(0), jax.tree.leaves(spec)
    count = _IMAGES if any(np.prod(each.shape) > 1000 for each in entries) else _VECTORS

    def draw(entry: Tree) -> np.ndarray:
        shape, each = (count, *entry.shape), (count, *[1] * len(entry.shape))
        x: np.ndarray
        if isinstance(entry, Integers):
            x = entry.start + rng.randint(entry.count, size=shape)
        elif isinstance(entry, Image):
            x = rng.randint(256, size=shape) * (rng.rand(*shape) < rng.rand(*each) ** 2)
        else:
            x = rng.randn(*shape) * 10 ** rng.uniform(-2, 1.4, each)
            x = x > 0 if entry.dtype == "bool" else abs(x) if entry.dtype[0] == "u" else x
        return x.astype(entry.dtype)

    return jax.tree.map(draw, spec)
