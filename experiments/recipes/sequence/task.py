"""Imitation of a source's demonstrations, as a task for the shared loop."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from agents.types import Steps, Tree
from envs.datasets.windows import Windows
from experiments.recipes.sequence import accuracy, keras_weights
from experiments.recipes.sequence.clone import CloneSource
from experiments.recipes.sequence.fetch import FetchSource
from experiments.recipes.sequence.policy import Policy, make_agent
from experiments.recipes.sequence.rlds import RldsSource
from experiments.recipes.sequence.settings import FetchConfig, RldsConfig, SequenceSettings
from experiments.recipes.sequence.source import Source
from experiments.runtime import arrays, hosts
from experiments.runtime.run_folder import local, saved_steps
from experiments.runtime.sharding import DataParallel, one_copy
from experiments.runtime.stopwatch import Stopwatch

# Logged metrics are means over about this many updates.
_SMOOTHING = 50


class Imitation:
    frames = None

    def __init__(self, settings: SequenceSettings, stopwatch: Stopwatch) -> None:
        self._settings, self._time = settings, stopwatch.time
        self._per_update = settings.training.batch_size * settings.agent.window
        self._parallel = DataParallel()
        self._source = _make_source(settings)
        self._agent = make_agent(settings.agent, self._source.interface, self._optimizer())
        self._place, self._cursor, self.updates = self._parallel.sharding(), np.zeros(3, int), 0
        self._update = jax.jit(self._learn, donate_argnums=0, out_shardings=self._place)

    @property
    def step(self) -> int:
        return self.updates * self._per_update

    def attach(self, folder: Path) -> None:
        self._folder = folder
        self._source.interface.check_same(folder)
        if (source := self._settings.schedule().init_from) and not saved_steps(folder):
            self._source.interface.check_continues(local(source))
        # A resumed run has its own weights, and the file may be gone.
        weights = "" if saved_steps(folder) else self._settings.training.keras_weights
        self._keras = keras_weights.read(weights) if weights else None

    def allocate(self) -> None:
        def init(seed: Array) -> Tree:
            first, key = jax.random.split(jax.random.key(seed))
            means = {"loss": jnp.zeros(()), "token_accuracy": jnp.zeros(())}
            return {"agent": self._agent.init(first), "means": means, "clipped": jnp.zeros(())}, key

        self._state, self._key = jax.jit(init, out_shardings=self._place)(self._settings.run.seed)
        if self._keras:
            self.adopt(keras_weights.transplant(self._keras, jax.device_get(self.policy())))
            self._keras = None

    def adopt(self, policy: Tree) -> None:
        state = jax.device_get(self._state)
        self._state = self._parallel.join(state | {"agent": state["agent"]._replace(params=policy)})

    def start(self) -> None:
        settings = self._settings
        hosts.once(lambda: self._source.interface.write(self._folder))
        self._data = self._source.open(self._folder)
        size = settings.training.shuffle_megabytes * 1e6
        length, seed = settings.agent.window, settings.run.seed
        self._windows = Windows(self._data[0], length, seed, size, hosts.share())
        self._windows.restore(self._cursor)
        with hosts.together():
            self._windows.start()

    def advance(self) -> None:
        """One update. Its batch is gathered while the last one runs."""
        own = self._settings.training.batch_size // hosts.count()
        batch = self._parallel.join(self._time("sampling", self._windows.take, own), 0)
        self.wait()
        self._state = self._time("learning", self._update, self._state, self._key, batch)
        self._cursor, self.updates = self._windows.state(), self.updates + 1

    def wait(self) -> None:
        jax.block_until_ready(self._state["clipped"])

    def metrics(self) -> dict[str, float]:
        means = {name: float(value) for name, value in self._state["means"].items()}
        return means | {"clipped_actions": round(float(self._state["clipped"]))}

    def evaluate(self) -> dict[str, Any]:
        settings, interface = self._settings, self._source.interface
        policy = Policy(settings.flat(), self.step, self._agent, self.policy(), interface)
        sizes = settings.training.accuracy_steps, settings.training.batch_size
        results = {
            f"{part}_{name}": value
            for part, data in zip(("train", "held_out"), self._data, strict=True)
            for name, value in accuracy.measure(policy, data, *sizes).items()
        }
        results["clipped_actions"] = self.metrics()["clipped_actions"]
        played = self._source.play(policy, self._folder)
        results |= played.get("results", {})
        return played | {"results": results, "protocol": self.protocol()}

    def protocol(self) -> dict[str, Any]:
        return self._source.protocol()

    def policy(self) -> Tree:
        return one_copy(self._state["agent"].params)

    def state(self) -> dict[str, np.ndarray]:
        return arrays.flatten(self._tree())

    def restore(self, state: dict[str, np.ndarray]) -> None:
        tree = arrays.unflatten(self._tree(), state)
        self._state, self._cursor = self._parallel.join(tree["learner"]), tree["data"]
        self.updates = int(tree["learner"]["agent"].updates)

    def _tree(self) -> Tree:
        """Its names are part of the checkpoint format."""
        return {"learner": self._state, "data": self._cursor}

    def _learn(self, state: Tree, key: Array, batch: Steps) -> Tree:
        key = jax.random.fold_in(key, state["agent"].updates)
        agent, report = self._agent.update(state["agent"], key, batch)
        weight, new = 1 / jnp.minimum(agent.updates, _SMOOTHING), report.metrics
        means = {name: old + weight * (new[name] - old) for name, old in state["means"].items()}
        clipped = state["clipped"] + new["clipped_share"] * batch.mask.sum()
        return {"agent": agent, "means": means, "clipped": clipped}

    def _optimizer(self) -> optax.GradientTransformation:
        config = self._settings.training
        updates = (config.anneal_steps or self._settings.run.total_steps) / self._per_update
        falling = optax.linear_schedule(1, config.learning_rate_end, max(1, round(updates)))

        def rate(update: Tree) -> Array:
            warmup = jnp.minimum((update + 1) / (config.warmup_updates + 1), 1)
            return config.learning_rate * warmup * falling(update)

        norm = config.max_gradient_norm
        clip = optax.clip_by_global_norm(norm) if norm else optax.identity()
        return optax.chain(clip, optax.adam(rate, b2=config.optimizer_decay))


def _make_source(settings: SequenceSettings) -> Source:
    config, seed = settings.source, settings.run.seed
    if isinstance(config, FetchConfig):
        return FetchSource(config, seed)
    settings.replace(init_from="").check_paths()
    return RldsSource(config) if isinstance(config, RldsConfig) else CloneSource(config, seed)
