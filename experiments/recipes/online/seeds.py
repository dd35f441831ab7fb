"""Many seeds in one run: their settings, and how they are spread over devices or cores."""

import concurrent.futures
import copy
from collections.abc import Callable
from typing import Any

import jax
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
            self._threads = devices.cores()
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
        self, function: Callable[..., Tree], shared: int = 0, donate: tuple[int, ...] = ()
    ) -> Callable[..., list[Tree]]:
        """A function of one seed, for trees in groups. Its last `shared` arguments are plain."""

        function = self._backend.tuned(function)

        def on_one_device(*arguments: Tree) -> Tree:
            own, common = arguments[: len(arguments) - shared], arguments[len(arguments) - shared :]
            if self._size > self.place.mesh.size:
                return jax.vmap(lambda *own: function(*own, *common))(*own)
            result = function(*jax.tree.map(lambda x: x[0], own), *common)
            return jax.tree.map(lambda x: jax.numpy.expand_dims(x, 0), result)

        def on_all(*arguments: Tree) -> Tree:
            mesh, spec = self.place.mesh, self.place.spec
            if mesh.size == 1:
                return on_one_device(*arguments)
            specs = (spec,) * (len(arguments) - shared) + (PartitionSpec(),) * shared
            return jax.shard_map(
                on_one_device, mesh=mesh, in_specs=specs, out_specs=spec, check_vma=False
            )(*arguments)

        jitted = self._backend.jit(on_all, donate_argnums=donate, out_shardings=self.place)

        def lifted(*arguments: Tree) -> list[Tree]:
            own, common = arguments[: len(arguments) - shared], arguments[len(arguments) - shared :]
            calls = [(*group, *common) for group in zip(*own, strict=True)]
            # Here, so that the threads neither compile twice nor trace the user's code.
            compiled = compiled_once(calls[0])
            if len(calls) == 1:
                return [jax.block_until_ready(compiled(*calls[0]))]
            with concurrent.futures.ThreadPoolExecutor(self._threads) as pool:
                return list(pool.map(lambda call: jax.block_until_ready(compiled(*call)), calls))

        cache: list[Any] = []

        def compiled_once(call: Tree) -> Any:
            if not cache:
                cache.append(jitted.lower(*call).compile())
            return cache[0]

        return lifted
