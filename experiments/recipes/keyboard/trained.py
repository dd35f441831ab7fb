"""Trained keyboards and φ as objects that act, save and export."""

import abc
import dataclasses
import os
from typing import Any, ClassVar, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from agents.keyboard.episodes import unroll
from agents.keyboard.gpi import gpi_actions
from agents.keyboard.networks import layer_sizes
from agents.observations import EnvSpec, checked
from agents.settings import InputError
from agents.types import Network, Tree
from envs.scavenger import Scavenger
from experiments.formats import exporting
from experiments.formats.model import Arrays, Model
from experiments.recipes.keyboard import origins, parts, stored
from experiments.recipes.keyboard.studies import STUDIES
from experiments.settings.versions import FORMAT_VERSION
from experiments.storage import arrays, imports, run_folder
from experiments.training import exported

Path = str | os.PathLike[str]
_EXAMPLES = 32


@dataclasses.dataclass(frozen=True, eq=False)
class _Trained(abc.ABC):
    """`config` has the settings that it was made with, by the names of their flags."""

    # Of its study, and of its part in a stored policy.
    _name: ClassVar[str]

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
        settings = dataclasses.replace(settings, experiment=stored.EXPERIMENT, preset=name)
        imports.write(path, settings, policy, {"from": "experiments.keyboards"})

    def export(self, path: Path, format: str | None = None, overwrite: bool = False) -> None:
        """Writes a SavedModel, unless `format` or the suffix is onnx or tflite, and checks it."""
        format = export_format(path, format, overwrite)
        exporting.export(self._model(format), format, path, overwrite=overwrite)

    @property
    def _env(self) -> EnvSpec:
        return origins.from_values(self.config).spec()

    def _model(self, format: str) -> Model:
        return make_model(self._part(), self.config)

    def _checked(self, arenas: Tree) -> Tree:
        return jax.tree.map(jnp.asarray, checked(self._env.observation, arenas))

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
        if self._run.settings.env.module:
            raise InputError(
                "An export is checked in the run's environment, whose module a folder never "
                f"imports. Use python -m experiments.export, with --env={self.config['env']}."
            )
        return exported.make_model(self._run.playable(), format)


def make_model(part: Tree, config: dict[str, Any], **facts: Any) -> Model:
    """`part` is one seed of a keyboard or a φ, as a run stores it. `facts` join the metadata."""
    params, origin = part["params"], origins.from_values(config)
    env, seen = origin.spec(), _examples(origin)
    metadata = facts | {
        "format_version": FORMAT_VERSION,
        "env": env.name,
        "preprocessing": f"The observation's arena, as {seen.dtype}.",
        **vars(origin),
        "params_sha256": arrays.sha256(params),
        "config": config,
    }
    if is_scavenger := not isinstance(origin, origins.OwnWorld):
        metadata["action_meanings"] = list(Scavenger.action_meanings)
    if "policy_weights" not in part:
        phi = parts.phi_network(params, env.num_actions)[0]

        def predict(params: Tree, inputs: Arrays) -> Arrays:
            return {"phi": phi.apply(params, inputs["observation"])}

        return Model(predict, params, {"observation": seen}, metadata)

    weights = np.asarray(part["policy_weights"])
    network = parts.keyboard_network(params, weights)
    metadata["policy_weights"] = weights.tolist()
    if "phi" in part:
        metadata["cumulants"] = "a learned phi"
    elif function := config.get("cumulants"):
        metadata["cumulants"] = f"those of the function {function}"
    else:
        metadata["cumulants"] = "the kinds of object" if is_scavenger else "the world's own"

    def serve(params: Tree, inputs: Arrays) -> Arrays:
        features = network.apply(params, inputs["observation"])
        return {"successor_features": features, "action": gpi_actions(features, inputs["w"])}

    w = np.random.default_rng(0).normal(size=(len(seen), weights.shape[1])).astype(np.float32)
    return Model(serve, params, {"observation": seen, "w": w}, metadata)


def _examples(origin: origins.Origin) -> np.ndarray:
    """Arenas from random play. A user's world is not at hand, so it gets random 0s and 1s."""
    rng = np.random.default_rng(0)
    if isinstance(origin, origins.OwnWorld):
        shape = _EXAMPLES, *origin.observation_shape
        return rng.integers(2, size=shape).astype(origin.observation_dtype)
    env, actions = origin.make(), rng.integers(Scavenger.num_actions, size=_EXAMPLES)
    play = jax.jit(lambda key: unroll(env, env.reset(key), lambda _, action: action, actions))
    return np.asarray(play(jax.random.key(0))[1].arena)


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
