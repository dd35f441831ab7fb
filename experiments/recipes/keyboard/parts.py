"""A φ or a keyboard within a study: learned in a stage of its own, or saved earlier."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from agents.keyboard.agent import Keyboard
from agents.keyboard.cumulants import check_width
from agents.keyboard.episodes import learn_episode
from agents.keyboard.networks import layer_sizes, mlp_features, mlp_phi
from agents.keyboard.phi import PhiLearner, random_play
from agents.keyboard.worlds import Function, LearnedCumulants, World, as_dictionary
from agents.settings import matrix
from agents.types import Network, Tree
from envs.scavenger import Scavenger
from experiments.recipes.keyboard.settings import PhiTrainingConfig, PretrainingConfig
from experiments.recipes.keyboard.stages import Stage, States

# Episodes that are played, and updates that are then made from them, in a round of learning φ.
_PHI_ROUND = 20
_PHI_EXAMPLES = 2_000


class _Saved(NamedTuple):
    params: Tree


@dataclasses.dataclass(frozen=True)
class PhiPart:
    stage: Stage
    network: Network
    width: int
    # For a φ that is being learned: a `Stage.measure` of its error on fresh steps.
    error: Callable[[States, Array, Array], Array] | None = None

    def params(self, states: States) -> Tree:
        return states[self.stage.name].params

    def world(self, states: States, env: World) -> World:
        return LearnedCumulants(env, functools.partial(self.network.apply, self.params(states)))


@dataclasses.dataclass(frozen=True)
class KeyboardPart:
    stage: Stage
    network: Network
    policy_weights: np.ndarray
    phi: PhiPart | None

    @property
    def stages(self) -> list[Stage]:
        return [self.phi.stage, self.stage] if self.phi else [self.stage]

    def features(self, states: States) -> Function:
        return functools.partial(self.network.apply, states[self.stage.name].params)

    def world(self, states: States, env: World) -> World:
        """`env` with the cumulants that this keyboard knows."""
        return self.phi.world(states, env) if self.phi else env


def new_phi(
    name: str, env: World, config: PhiTrainingConfig, width: int, hidden_sizes: Sequence[int]
) -> PhiPart:
    tasks = matrix(config.phi_tasks)
    check_width("phi_tasks", tasks, len(_observation(env)["cumulants"]))
    network = mlp_phi(env.num_actions, width, hidden_sizes)
    learner = PhiLearner(config, network)

    def error(states: States, key: Array, _: Array) -> Array:
        play_key, sample_key = jax.random.split(key)
        steps, chances = random_play(env, tasks, play_key, 5 * _PHI_ROUND)
        rows = jax.random.choice(sample_key, len(chances), (_PHI_EXAMPLES,), p=chances)
        return learner.error(states[name], jax.tree.map(lambda x: x[rows], steps))

    stage = Stage(
        name=name,
        init=lambda key: learner.init(key, blank_arenas(env), len(tasks)),
        keep=lambda states: {"params": states[name].params},
        learn=lambda states, key, size: learner.learn_round(env, tasks, states[name], key, size),
        round_size=_PHI_ROUND,
        metric="loss",
        episodes=config.phi_updates,
        steps=env.max_steps,
    )
    return PhiPart(stage, network, width, error)


def saved_phi(name: str, saved: Tree, actions: int = Scavenger.num_actions) -> PhiPart:
    """`saved` is what a φ's stage kept, with a first axis of seeds."""
    network, width = phi_network(saved["params"], actions)
    stage = Stage(name=name, given=_Saved(saved["params"]), keep=lambda s: s[name]._asdict())
    return PhiPart(stage, network, width)


def new_keyboard(
    name: str,
    env: World,
    config: PretrainingConfig,
    policy_weights: np.ndarray | None,
    phi: PhiPart | None,
    hidden_sizes: Sequence[int],
) -> KeyboardPart:
    cumulants = phi.width if phi else len(_observation(env)["cumulants"])
    weights = np.eye(cumulants, dtype=np.float32) if policy_weights is None else policy_weights
    check_width("policy_weights", weights, cumulants)
    network = mlp_features(len(weights), env.num_actions, cumulants, hidden_sizes)
    agent = Keyboard(config, network, weights)

    def learn(states: States, key: Array, _: int) -> tuple[Tree, Array]:
        return learn_episode(agent, phi.world(states, env) if phi else env, states[name], key)

    stage = Stage(
        name=name,
        init=lambda key: agent.init(key, blank_arenas(env)),
        keep=functools.partial(_keep_keyboard, name, weights, phi),
        learn=learn,
        episodes=config.keyboard_episodes,
        steps=env.max_steps,
    )
    return KeyboardPart(stage, network, weights, phi)


def saved_keyboard(name: str, saved: Tree) -> KeyboardPart:
    """`saved` is what a keyboard's stage kept, with a first axis of seeds."""
    weights = saved["policy_weights"][0]
    phi = saved_phi(f"{name}_phi", saved["phi"]) if "phi" in saved else None
    keep = functools.partial(_keep_keyboard, name, weights, phi)
    stage = Stage(name=name, given=_Saved(saved["params"]), keep=keep)
    return KeyboardPart(stage, keyboard_network(saved["params"], weights), weights, phi)


def phi_network(params: Tree, actions: int) -> tuple[Network, int]:
    """The network that `params` belong to, and its width."""
    *hidden, outputs = layer_sizes(params)
    return mlp_phi(actions, outputs // actions, hidden), outputs // actions


def keyboard_network(params: Tree, policy_weights: np.ndarray) -> Network:
    (policies, cumulants), (*hidden, outputs) = policy_weights.shape, layer_sizes(params)
    return mlp_features(policies, outputs // policies, cumulants, hidden)


def blank_arenas(env: World) -> Array:
    arena = _observation(env)["arena"]
    return jnp.zeros((1, *arena.shape), arena.dtype)


def stored_keyboard(params: Tree, policy_weights: np.ndarray, phi: Tree) -> Tree:
    """A keyboard holds its own φ, without which its features mean nothing."""
    kept = {"params": params, "policy_weights": jnp.asarray(policy_weights)}
    if phi:
        kept["phi"] = {"params": phi}
    return kept


def _keep_keyboard(name: str, weights: np.ndarray, phi: PhiPart | None, states: States) -> Tree:
    return stored_keyboard(states[name].params, weights, phi and phi.params(states))


def _observation(env: World) -> dict[str, Tree]:
    """Only its shapes and types."""
    return as_dictionary(jax.eval_shape(lambda: env.reset(jax.random.key(0)))[1].observation)
