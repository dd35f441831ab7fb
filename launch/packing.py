"""Points that differ only in their seed, as one run of many seeds."""

import collections
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

from agents.settings import InputError
from experiments.hardware import devices, gpus
from experiments.storage.sweeps import Point
from experiments.training.agent_program import AgentProgram
from launch.plan import Plan

_SEED = r"(?<![^_])seed=(\d+)(?:\.\.(\d+))?(?![^_])"
# JAX takes three quarters of a card, and the updates need room too.
_SHARE = 0.5


class Machine(NamedTuple):
    """It runs so many points at a time, on so many GPUs."""

    slots: int
    cards: int


def packed(
    plan: Plan, root: Path, most: int, machine: Machine | None = None, plans: int = 1
) -> Plan:
    """With up to `most` seeds in a point, or with 0 as many as are faster on the `machine`.

    A seed that has a folder in `root` stays in it. So many `plans` like this one run together.
    """
    families: dict[Any, dict[int, Point]] = collections.defaultdict(dict)
    for point in plan.points:
        others = tuple(flag for flag in point.flags if not flag.startswith("--seed="))
        # A name may be cut short, or have another setting that ends in _seed.
        seeds = [int(each[0]) for each in re.findall(_SEED, point.name)]
        is_plain = len(seeds) == 1 and f"--seed={seeds[0]}" in point.flags
        families[others if is_plain else point.name][seeds[0] if is_plain else -1] = point
    begun = {path.name: x for path in root.glob("*") if (x := re.search(_SEED, path.name))}
    spans = {(int(x[1]), int(x[2] or x[1])) for x in begun.values()}
    # No slot is left without a point.
    even = -(-len(plan.points) * plans // machine.slots) if machine else 1
    points, order = [], {point.name: index for index, point in enumerate(plan.points)}
    for family in families.values():
        found = (_joined(family, *span) for span in spans if _within(family, *span))
        kept = {x: point for point, x in found if point.name in begun}
        new = sorted(family.keys() - {seed for seeds in kept for seed in seeds})
        size = _size(plan, family[new[0]], most, even, machine) if new[1:] else 1
        kept |= {x: point for point, x in (_joined(family, *x) for x in _spans(new, size))}
        points += [
            (order[_within(family, x[0], x[-1])[0].name], point) for x, point in kept.items()
        ]
    return plan._replace(points=[point for _, point in sorted(points)])


def _size(plan: Plan, point: Point, most: int, even: int, machine: Machine | None) -> int:
    command = plan.program.parse_flags(point.flags)
    settings: Any = command.settings
    program = plan.program.for_preset(settings.preset)
    if not isinstance(program, AgentProgram) or settings.members()[1:] or settings.seeds.vary:
        if most > 1:
            raise InputError(f"--pack={most}: the seeds of {point.name} cannot share a run.")
        return 1
    is_free = settings.backend.replay_on != "host" and not command.options.num_devices
    # On a CPU, an emulator's seeds train no sooner together than side by side.
    if most or not (machine and is_free and (machine.cards or settings.env.on_device)):
        return most or 1
    spec = settings.spec()
    shapes = settings.training(settings.build(program.make_agent, spec), spec).shapes
    held = devices.size((shapes.state, shapes.memory))
    # As `SeedsDriver` counts them.
    on_host = 4 * held if settings.env.on_device else 3 * devices.size(shapes.state)
    fits = _SHARE * psutil.virtual_memory().total / machine.slots / on_host
    if machine.cards:
        fits = min(
            fits, _SHARE * gpus.least_memory() * min(1, machine.cards / machine.slots) / held
        )
    return max(1, min(int(fits), even))


def _spans(seeds: list[int], size: int) -> Iterator[tuple[int, int]]:
    """The first and last of runs of consecutive seeds, of about equal lengths up to `size`."""
    for run in np.split(np.array(seeds, int), np.flatnonzero(np.diff(seeds) > 1) + 1):
        for part in np.array_split(run, -(-len(run) // size)) if len(run) else ():
            yield int(part[0]), int(part[-1])


def _within(family: dict[int, Point], first: int, last: int) -> list[Point]:
    return [family[seed] for seed in sorted(family) if first <= seed <= last]


def _joined(family: dict[int, Point], first: int, last: int) -> tuple[Point, range]:
    point, seeds = _within(family, first, last)[0], range(first, last + 1)
    if first == last:
        return point, seeds
    others = (flag for flag in point.flags if not flag.startswith("--seed="))
    flags = [*others, f"--seed={first}", f"--num_seeds={len(seeds)}"]
    name = re.sub(_SEED, f"seed={first}..{last}", point.name)
    return point._replace(name=name, flags=flags), seeds
