"""Keyboards and learned cumulants for Scavenger, in one call each, for notebooks and scripts."""

import abc
import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from agents.keyboard import KeyboardConfig, PhiConfig
from agents.keyboard.gpi import gpi_actions
from agents.keyboard.networks import HIDDEN_SIZES, layer_sizes
from agents.settings import InputError
from agents.types import Tree
from envs.scavenger import Scavenger
from experiments.formats import exporting
from experiments.recipes.keyboard import exported, parts, stored
from experiments.recipes.keyboard.settings import ArenaConfig, PhiTrainingConfig
from experiments.recipes.keyboard.stages import Stage, Stages
from experiments.recipes.keyboard.studies import STUDIES
from experiments.runtime import imports, run_folder
from experiments.runtime.config import Recipe

__all__ = [
    "TrainedKeyboard",
    "TrainedPhi",
    "learn_phi",
    "load_keyboard",
    "load_phi",
    "train_keyboard",
]

Path = str | os.PathLike[str]


@dataclasses.dataclass(frozen=True, eq=False)
class _Trained(abc.ABC):
    """`config` has the settings that it was made with, by the names of their flags."""

    config: dict[str, Any] = dataclasses.field(repr=False)
    params: Tree = dataclasses.field(repr=False)

    def save(self, path: Path) -> None:
        """Writes a new run folder, which the studies and `experiments.export` take too."""
        path, name = run_folder.local(path), self._name
        imports.check_empty(path, "Choose another path.")
        study = STUDIES[name]
        known = {key: self.config[key] for key in study.flat().keys() & self.config.keys()}
        settings = study.replace(**known | self._shape() | {"num_seeds": 1})
        policy = {name: _one_seed(self._part())}
        if name == "keyboard":
            # The folder holds the keyboard's φ, wherever that came from.
            settings = settings.replace(phi=path if "phi" in policy[name] else "")
        imports.write(path, Recipe(stored.EXPERIMENT, name, settings), policy, {"from": __name__})

    def export(self, path: Path, format: str | None = None, overwrite: bool = False) -> None:
        """Writes a SavedModel, unless `format` or the suffix is onnx or tflite, and checks it."""
        format = _format(path, format, overwrite)
        model = exported.of_part(self._part(), self._arena, {"config": self.config})
        exporting.export(model, format, path, overwrite=overwrite)

    @property
    def _arena(self) -> ArenaConfig:
        return ArenaConfig.of(self.config)

    def _checked(self, arenas: Tree) -> Tree:
        size, kinds = self._arena.arena_size, self._arena.num_channels
        if np.shape(arenas)[1:] != (size, size, kinds + 2):
            raise InputError(
                f"This {self._name} takes a batch of arenas, [batch, {size}, {size}, {kinds + 2}], "
                f"not {list(np.shape(arenas))}."
            )
        return jnp.asarray(arenas)

    @property
    @abc.abstractmethod
    def _name(self) -> str:
        """Of its study, and of its part in a stored policy."""

    @abc.abstractmethod
    def _part(self) -> Tree:
        """As a run stores one seed of it."""

    @abc.abstractmethod
    def _shape(self) -> dict[str, Any]:
        """The settings that its own arrays decide, whatever run it came from."""


@dataclasses.dataclass(frozen=True, eq=False)
class TrainedPhi(_Trained):
    _name = "phi"

    def __call__(self, arenas: Tree) -> Array:
        """Each action's cumulants, [batch, actions, width]."""
        return parts.phi_network(self.params)[0].apply(self.params, self._checked(arenas))

    def _part(self) -> Tree:
        return {"params": self.params}

    def _shape(self) -> dict[str, Any]:
        width = parts.phi_network(self.params)[1]
        return {"hidden_sizes": layer_sizes(self.params)[:-1], "phi_width": width}


@dataclasses.dataclass(frozen=True, eq=False)
class TrainedKeyboard(_Trained):
    """`phi` gives its cumulants, unless they are the environment's own."""

    _name = "keyboard"

    policy_weights: np.ndarray
    phi: TrainedPhi | None

    def features(self, arenas: Tree) -> Array:
        """Successor features, [batch, policies, actions, cumulants]."""
        network = parts.keyboard_network(self.params, self.policy_weights)
        return network.apply(self.params, self._checked(arenas))

    def act(self, arenas: Tree, w: Tree) -> Array:
        """The GPI actions [batch] on the task `w`, which weighs `phi`'s outputs if it has one."""
        return gpi_actions(self.features(arenas), w)

    def _part(self) -> Tree:
        return parts.stored_keyboard(self.params, self.policy_weights, self.phi and self.phi.params)

    def _shape(self) -> dict[str, Any]:
        sizes = layer_sizes(self.params)[:-1]
        return {"hidden_sizes": sizes, "policy_weights": self.policy_weights, "keyboard": ""}


def train_keyboard(
    episodes: int = 20_000,
    policy_weights: Tree = None,
    *,
    env: Scavenger | None = None,
    phi: TrainedPhi | Path | None = None,
    config: KeyboardConfig | None = None,
    hidden_sizes: Sequence[int] = HIDDEN_SIZES,
    seed: int = 0,
    export_to: Path | None = None,
) -> TrainedKeyboard:
    """Makes a keyboard and trains it. It is the first seed of `--study=keyboard`.

    Args:
        episodes: How long to train; 0 leaves it untrained.
        policy_weights: Each base policy's task, [policies, cumulants]. By default the identity.
        env: By default the published one, with episodes of 40 steps. Its rewards are not used.
        phi: Learned cumulants, or their path, in place of the environment's.
        config: The learner's settings.
        hidden_sizes: Of each cumulant's MLP.
        seed: Decides every random choice.
        export_to: A path to export it to: a SavedModel, unless it ends in .onnx or .tflite.
    """
    env, config = env or Scavenger(max_steps=40), config or KeyboardConfig()
    study: Any = STUDIES["keyboard"].replace(
        **vars(config) | _arena_settings(env),
        keyboard_episodes=episodes,
        keyboard_steps=env.max_steps,
        policy_weights="" if policy_weights is None else policy_weights,
        hidden_sizes=hidden_sizes,
        seed=seed,
    )
    if export_to is not None:
        _format(export_to, None, overwrite=False)
    phi = phi if phi is None or isinstance(phi, TrainedPhi) else load_phi(phi)
    if phi:
        stored.check_arena("That φ", phi._arena, study.arena)
    part = study.make_keyboard(phi and parts.saved_phi("phi", _one_seed(phi._part())))
    trained = _learn(part.stages, study.run.seed)["keyboard"]
    keyboard = TrainedKeyboard(study.flat(), trained["params"], part.policy_weights, phi)
    if export_to is not None:
        keyboard.export(export_to)
    return keyboard


def learn_phi(
    updates: int = 20_000,
    width: int = 2,
    *,
    tasks: Tree = None,
    env: Scavenger | None = None,
    config: PhiConfig | None = None,
    hidden_sizes: Sequence[int] = HIDDEN_SIZES,
    seed: int = 0,
) -> TrainedPhi:
    """Learns `width` cumulants from the rewards of several tasks, as `--study=phi` does.

    `tasks` is [tasks, kinds], by default the published four. `env` is by default the published
    one, with episodes of 100 steps. The rest is as for `train_keyboard`.
    """
    env, config = env or Scavenger(max_steps=100), config or PhiConfig()
    study: Any = STUDIES["phi"].replace(
        **vars(config) | _arena_settings(env),
        phi_updates=updates,
        phi_steps=env.max_steps,
        phi_width=width,
        phi_tasks=PhiTrainingConfig.phi_tasks if tasks is None else tasks,
        hidden_sizes=hidden_sizes,
        seed=seed,
    )
    stages = [dataclasses.replace(stage, measure=None) for stage in study.stages]
    return TrainedPhi(study.flat(), _learn(stages, study.run.seed)["phi"]["params"])


def load_keyboard(path: Path, seed_index: int = 0, part: str = "keyboard") -> TrainedKeyboard:
    """One seed's keyboard, from a finished study or from `TrainedKeyboard.save`."""
    saved = stored.load(path, part)
    if "policy_weights" not in (tree := saved.seed(seed_index)):
        raise InputError(f"{part} in {path} is a φ. Use load_phi.")
    phi = TrainedPhi(saved.values, tree["phi"]["params"]) if "phi" in tree else None
    return TrainedKeyboard(saved.values, tree["params"], tree["policy_weights"], phi)


def load_phi(path: Path, seed_index: int = 0, part: str = "phi") -> TrainedPhi:
    """One seed's φ, from a finished study or from `TrainedPhi.save`."""
    saved = stored.load(path, part)
    if "policy_weights" in (tree := saved.seed(seed_index)):
        raise InputError(f"{part} in {path} is a keyboard. Use load_keyboard.")
    return TrainedPhi(saved.values, tree["params"])


def _format(path: Path, format: str | None, overwrite: bool) -> str:
    """Of an export to `path`, which is refused here if it can be told that it would fail."""
    path = run_folder.local(path)
    format = exporting.choose_format(format, path, otherwise="saved_model")
    if not overwrite:
        imports.check_empty(path, "Choose another path, or call export(path, overwrite=True).")
    exporting.check_request(format, path, overwrite, opset=None)
    return format


def _arena_settings(env: Scavenger) -> dict[str, Any]:
    if type(env) is not Scavenger:
        raise InputError(
            f"env must be a Scavenger, whose settings can be saved, not a {type(env).__name__}. "
            "The functions of agents.keyboard learn in any world."
        )
    return vars(ArenaConfig.of(vars(env)))


def _learn(stages: list[Stage], seed: int) -> Tree:
    run = Stages(stages, seed, num_seeds=1)
    run.allocate()
    while not run.finished:
        run.advance()
    return jax.tree.map(lambda x: np.asarray(x)[0], run.policy())


def _one_seed(tree: Tree) -> Tree:
    return jax.tree.map(lambda x: np.asarray(x)[None], tree)
