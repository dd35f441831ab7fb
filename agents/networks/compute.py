"""How a run computes the built-in networks, wherever `make_agent` makes one."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator

from agents.settings import Config, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class Compute(Config):
    """Neither setting changes a network's parameters."""

    cpu_kernels: bool = setting(False, "Compute in the way that is fastest on a CPU.")
    bfloat16: bool = setting(False, "Compute all but the last layer in bfloat16.")


_CURRENT: contextvars.ContextVar[Compute] = contextvars.ContextVar("compute")


def current() -> Compute:
    return _CURRENT.get(Compute())


@contextlib.contextmanager
def using(compute: Compute) -> Iterator[None]:
    token = _CURRENT.set(compute)
    try:
        yield
    finally:
        _CURRENT.reset(token)
