"""Lets a batch say which settings made it, so that an agent with others can refuse it.

They are kept on the batch's type, because that alone passes through `jit` and `vmap` unchanged.
"""

import functools
from typing import Any

from agents.types import Tree


class _Marked(type):
    """Equal to the plain NamedTuple, so that `jax.tree.map` takes the two kinds together."""

    def __eq__(cls, other: object) -> bool:
        return cls.__base__ is (other.__base__ if isinstance(other, _Marked) else other)

    def __hash__(cls) -> int:
        return hash(cls.__base__)


def marked(batch: Tree, **settings: Any) -> Tree:
    """The NamedTuple `batch`, with a note of those `settings` that are plain numbers."""
    known = tuple((name, x) for name, x in settings.items() if isinstance(x, int | float))
    plain: Any = type(batch)
    return _type(plain, known)(*batch)


def made_with(batch: Tree) -> dict[str, Any]:
    return dict(getattr(batch, "_made_with", ()))


@functools.cache
def _type(plain: Any, settings: tuple[tuple[str, Any], ...]) -> Any:
    members = {"_made_with": settings, "__reduce__": lambda self: (plain, tuple(self))}
    return _Marked(plain.__name__, (plain,), {"__slots__": (), **members})
