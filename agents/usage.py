"""Which settings of a config were chosen, and which were read. An unread one has no effect."""

import contextlib
import contextvars
import dataclasses
import sys
from collections.abc import Iterator
from typing import Any, Self

_IN_RUN = contextvars.ContextVar("in_run", default=False)


class Noted:
    """The notes are in slots, which keeps them out of `vars` and of pickles."""

    __slots__ = ("_chosen", "_read")
    _chosen: set[str]
    _read: set[str]

    def __new__(cls, *_: Any, **values: Any) -> Self:
        self = super().__new__(cls)
        object.__setattr__(self, "_chosen", set(values))
        object.__setattr__(self, "_read", set())
        return self

    def __getattribute__(self, name: str) -> Any:
        # Printing or comparing a config gives no setting an effect.
        if sys._getframe(1).f_code.co_name not in ("__repr__", "__eq__", "__hash__"):
            object.__getattribute__(self, "_read").add(name)
        return object.__getattribute__(self, name)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)


def begin(config: Noted) -> None:
    """Ends the making of a config, during which every setting is read."""
    config._read.clear()
    if len(config._chosen) == len(vars(config)):
        # It is a copy, for which every setting is passed.
        config._chosen.clear()
        if _IN_RUN.get():
            return
    config._chosen.update(changed(config))


@contextlib.contextmanager
def in_run() -> Iterator[None]:
    """Within this a copy has no chosen settings. The run knows which are a preset's."""
    token = _IN_RUN.set(True)
    try:
        yield
    finally:
        _IN_RUN.reset(token)


def changed(config: Any) -> list[str]:
    """The settings that differ from the default in the class that first declares them."""
    classes = filter(dataclasses.is_dataclass, type(config).__mro__)
    defaults = {field.name: field.default for each in classes for field in dataclasses.fields(each)}
    return [name for name, value in vars(config).items() if value != defaults[name]]


def chosen(config: Noted) -> list[str]:
    """The settings that were passed to make `config`, or are `changed`."""
    return [name for name in vars(config) if name in config._chosen]


def unread(config: Noted) -> list[str]:
    return [name for name in vars(config) if name not in config._read]
