"""Descriptions of observations, and what follows from them.

An observation spec is one of `Array`, `Image` and `Integers`, or a dictionary of specs. Shapes are
those of one environment; the observations themselves have a batch axis first.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from agents.settings import InputError
from agents.specs import Array, Bounded, Discrete, MultiDiscrete
from agents.types import TimeStep, Tree

ACTION_MASK = "action_mask"
# The value of an illegal action. It is finite, so that a probability of 0 times it is 0.
ILLEGAL = -1e9


@dataclasses.dataclass(frozen=True)
class Image:
    """Pixels from 0 to 255: [height, width], or that with the channels first or last."""

    shape: tuple[int, ...]
    channels_first: bool = False
    dtype: str = "uint8"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Grid(Array):
    """An array of three axes whose channels are first, or, with None, not known to be last."""

    channels_first: bool | None


@dataclasses.dataclass(frozen=True)
class Integers:
    """Categories, `count` of them from `start` on. A network sees each as a one-hot vector."""

    count: int
    shape: tuple[int, ...] = ()
    start: int = 0
    dtype: str = "int32"


_KINDS: tuple[Any, ...] = Array, Grid, Image, Integers, Discrete, MultiDiscrete, Bounded


@dataclasses.dataclass(frozen=True, kw_only=True)
class EnvSpec:
    """What an agent is told about its environment.

    >>> env = EnvSpec(observation={"cell": Integers(3), "fuel": Array(())}, num_actions=2)
    >>> env.flatten({"cell": np.array([2]), "fuel": np.array([0.5])}).tolist()
    [[0.0, 0.0, 1.0, 0.5]]

    Attributes:
        observation: The spec of an observation.
        num_actions: Actions are the integers from 0 up to this. It is 0 for any other kind.
        action: Their spec: a `Discrete`, a `MultiDiscrete` or a `Bounded`. Give either of the two.
        num_envs: The number of environments that training steps side by side.
        frame_stack: Frames along an observation's first axis, oldest first; 1 if it is no stack.
        name: The environment's name.
        binary: An observation's floats are all 0 or 1, so a memory may keep each in one byte.
        cpu_kernels: The built-in networks should compute in the way that is fastest on a CPU.
        bfloat16: They should compute all but their last layer in bfloat16.
    """

    observation: Tree
    num_actions: int = 0
    action: Any = None
    num_envs: int = 1
    frame_stack: int = 1
    name: str = ""
    binary: bool = False
    cpu_kernels: bool = False
    bfloat16: bool = False

    def __post_init__(self) -> None:
        if self.num_actions or self.action is None:
            object.__setattr__(self, "action", Discrete(self.num_actions))
        elif isinstance(self.action, Discrete):
            if self.action.shape or self.action.start:
                raise InputError("A Discrete action is one number from 0. Use MultiDiscrete.")
            object.__setattr__(self, "num_actions", self.action.count)

    def flatten(self, observation: Tree) -> jax.Array:
        """Observations as float32 vectors for a dense layer, [batch, features].

        Integers become one-hot, pixels are divided by 255, and a dictionary's entries are joined.
        """
        vectors = jax.tree.leaves(jax.tree.map(as_vector, self.observation, observation))
        return vectors[0] if len(vectors) == 1 else jnp.concatenate(vectors, axis=1)

    def blank(self, batch_size: int = 1) -> Tree:
        """Zeros with the shapes and types of a batch of observations."""
        return jax.tree.map(lambda x: np.zeros((batch_size, *x.shape), x.dtype), self.observation)

    def blank_step(self, batch_size: int) -> TimeStep:
        """Zeros with the shapes and types of a batch of time steps."""
        number, flag = np.zeros(batch_size, np.float32), np.zeros(batch_size, bool)
        return TimeStep(self.blank(batch_size), number, number, *[flag] * 5, number)  # type: ignore[call-arg]


def is_grid(spec: Tree) -> bool:
    """Whether this is one array of three axes that holds no pixels."""
    return isinstance(spec, Array) and len(spec.shape) == 3


def as_images(spec: Tree) -> Tree:
    """The spec as a convolution takes it: where there are no pixels, each grid is an `Image`."""

    def as_image(grid: Array) -> Image:
        first = grid.channels_first if isinstance(grid, Grid) else False
        if first is None:
            raise unknown_layout("The observation", grid.shape)
        return Image(grid.shape, first, grid.dtype)

    if any(isinstance(each, Image) for each in jax.tree.leaves(spec)):
        return spec
    return jax.tree.map(lambda each: as_image(each) if is_grid(each) else each, spec)


def unknown_layout(name: str, shape: tuple[int, ...]) -> InputError:
    return InputError(
        f"{name} has shape {list(shape)}, so its channels could be the first axis or the last. "
        "Add `image_layout=channels_first` or `image_layout=channels_last`."
    )


def action_mask(observation: Tree) -> jax.Array | None:
    """The legal actions, [batch, actions], or None if the observation does not list them.

    A state without any, as the last of an episode often is, counts all as legal.
    """
    if not (isinstance(observation, Mapping) and ACTION_MASK in observation):
        return None
    mask = jnp.asarray(observation[ACTION_MASK]).astype(jnp.float32)
    return (mask > 0) | (mask.max(axis=-1, keepdims=True) <= 0)


def mask_illegal(values: jax.Array, observation: Tree) -> jax.Array:
    """Q-values or logits [batch, actions], with −1e9 for each action that is not legal."""
    mask = action_mask(observation)
    if mask is None:
        return values
    if mask.shape != values.shape:
        raise InputError(
            f"The network gives {list(values.shape)}, and the action mask is {list(mask.shape)}. "
            "Give the last layer env.num_actions outputs."
        )
    return jnp.where(mask, values, ILLEGAL)


def explored(greedy: Tree, observation: Tree, count: int, uniform: Tree, chance: Tree) -> jax.Array:
    """Each action, or by `chance` any legal one of `count`. `uniform` is [2, batch], in [0, 1)."""
    random = (uniform[1] * count).astype(jnp.int32)
    if (legal := action_mask(observation)) is not None:
        rank = (uniform[1] * legal.sum(axis=1)).astype(jnp.int32)
        random = (jnp.cumsum(legal, axis=1) > rank[:, None]).argmax(axis=1).astype(jnp.int32)
    return jnp.where(uniform[0] < chance, random, greedy)


def as_vector(spec: Array | Image | Integers, x: Tree) -> jax.Array:
    """One entry of a batch of observations, as float32 [batch, features]."""
    size = math.prod(spec.shape)
    x = jnp.asarray(x).reshape(x.shape[0], size)
    if isinstance(spec, Integers):
        categories = np.arange(spec.count, dtype=np.int32)[None, None] + spec.start
        one_hot = (x.astype(jnp.int32)[..., None] == categories).astype(jnp.float32)
        return one_hot.reshape(x.shape[0], size * spec.count)
    return x.astype(jnp.float32) / 255 if isinstance(spec, Image) else x.astype(jnp.float32)


def checked(spec: Tree, observation: Tree, name: str = "The observation") -> Tree:
    """A user's batch of observations, as arrays. One that a network would misread is refused."""
    if isinstance(spec, Mapping):
        if not isinstance(observation, Mapping) or not spec.keys() <= observation.keys():
            has = ", ".join(observation) if isinstance(observation, Mapping) else "no keys"
            raise InputError(f"{name} must be a dictionary with {', '.join(spec)}. It has {has}.")
        return {key: checked(spec[key], observation[key], f"{name}'s {key}") for key in spec}
    traced = isinstance(observation, jax.core.Tracer)
    x = observation if traced else np.asarray(observation)
    if x.dtype.kind not in "biuf" and not jnp.issubdtype(x.dtype, jnp.floating):
        raise InputError(f"{name} must be an array of {spec.dtype}, not of {x.dtype}.")
    if x.ndim == 0 or x.shape[1:] != spec.shape:
        wanted = ", ".join(map(str, ("batch", *spec.shape)))
        hint = " Add a batch axis with [None]." if x.shape == spec.shape else ""
        raise InputError(f"{name} must be [{wanted}], not {list(x.shape)}.{hint}")
    if isinstance(spec, Array) or not x.size:
        return x
    if isinstance(spec, Image):
        return _checked_pixels(x, name) if x.dtype != np.uint8 else x
    last = spec.start + spec.count - 1
    if not traced and not ((x >= spec.start) & (x <= last) & (x % 1 == 0)).all():
        raise InputError(
            f"{name} must be integers from {spec.start} to {last}, and it has values from "
            f"{x.min()} to {x.max()}."
        )
    return x


def _checked_pixels(x: Tree, name: str) -> Tree:
    """Pixels of another type than uint8 are taken if they are on its scale."""
    advice = "Pass uint8 frames, and do not divide them by 255."
    if isinstance(x, jax.core.Tracer):
        # A check inside the compiled function would keep it from being exported.
        if jnp.issubdtype(x.dtype, jnp.floating):
            raise InputError(
                f"{name} is {x.dtype}, and under jit nothing shows that it is from 0 to 255. "
                f"{advice}"
            )
        return x
    low, high = np.min(x), np.max(x)
    is_scaled = jnp.issubdtype(x.dtype, jnp.floating) and 0 < high <= 1
    # Frames that were divided by 255 and multiplied again may be a little above it.
    if is_scaled or not 0 <= low <= high < 256:
        raise InputError(
            f"{name} must be pixels from 0 to 255, and it is {x.dtype} from {low:.3g} to "
            f"{high:.3g}. {advice}"
        )
    return x


def to_json(spec: Tree) -> dict[str, Any]:
    """Of observations, or of actions."""
    if isinstance(spec, Mapping):
        return {"kind": "dict", "entries": {key: to_json(each) for key, each in spec.items()}}
    return {"kind": type(spec).__name__, **vars(spec)}


def from_json(stored: Mapping[str, Any]) -> Tree:
    fields: Any = {name: tuple(x) if isinstance(x, list) else x for name, x in stored.items()}
    if (kind := fields.pop("kind")) == "dict":
        return {key: from_json(each) for key, each in fields["entries"].items()}
    return {each.__name__: each for each in _KINDS}[kind](**fields)
