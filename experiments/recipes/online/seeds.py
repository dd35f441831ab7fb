"""Many seeds in one run: their settings, and how they are spread over devices or cores."""

import concurrent.futures
import copy
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

from agents.types import Tree
from experiments.recipes.online.backend import Backend
from experiments.runtime import devices


def with_traced(config: Any, values: dict[str, Tree]) -> Any:
    """A copy of `config` in which some settings are arrays. They have been checked as numbers."""
    config = copy.copy(config)
    for name, value in values.items():
        object.__setattr__(config, name, value)
    return config


class SeedGroups:
    """Seeds in groups of equal size, each of which runs under one `vmap`.

    Accelerators share one group. A CPU has a group for each core, because XLA does not spread small
    operations over cores by itself. A tree in groups is a list, and each entry has the seeds first.
    """

    def __init__(self, count: int, backend: Backend, convolves: bool) -> None:
        self._backend, self.place = backend, devices.by_seed(count)
        self._size, self._threads = count, 1
        if backend.is_cpu and self.place.mesh.size == 1:
            self._threads = min(devices.cores(), count)
            # Under `vmap` a CPU's convolutions take twice as long.
            most = 1 if convolves else -(-count // self._threads)
            self._size = max(n for n in range(1, most + 1) if count % n == 0)

    def split(self, whole: Tree) -> list[Tree]:
        starts = range(0, len(jax.tree.leaves(whole)[0]), self._size)
        parts = (jax.tree.map(lambda x, at=at: x[at : at + self._size], whole) for at in starts)
        return [jax.device_put(part, self.place) for part in parts]

    def join(self, groups: list[Tree]) -> Tree:
        """As NumPy arrays."""
        return jax.tree.map(lambda *parts: np.concatenate(parts), *groups)

    def lift(
        self, function: Callable[..., Tree], shared: int = 0, donate: bool = False
    ) -> "Lifted":
        """A function of one seed, for trees in groups. Its last `shared` arguments are plain.

        With `donate`, its first argument is given up for its result.
        """
        function, mesh, spec = self._backend.tuned(function), self.place.mesh, self.place.spec

        def on_one_device(own: Tree, rest: Tree, common: Tree) -> Tree:
            if self._size > mesh.size:
                return jax.vmap(lambda own, rest: function(own, *rest, *common))(own, rest)
            own, rest = jax.tree.map(lambda x: x[0], (own, rest))
            return jax.tree.map(lambda x: jnp.expand_dims(x, 0), function(own, *rest, *common))

        on_all: Any = on_one_device
        if mesh.size > 1:
            specs: Any = {"in_specs": (spec, spec, PartitionSpec()), "out_specs": spec}
            on_all = jax.shard_map(on_one_device, mesh=mesh, check_vma=False, **specs)
        jitted = self._backend.jit(
            on_all,
            one_core=self._threads > 1,
            donate_argnums=(0,) if donate else (),
            out_shardings=self.place,
        )
        return Lifted(jitted, shared, self._threads)


class Lifted:
    """It is compiled once, and then called for each group, with a thread for each core."""

    def __init__(self, jitted: Any, shared: int, threads: int) -> None:
        self._jitted, self._shared, self._threads = jitted, shared, threads
        self._compiled: concurrent.futures.Future[Any] | None = None

    def compile(self, *arguments: Tree) -> list[Tree]:
        """Starts to compile in another thread. Returns one group of the result, as shapes."""
        lowered = self._jitted.lower(*self._calls(arguments)[0])
        pool = concurrent.futures.ThreadPoolExecutor(1)
        self._compiled = pool.submit(lowered.compile)
        pool.shutdown(wait=False)
        return [lowered.out_info]

    def __call__(self, *arguments: Tree) -> list[Tree]:
        if not self._compiled:
            self.compile(*arguments)
        assert self._compiled
        compiled, calls = self._compiled.result(), self._calls(arguments)
        with concurrent.futures.ThreadPoolExecutor(self._threads) as pool:
            return list(pool.map(lambda call: jax.block_until_ready(compiled(*call)), calls))

    def _calls(self, arguments: Tree) -> list[Tree]:
        own = len(arguments) - self._shared
        groups = zip(*arguments[:own], strict=False)
        return [(group[0], group[1:], arguments[own:]) for group in groups]
