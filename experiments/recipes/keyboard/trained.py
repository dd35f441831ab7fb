"""Trained keyboards and φ as objects that act, save and export."""

import abc
import dataclasses
import os
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from agents.keyboard.gpi import gpi_actions
from agents.keyboard.networks import layer_sizes
from agents.observations import EnvSpec, checked
from agents.settings import InputError
from agents.types import Network, Tree
from experiments.formats import exporting
from experiments.formats.model import Model
from experiments.recipes.keyboard import exported, origins, parts, stored
from experiments.recipes.keyboard.studies import STUDIES
from experiments.recipes.online import exported as online_exported
from experiments.runtime import imports, run_folder
from experiments.runtime.config import Recipe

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
        study = study_in(origins.from_values(self.config), name)
        known = {key: self.config[key] for key in study.flat().keys() & self.config.keys()}
        settings = study.replace(**known | self._shape() | {"num_seeds": 1})
        policy = {name: one_seed(self._part())}
        if name == "keyboard":
            # The folder holds the keyboard's φ, wherever that came from.
            settings = settings.replace(phi=path if "phi" in policy[name] else "")
        recipe = Recipe(stored.EXPERIMENT, name, settings)
        imports.write(path, recipe, policy, {"from": "experiments.keyboards"})

    def export(self, path: Path, format: str | None = None, overwrite: bool = False) -> None:
        """Writes a SavedModel, unless `format` or the suffix is onnx or tflite, and checks it."""
        format = export_format(path, format, overwrite)
        exporting.export(self._model(format), format, path, overwrite=overwrite)

    @property
    def _env(self) -> EnvSpec:
        return origins.from_values(self.config).spec()

    def _model(self, format: str) -> Model:
        return exported.make_model(self._part(), self.config)

    def _checked(self, arenas: Tree) -> Tree:
        return jax.tree.map(jnp.asarray, checked(self._env.observation, arenas))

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
        network, _ = parts.phi_network(self.params, self._env.num_actions)
        return network.apply(self.params, self._checked(arenas))

    def _part(self) -> Tree:
        return {"params": self.params}

    def _shape(self) -> dict[str, Any]:
        _, width = parts.phi_network(self.params, self._env.num_actions)
        return {"hidden_sizes": layer_sizes(self.params)[:-1], "phi_width": width}


@dataclasses.dataclass(frozen=True, eq=False)
class TrainedKeyboard(_Trained):
    """`arenas` is a batch of what its network sees: a world's arenas, or an Atari game's frames.

    Attributes:
        policy_weights: Each base policy's task, [policies, cumulants].
        phi: Its cumulants, if they were learned.
    """

    _name = "keyboard"

    policy_weights: np.ndarray
    phi: TrainedPhi | None

    def features(self, arenas: Tree) -> Array:
        """Successor features, [batch, policies, actions, cumulants]."""
        return self._network.apply(self.params, self._checked(arenas))

    def act(self, arenas: Tree, w: Tree) -> Array:
        """The GPI actions [batch] on the task `w`, which weighs `phi`'s outputs if it has one."""
        return gpi_actions(self.features(arenas), w, arenas)

    @property
    def _network(self) -> Network:
        return parts.keyboard_network(self.params, self.policy_weights)

    def _part(self) -> Tree:
        return parts.stored_keyboard(self.params, self.policy_weights, self.phi and self.phi.params)

    def _shape(self) -> dict[str, Any]:
        sizes = layer_sizes(self.params)[:-1]
        return {"hidden_sizes": sizes, "policy_weights": self.policy_weights, "keyboard": ""}


@dataclasses.dataclass(frozen=True, eq=False)
class RunKeyboard(TrainedKeyboard):
    """The keyboard of a run whose agent is a `ReplayedKeyboard`."""

    _run: Any = dataclasses.field(repr=False)

    def save(self, path: Path) -> NoReturn:
        raise InputError("This keyboard is saved in the folder of its run. Copy that folder.")

    @property
    def _env(self) -> EnvSpec:
        return self._run.env

    @property
    def _network(self) -> Network:
        return self._run.agent.keyboard.network

    def _model(self, format: str) -> Model:
        if self._run.recipe.settings.env.module:
            raise InputError(
                "An export is checked in the run's environment, whose module a folder never "
                f"imports. Use python -m experiments.export, with --env={self.config['env']}."
            )
        return online_exported.make_model(self._run.playable(), format)


def study_in(origin: origins.Origin, name: str) -> Any:
    """The settings of the study `name`, with `origin` in place of its arena's."""
    return dataclasses.replace(STUDIES[name], arena=origin)  # type: ignore[arg-type]


def export_format(path: Path, format: str | None, overwrite: bool) -> str:
    """The format of an export to `path`. A path that cannot take it is refused."""
    path = run_folder.local(path)
    format = exporting.choose_format(format, path, otherwise="saved_model")
    if not overwrite:
        imports.check_empty(path, "Choose another path, or call export(path, overwrite=True).")
    exporting.check_request(format, path, overwrite, opset=None)
    return format


def one_seed(tree: Tree) -> Tree:
    return jax.tree.map(lambda x: np.asarray(x)[None], tree)
