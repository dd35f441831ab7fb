"""Many seeds in one run: their settings, and how they are spread over devices or cores."""

import concurrent.futures
import copy
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import SingleDeviceSharding

from agents.types import Tree
from experiments.hardware import devices, kernels
from experiments.training.backend import Backend


def with_traced(config: Any, values: dict[str, Tree]) -> Any:
    """A copy of `config` in which some settings are arrays. They have been checked as numbers."""
    config = copy.copy(config)
    for name, value in values.items():
        object.__setattr__(config, name, value)
    return config


class SeedGroups:
    """Seeds in groups of equal size, each of which runs under one `vmap`, in a thread of its own.

    There is a group for each device. One CPU has a group for each core, because XLA does not spread
    small operations over cores. A tree in groups is a list, and each entry has the seeds first.
    """

    def __init__(self, count: int, backend: Backend, convolves: bool) -> None:
        self._places = [SingleDeviceSharding(x) for x in devices.by_seed(count).mesh.devices.flat]
        self._size, self._threads = count // len(self._places), len(self._places)
        if backend.is_cpu and not backend.for_accelerator and len(self._places) == 1:
            self._threads = min(devices.cores(), count)
            # Under `vmap` a CPU's convolutions take twice as long.
            most = 1 if convolves else -(-count // self._threads)
            self._size = max(n for n in range(1, most + 1) if count % n == 0)

    def slices(self, whole: Tree) -> list[Tree]:
        starts = range(0, len(jax.tree.leaves(whole)[0]), self._size)
        return [jax.tree.map(lambda x, at=at: x[at : at + self._size], whole) for at in starts]

    def split(self, whole: Tree) -> list[Tree]:
        return self.place(self.slices(whole))

    def place(self, groups: list[Tree]) -> list[Tree]:
        return list(map(jax.device_put, groups, itertools.cycle(self._places)))

    def join(self, groups: list[Tree]) -> Tree:
        """As NumPy arrays."""
        return jax.tree.map(lambda *parts: np.concatenate(parts), *groups)

    def lift(
        self, function: Callable[..., Tree], shared: int = 0, donate: bool = False
    ) -> "Lifted":
        """A function of one seed, for trees in groups. Its last `shared` arguments are plain.

        With `donate`, its first argument is given up for its result.
        """

        def of_group(first: Tree, rest: Tree, common: Tree) -> Tree:
            if self._size > 1:
                return jax.vmap(lambda first, rest: function(first, *rest, *common))(first, rest)
            first, rest = jax.tree.map(lambda x: x[0], (first, rest))
            return jax.tree.map(lambda x: jnp.expand_dims(x, 0), function(first, *rest, *common))

        options: Any = {"one_core": self._threads > 1, "donate_argnums": (0,) if donate else ()}
        jitted = [kernels.jit(of_group, out_shardings=x, **options) for x in self._places]
        return Lifted(jitted, shared, self._threads)


class Lifted:
    """It is compiled once for each device, and then called for each group."""

    def __init__(self, jitted: list[Any], shared: int, threads: int) -> None:
        self._jitted, self._shared, self._threads = jitted, shared, threads
        self._compiled: list[concurrent.futures.Future[Any]] = []
        self._pool = concurrent.futures.ThreadPoolExecutor(threads)

    def compile(self, *arguments: Tree) -> list[Tree]:
        """Starts to compile in other threads. Returns the shapes of one group on each device."""
        pairs = zip(self._jitted, self._calls(arguments), strict=False)
        lowered = [jitted.lower(*call) for jitted, call in pairs]
        # LAPACK waits for a free core of XLA's. With a call on every core, none ever comes.
        if "@lapack_" in lowered[0].as_text():
            self._threads = 1
        pool = concurrent.futures.ThreadPoolExecutor()
        self._compiled = [pool.submit(each.compile) for each in lowered]
        pool.shutdown(wait=False)
        return [each.out_info for each in lowered]

    def __call__(self, *arguments: Tree) -> list[Tree]:
        if not self._compiled:
            self.compile(*arguments)

        def run(call: Tree, compiled: Any) -> Tree:
            result = compiled(*call)
            return jax.block_until_ready(result) if jax.default_backend() == "cpu" else result

        compiled = itertools.cycle([each.result() for each in self._compiled])
        each = self._pool.map if self._threads > 1 else map
        return list(each(run, self._calls(arguments), compiled))

    def _calls(self, arguments: Tree) -> list[Tree]:
        own = len(arguments) - self._shared
        groups = zip(*arguments[:own], strict=False)
        return [(group[0], group[1:], arguments[own:]) for group in groups]
