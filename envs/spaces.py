"""Gymnasium's spaces, which EnvPool also uses, as the specs that agents take."""

import dataclasses
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from agents import actions, observations
from agents.observations import ACTION_MASK, Grid, Image, Integers
from agents.settings import InputError
from agents.specs import Array, Bounded
from agents.types import Tree

# The widest one-hot vector for a Discrete or MultiDiscrete space, which declares categories.
_MAX_ONE_HOT = 65_536
# A Box of integers is taken for categories only if it has few values, and is small.
_MAX_BOX_VALUES, _MAX_BOX_ONE_HOT = 64, 8_192
# Grey, RGB, RGBA or a usual stack of frames.
_FEW_CHANNELS = 4
# A pool puts the result of this method of sb3-contrib's into the info, under the same name.
MASK_METHOD = "action_masks()"

Path = tuple[str | int, ...]


@dataclasses.dataclass(frozen=True)
class Entry:
    """One array of an observation, and the keys that lead to it in the observation or the info."""

    spec: Array | Image | Integers
    path: Path
    in_info: bool = False

    def pick(self, observation: Any, info: Any) -> Any:
        value = info if self.in_info else observation
        for key in self.path:
            value = value[key]
        return value

    @property
    def source(self) -> str:
        if self.path == (MASK_METHOD,):
            return MASK_METHOD
        keys = "".join(f"[{key!r}]" for key in self.path)
        return ("info" if self.in_info else "observation") + keys


@dataclasses.dataclass(frozen=True)
class Layout:
    """How an environment's observation becomes one array, or a flat dictionary of arrays.

    Attributes:
        entries: The arrays, by the keys that an agent sees. A lone array has the key "".
        dropped: The entries that are text, which no network takes.
    """

    entries: Mapping[str, Entry]
    dropped: tuple[Entry, ...] = ()

    @property
    def spec(self) -> Tree:
        return self.join({key: entry.spec for key, entry in self.entries.items()})

    def join(self, arrays: dict[str, Any]) -> Tree:
        """The observation that has these arrays, one for each entry."""
        return arrays.get("", arrays)

    def describe(self) -> str:
        sentences = [
            f"{key or 'The input'} is the environment's {entry.source} as {entry.spec.dtype}, "
            "unscaled."
            for key, entry in self.entries.items()
        ]
        sentences += [f"The text in {entry.source} is left out." for entry in self.dropped]
        return " ".join(sentences)

    def read(self, image_layout: str, observation_spec: str, env: str) -> "Layout":
        """The layout under the settings of a `SpaceConfig`."""
        if observation_spec:
            return dataclasses.replace(self, entries=self._as_stored(observation_spec, env))
        entries = {key: _oriented(each, image_layout, env) for key, each in self.entries.items()}
        return dataclasses.replace(self, entries=entries)

    def _as_stored(self, text: str, env: str) -> dict[str, Entry]:
        try:
            stored = observations.from_json(json.loads(text))
        except (KeyError, TypeError, ValueError) as error:
            raise InputError("--observation_spec is no spec from a run. Leave it out.") from error
        entries = {}
        for key, spec in (stored if isinstance(stored, dict) else {"": stored}).items():
            entry = self.entries.get(key) or self.entries.get(key or "observation")
            if not entry or not _holds(spec, entry.spec):
                raise InputError(f"The run is for {stored}. {env} now has {self.spec}.")
            entries[key] = dataclasses.replace(entry, spec=spec)
        return entries


def layout(
    space: Space,
    action: actions.ActionSpec,
    env: str,
    mask_in_info: str = "",
    correct: Callable[[Space], Space] = lambda declared: declared,
) -> Layout:
    """The layout of observations from `space`.

    `mask_in_info` is the key of the legal actions, if the environment has them in its info.
    `correct` gives the space to use in place of each array's, for a suite that misdeclares one.

    >>> from agents.specs import Discrete
    >>> layout(spaces.Tuple([spaces.Discrete(3), spaces.Text(9)]), Discrete(2), "Example").spec
    {'item0': Integers(count=3, shape=(), start=0, dtype='int32')}
    """
    entries: dict[str, Entry] = {}
    dropped = []
    for path, declared in _leaves(space, ()):
        leaf, where = correct(declared), Entry(Array(()), path).source
        if isinstance(leaf, spaces.Text) or (leaf.dtype is not None and leaf.dtype.kind == "U"):
            dropped.append(Entry(Array(()), path))
            continue
        key = _key(path)
        if key == ACTION_MASK:
            check_mask(leaf.shape, action, f"{env}'s {where}")
        while key in entries:
            key += "_"
        spec = _array(leaf) if key == ACTION_MASK else _spec(leaf, f"{env}'s {where}")
        entries[key] = Entry(spec, path)
    if not entries:
        raise InputError(f"{env}'s observation has no numbers. Encode its text as an array.")
    if mask_in_info and ACTION_MASK not in entries:
        entries = {key or "observation": entry for key, entry in entries.items()}
        entries[ACTION_MASK] = Entry(
            Array((actions.width(action),), "bool"), (mask_in_info,), in_info=True
        )
    return Layout(dict(sorted(entries.items())), tuple(dropped))


def check_mask(shape: tuple[int, ...] | None, action: actions.ActionSpec, name: str) -> None:
    """That of a multi-discrete action has its parts' masks side by side."""
    if isinstance(action, Bounded):
        raise InputError(f"{name} is a mask, and the actions are continuous. Give it another name.")
    if shape != (width := actions.width(action),):
        raise InputError(
            f"{name} must be [{width}], with a 1 for each legal action, and its shape is "
            f"{list(shape or ())}. Give it that shape, or another name."
        )


def _leaves(space: Space, path: Path) -> Iterator[tuple[Path, Space]]:
    if isinstance(space, spaces.Dict):
        for key, part in space.spaces.items():
            yield from _leaves(part, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, part in enumerate(space.spaces):
            yield from _leaves(part, (*path, index))
    else:
        yield path, space


def _channels_first(shape: tuple[int, ...]) -> bool | None:
    """None unless just one end of three axes is short, or is beside a square."""
    first = shape[0] <= _FEW_CHANNELS or shape[1] == shape[2]
    last = shape[2] <= _FEW_CHANNELS or shape[0] == shape[1]
    return None if first == last else first


def _oriented(entry: Entry, image_layout: str, env: str) -> Entry:
    """Pixels need a known layout. A grid needs one only if a convolution comes to read it."""
    spec = entry.spec
    if len(spec.shape) != 3 or isinstance(spec, Integers):
        return entry
    given = image_layout == "channels_first"
    first = _channels_first(spec.shape) if image_layout == "auto" else given
    if isinstance(spec, Image):
        if first is None:
            raise observations.unknown_layout(f"{env}'s {entry.source}", spec.shape)
        spec = Image(spec.shape, first)
    elif first is not False:
        spec = Grid(spec.shape, spec.dtype, channels_first=first)
    return dataclasses.replace(entry, spec=spec)


def _holds(stored: Array | Image | Integers, now: Array | Image | Integers) -> bool:
    if isinstance(stored, Integers) and isinstance(now, Integers) and now.count > stored.count:
        return False
    return stored.shape == now.shape


def _key(path: Path) -> str:
    """A name that is safe in a checkpoint, and as the input of an exported model."""
    if path[-1:] == (ACTION_MASK,):
        return ACTION_MASK
    key = re.sub(r"\W", "_", "_".join(map(str, path)), flags=re.ASCII)
    return f"item{key}" if path and not key[:1].isalpha() else key


def _spec(space: Space, name: str) -> Array | Image | Integers:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts: Any = space.n if isinstance(space, spaces.Discrete) else space.nvec
        low, end = int(np.min(space.start)), int(np.max(counts.astype(np.int64) + space.start))
        return _integers(space, low, end - low, _MAX_ONE_HOT)
    if not isinstance(space, spaces.Box | spaces.MultiBinary):
        raise InputError(
            f"{name} is a {type(space).__name__} space, which no network here takes. Use Box, "
            "Discrete, MultiDiscrete or MultiBinary, alone or in a Dict or Tuple."
        )
    if isinstance(space, spaces.MultiBinary) or np.dtype(space.dtype).kind not in "iu":
        return _array(space)
    shape, low, high = space.shape, int(space.low.min()), int(space.high.max())
    if space.dtype == np.uint8 and high == 255 and len(shape) > 1:
        if len(shape) > 3:
            raise InputError(
                f"{name} is an image of shape {list(shape)}. Join its frames and channels on one "
                "axis, so that it has three."
            )
        return Image(shape, len(shape) == 3 and bool(_channels_first(shape)))
    if high - low >= _MAX_BOX_VALUES:
        return _array(space)
    return _integers(space, low, high - low + 1, _MAX_BOX_ONE_HOT)


def _integers(space: Space, start: int, count: int, widest: int) -> Array | Integers:
    shape = _shape(space)
    if count * math.prod(shape) > widest:
        return _array(space)
    return Integers(count, shape, start, "uint8" if space.dtype == np.uint8 else "int32")


def _array(space: Space) -> Array:
    """Types of one byte stay as they are, to keep the replay small."""
    dtype = np.dtype(space.dtype)
    return Array(_shape(space), dtype.name if dtype.itemsize == 1 else "float32")


def _shape(space: Space) -> tuple[int, ...]:
    return tuple(map(int, space.shape or ()))
