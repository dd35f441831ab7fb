"""Imitation of a source's demonstrations, as a task for the shared loop."""

import contextlib
import functools
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from agents import schedules, specs
from agents.agent import BaseAgent
from agents.replay.handed import Handed
from agents.sequence.agent import SequencePolicy, State
from agents.sequence.network import with_frozen_encoder
from agents.settings import InputError
from agents.types import Report, Steps, Tree
from envs.datasets.columns import shrunk_shape
from envs.datasets.windows import Windows
from experiments.hardware import devices, hosts
from experiments.recipes.sequence import accuracy, fine_tuning, keras_weights, resnet_weights
from experiments.recipes.sequence import interface as interfaces
from experiments.recipes.sequence.clone import CloneSource
from experiments.recipes.sequence.dataset import DatasetSource
from experiments.recipes.sequence.fetch import FetchSource
from experiments.recipes.sequence.pick_and_place import PickSource
from experiments.recipes.sequence.policy import Policy, make_agent
from experiments.recipes.sequence.settings import (
    DatasetConfig,
    FetchConfig,
    PickConfig,
    SequenceSettings,
)
from experiments.recipes.sequence.source import Source
from experiments.storage import shared
from experiments.storage.run_folder import saved_steps
from experiments.training.handed_driver import HandedDriver
from experiments.training.stopwatch import Stopwatch

_DECODERS = 16


class _State(NamedTuple):
    """A `SequencePolicy`'s, and the count of actions that were outside their bounds."""

    params: Tree
    optimizer: Tree
    updates: Array
    clipped: Array


class _Imitator(BaseAgent):
    def __init__(self, policy: SequencePolicy, batch: Steps) -> None:
        self._policy, self._batch = policy, batch

    def init(self, key: Array, observation: Tree) -> _State:
        return _State(*self._policy.init(key), jnp.zeros(()))

    def with_params(self, state: _State, params: Tree) -> _State:
        return state._replace(params=params)

    def memory(self) -> Handed:
        return Handed(self._batch)

    def update(self, state: _State, key: Array, batch: Steps, step: Tree) -> tuple[_State, Report]:
        new, (metrics, _) = self._policy.update(State(*state[:3]), key, batch)
        clipped = metrics.pop("clipped_share") * batch.mask[:, : self._policy.config.window].sum()
        return _State(*new, state.clipped + clipped), Report(metrics)


class Imitation(HandedDriver):
    def __init__(self, settings: SequenceSettings, stopwatch: Stopwatch, folder: Path) -> None:
        self._settings = settings
        self._per_update = settings.training.batch_size * settings.agent.window
        self._source = _make_source(settings, folder)
        if not self._source.interface.camera_keys():
            for flag in ("keras_weights", "resnet_weights", "freeze_encoder"):
                if settings.flat()[flag]:
                    raise InputError(f"--{flag} needs a camera, and there is none. Leave it out.")
        self._cleanup = contextlib.ExitStack()
        self._agent = make_agent(settings.agent, self._source.interface, self._optimizer())
        agent = _Imitator(self._agent, self._batch_shapes())
        super().__init__(agent, self._per_update, np.zeros(3, int), settings.run.seed, stopwatch)

    def attach(self, folder: Path) -> None:
        self._folder = folder
        self._source.interface.check_same(folder)
        run = self._settings.run
        if run.init_from and not run.init_partial and not saved_steps(folder):
            with shared.opened(shared.checkpoint_of(run.init_from)[0]) as source:
                self._source.interface.check_continues(source)
        # A resumed run has its own weights, and the file may be gone.
        weights = "" if saved_steps(folder) else self._settings.training.keras_weights
        self._keras = keras_weights.read(weights) if weights else None
        weights = "" if saved_steps(folder) else self._settings.training.resnet_weights
        self._resnet = resnet_weights.read(weights) if weights else None

    def allocate(self) -> None:
        super().allocate()
        if self._keras:
            self.adopt(keras_weights.transplant(self._keras, jax.device_get(self.policy())))
            self._keras = None
        if self._resnet:
            self.adopt(resnet_weights.transplant(self._resnet, jax.device_get(self.policy())))
            self._resnet = None

    def adapt(self, policy: Tree) -> Tree:
        own = Policy({}, 0, self._agent, jax.device_get(self.policy()), self._source.interface)
        with shared.opened(shared.checkpoint_of(self._settings.run.init_from)[0]) as run:
            return fine_tuning.adapt(run, policy, own)

    def start(self) -> None:
        settings = self._settings
        hosts.once(lambda: self._source.interface.write(self._folder))
        self._data = self._source.open(self._folder)
        size = settings.training.shuffle_megabytes * 1e6
        length, seed = settings.agent.window, settings.run.seed
        ahead = settings.agent.action_chunk - 1
        split = isinstance(source := settings.source, DatasetConfig) and source.split_episodes
        options = hosts.share(), ahead, split, min(devices.cores(), _DECODERS)
        self._windows = Windows(self._data[0], length, seed, size, *options)
        self._cleanup.callback(self._windows.close)
        self._windows.restore(self.cursor)
        with hosts.together():
            self._windows.start()

    def next_batch(self) -> tuple[Steps, np.ndarray]:
        batch = self._windows.take(self._settings.training.batch_size // hosts.count())
        return batch, self._windows.state()

    def close(self) -> None:
        self._cleanup.close()

    def metrics(self) -> dict[str, float]:
        rate = self.learning_rate(self._settings)
        clipped = round(float(self._learner.state.agent.clipped))
        return self._learner.means() | {"clipped_actions": clipped, "learning_rate": rate}

    def learning_rate(self, settings: SequenceSettings) -> float:
        return float(self._learning_rate(settings, self.updates))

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

    def _batch_shapes(self) -> Steps:
        interface, settings = self._source.interface, self._settings
        seen = settings.training.batch_size, settings.agent.window
        acted = seen[0], seen[1] + settings.agent.action_chunk - 1

        def batch_of(field: Any) -> jax.ShapeDtypeStruct:
            lead = seen if isinstance(field, specs.Array) else acted
            action_type = np.float32 if isinstance(field, specs.Bounded) else np.int32
            return jax.ShapeDtypeStruct((*lead, *field.shape), getattr(field, "dtype", action_type))

        loaded = dict(interface.observation)
        if isinstance(settings.source, DatasetConfig) and settings.source.resize_on_load:
            for name in specs.cameras(loaded):
                shape = shrunk_shape(loaded[name].shape, settings.agent.image_size)
                loaded[name] = specs.Array(shape, "uint8")
        observation, action = jax.tree.map(batch_of, (loaded, dict(interface.action)))
        return Steps(observation, action, jax.ShapeDtypeStruct(acted, bool))

    def _learning_rate(self, settings: SequenceSettings, update: Tree) -> Array:
        config, total_steps = settings.training, settings.run.total_steps
        length = max(1, round((config.anneal_steps or total_steps) / self._per_update))
        falling = config.learning_rate, config.learning_rate_end, length
        return schedules.learning_rate(*falling, update, config.warmup_updates, update)

    def _optimizer(self) -> optax.GradientTransformation:
        config = self._settings.training
        rate = functools.partial(self._learning_rate, self._settings)
        norm = config.max_gradient_norm
        clip = optax.clip_by_global_norm(norm) if norm else optax.identity()
        optimizer = optax.chain(clip, optax.adam(rate, b2=config.optimizer_decay))
        return with_frozen_encoder(optimizer) if config.freeze_encoder else optimizer


def _make_source(settings: SequenceSettings, folder: Path) -> Source:
    config, seed = settings.source, settings.run.seed
    if isinstance(config, FetchConfig):
        return FetchSource(config, seed)
    if isinstance(config, PickConfig):
        return PickSource(config, seed)
    settings.replace(init_from="", init_partial=False).check_paths()
    if isinstance(config, DatasetConfig):
        return DatasetSource(config, settings.agent, interfaces.of_run(folder))
    return CloneSource(config, seed)
