"""Universal successor features (Borsa et al., 2019): one network for the policies of all tasks."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from agents.keyboard.agent import State
from agents.keyboard.cumulants import Cumulants, check_width, observed
from agents.keyboard.gpi import gpi_actions
from agents.keyboard.networks import universal_features
from agents.keyboard.online import OnlineAgent, OnlineConfig
from agents.observations import ILLEGAL, EnvSpec, action_mask
from agents.replay import Trajectories, Trajectory
from agents.replay.rollouts import q_lambda_returns
from agents.settings import Config, InputError, matrix, setting
from agents.types import Report, Tree


@dataclasses.dataclass(frozen=True, kw_only=True)
class GPIConfig(Config):
    """The set of policies that evaluation and export improve on. Learning never reads it."""

    topic: ClassVar[str] = "GPI over universal successor features (the universal and trip studies)"

    gpi_over: str = setting(
        "both",
        "The policies that GPI combines on a task w: the one for w, those of `gpi_policies`, or "
        "both.",
        choices=("w", "policies", "both"),
    )
    gpi_policies: str = setting(
        "",
        "The task of each policy for GPI, such as '1,0;1,-1'. Empty means `policy_weights`.",
        numbers="rows",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class UniversalFeaturesConfig(GPIConfig, OnlineConfig):
    topic: ClassVar[str] = "Universal successor features (the universal and trip studies)"

    learning_rate: float = setting(2e-3, "Adam's step size.", above=0)
    batch_size: int = setting(64, "Steps in each batch.", at_least=1, at_most=65_536)
    hidden_size: int = setting(128, "Units in a dense layer.", at_least=1, at_most=16_384)
    z_samples: int = setting(
        4,
        "How many policies z are sampled around a training task, in acting and in learning.",
        at_least=1,
        at_most=1024,
    )
    z_variance: float = setting(0.5, "Variance of each weight of z around the task.", at_least=0)
    td_lambda: float = setting(0.9, "λ of Watkins's Q(λ).", at_least=0, at_most=1)
    rollout_length: int = setting(8, "Steps of each environment in a rollout.", at_least=1)
    epochs: int = setting(1, "Passes over each rollout.", at_least=1, at_most=1000)

    def check(self) -> None:
        if self.gpi_over == "w" and self.gpi_policies:
            raise InputError(
                "`gpi_over=w` takes no `gpi_policies`. Empty that, or set `gpi_over` to policies "
                "or both."
            )


class TaskDecision(NamedTuple):
    """Actions [envs], and the task that each was taken for, [envs, cumulants]."""

    action: Array
    w: Array


def td_errors(psi: Array, z: Array, steps: Trajectory, discount: float, lambda_: float) -> Array:
    """The errors of one policy's successor features along one trajectory, [T, cumulants].

    The target is Watkins's Q(λ) for each cumulant. It bootstraps from the action with the highest
    ψ · z, whatever task was being played, and follows the trajectory only while its actions are
    those. No gradient flows through it. The error is 0 where no transition leads to the next step.

    Args:
        psi: ψ(s, a, z) at each step, [T + 1, actions, cumulants].
        z: The policy's own task, [cumulants].
        steps: [T + 1, ...], with the cumulants as rewards.
        discount: γ.
        lambda_: 0 gives one-step targets.
    """
    time, action, values = jnp.arange(len(psi)), steps.decision.action, psi @ z
    legal = action_mask(steps.observation)
    greedy = (values if legal is None else jnp.where(legal, values, ILLEGAL)).argmax(axis=1)
    v = jax.lax.stop_gradient(psi[time, greedy])
    phi_t, discount_t, first_t = steps.reward[1:], discount * steps.discount[1:], steps.first[1:]

    def target(phi_t: Array, v: Array) -> Array:
        # From a step with another policy's action, the return is the bootstrap value alone.
        cut = first_t | (action != greedy)[:-1]
        g_t = jnp.append(q_lambda_returns(phi_t, discount_t, cut, v, lambda_)[1:], v[-1])
        return phi_t + discount_t * ((1 - lambda_) * v[1:] + lambda_ * g_t)

    errors = jax.vmap(target, 1, 1)(phi_t, v) - psi[time, action][:-1]
    return jnp.where(first_t[:, None], 0, errors)


class UniversalFeatures(OnlineAgent):
    """Learns ψ(s, a, z), the successor features of the greedy policy for any task z.

    The rows of `policy_weights` are the training tasks, and the environments take one each in turn.
    It acts by GPI over policies drawn around that task, and each trajectory teaches further draws.

    Args:
        config: Its settings.
        env: Images get a convolutional torso, and other observations a dense one.
        cumulants: From batches of observations, actions and the `TimeStep`s that they led to, to
            [batch, cumulants]. It is compiled. By default the observation's entry `cumulants`.
    """

    config: UniversalFeaturesConfig

    def __init__(
        self, config: UniversalFeaturesConfig, env: EnvSpec, cumulants: Cumulants = observed
    ) -> None:
        anneal_updates = config.anneal_steps * config.epochs // config.batch_size
        super().__init__(config, env, cumulants, anneal_updates)
        tasks, width = self.policy_weights.shape
        if env.num_envs < tasks:
            raise InputError(
                f"`num_envs={env.num_envs}` leaves a training task without an environment. Raise "
                f"it to {tasks} or more."
            )
        self._trajectories, rest = divmod(config.batch_size, config.rollout_length)
        if rest or env.num_envs % self._trajectories:
            raise InputError(
                f"`batch_size={config.batch_size}` must be "
                f"`rollout_length={config.rollout_length}` times a divisor of "
                f"`num_envs={env.num_envs}`."
            )
        self._played = self.policy_weights[np.arange(env.num_envs) % tasks]
        self._chosen = matrix(config.gpi_policies) if config.gpi_policies else self.policy_weights
        check_width("gpi_policies", self._chosen, width)
        self._network = universal_features(env, config.hidden_size)

    def init(self, key: Array, observation: Tree) -> State:
        size = len(jax.tree.leaves(observation)[0])
        z = jnp.zeros((size, *self.policy_weights.shape))
        params = self._network.init(key, observation, z)
        return State(params, self._optimizer.init(params), jnp.zeros((), jnp.int32))

    def memory(self) -> Trajectories:
        length, epochs = self.config.rollout_length, self.config.epochs
        return Trajectories(length=length, epochs=epochs, batch_size=self._trajectories)

    def features(self, params: Tree, observation: Tree, z: Tree) -> Array:
        """ψ of the policies for the tasks `z`, [batch, policies, actions, cumulants].

        `z` is [policies, cumulants], or that for each observation.
        """
        z, size = jnp.asarray(z, jnp.float32), jax.tree.leaves(observation)[0].shape[0]
        width = self.policy_weights.shape[1]
        if z.ndim < 2 or z.shape[-1] != width or z.shape[:-2] not in ((), (size,)):
            raise InputError(
                f"z must be [policies, {width}] or [batch, policies, {width}], not {list(z.shape)}."
            )
        return self._network.apply(params, observation, jnp.broadcast_to(z, (size, *z.shape[-2:])))

    def act(self, state: State, key: Array, observation: Tree, step: Tree) -> TaskDecision:
        (z_key, key), w = jax.random.split(key), jnp.asarray(self._played)
        features = self.features(state.params, observation, self._around(z_key, w))
        greedy = gpi_actions(features, w, observation)
        return TaskDecision(self._explore(key, greedy, observation, step), w)

    def update(
        self, state: State, key: Array, batch: Trajectory, step: Tree = 0
    ) -> tuple[State, Report]:
        """One gradient step on ½ |TD error|², averaged over transitions and policies."""
        config, (size, length) = self.config, batch.first.shape
        z = self._around(key, batch.decision.w[:, 0])
        seen = jax.tree.map(lambda x: x.reshape(size * length, *x.shape[2:]), batch.observation)
        transitions = jnp.maximum((~batch.first[:, 1:]).sum(), 1)

        def errors_of(psi: Array, z: Array, steps: Trajectory) -> Array:
            return td_errors(psi, z, steps, config.discount, config.td_lambda)

        def loss_of(params: Tree) -> Array:
            psi = self.features(params, seen, jnp.repeat(z, length, axis=0))
            psi = psi.reshape(size, length, *psi.shape[1:])
            errors = jax.vmap(jax.vmap(errors_of, (1, 0, None)))(
                psi, z, batch._replace(weight=None)
            )
            return optax.l2_loss(errors).sum() / (transitions * config.z_samples)

        loss, gradients = jax.value_and_grad(loss_of)(state.params)
        change, optimizer = self._optimizer.update(gradients, state.optimizer, state.params)
        params = optax.apply_updates(state.params, change)
        if self._network.observe:
            params = self._network.observe(params, seen)
        return State(params, optimizer, state.updates + 1), Report({"loss": loss})

    def policy(self, params: Tree, observation: Tree, w: Tree) -> dict[str, Array]:  # type: ignore[override]
        """The GPI actions for the tasks `w`, [batch, cumulants]. The policy for w comes last."""
        own = [w[:, None]]
        chosen = [jnp.broadcast_to(self._chosen, (w.shape[0], *self._chosen.shape))]
        z = {"w": own, "policies": chosen, "both": chosen + own}[self.config.gpi_over]
        features = self.features(params, observation, jnp.concatenate(z, axis=1))
        return {"successor_features": features, "action": gpi_actions(features, w, observation)}

    def export_metadata(self) -> dict[str, Any]:
        chosen = [] if self.config.gpi_over == "w" else self._chosen.tolist()
        own = [] if self.config.gpi_over == "policies" else ["w"]
        return super().export_metadata() | {"gpi_policies": chosen + own}

    def _around(self, key: Array, w: Array) -> Array:
        """Policies for each of the tasks `w`, [tasks, z_samples, cumulants]."""
        noise = jax.random.normal(key, (len(w), self.config.z_samples, w.shape[1]))
        return w[:, None] + self.config.z_variance**0.5 * noise
