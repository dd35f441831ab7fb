"""The programs that a driver calls at each step, compiled, and what they launch."""

import json
import re

import jax
import numpy as np

from experiments.hardware import devices
from experiments.recipes import catalog
from experiments.training import packing
from experiments.training.device_driver import DeviceDriver
from experiments.training.host_driver import HostDriver
from experiments.training.host_seeds_driver import HostSeedsDriver
from experiments.training.stopwatch import Stopwatch

COUNT = np.int32(0)


def driver(experiment, **flags):
    program = catalog.find(experiment)
    command = program.parse_values(flags)
    return program.for_preset(command.settings.preset).make_driver(command, Stopwatch())


def placed(shapes, places):
    def place(sharding, part):
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), part
        )

    return jax.tree.map(place, places, shapes)


def lowered(driver, shared=None):
    """By name: `act` and `learn`, or whichever of the two it has."""
    if isinstance(driver, DeviceDriver | HostSeedsDriver):
        return _of_seeds(driver)
    learner = driver._learner
    state = placed(jax.eval_shape(learner.training.init, jax.random.key(0)), learner.places)
    if not isinstance(driver, HostDriver):
        return {"learn": learner._learn.lower(state, COUNT, 0, False)}
    is_apart, sent = driver._buffer.is_apart, driver._env.blank_step(driver._env.num_envs)
    known, can_share = driver._form(driver._usual_updates())
    form = known, can_share if shared is None else shared
    sent = sent if is_apart else packing.pack(driver._newest(sent), driver._sent)
    sent = placed(sent, driver._backend.parallel.sharding(0 if is_apart else None))
    return {
        "act": driver._act.lower(state, sent),
        "learn": learner._learn.lower(state, COUNT if is_apart else None, *form),
    }


def _of_seeds(driver):
    def lower(lifted, *arguments):
        call = lifted._calls(arguments)[0]
        return lifted._jitted[0].lower(*placed(call, devices.first()))

    own = driver._values
    states = [lower(driver._init, own).out_info]
    if isinstance(driver, DeviceDriver):
        return {"learn": lower(driver._advance_block, states, own, COUNT)}
    step = driver._newest(driver._env.blank_step(driver.members * driver._env.num_envs))
    sent = driver._seeds.slices(packing.pack(step, driver._sent, driver.members))
    return {
        "act": lower(driver._act, states, own, sent, COUNT, COUNT),
        "learn": lower(driver._learner(driver._usual_updates()), states, own, *[COUNT] * 3),
    }


def compiled(driver, deterministic=False, shared=None):
    flags = (each.removeprefix("--").split("=") for each in devices._DETERMINISTIC.split())
    options = {name: json.loads(x) for name, x in flags} if deterministic else None
    return {name: x.compile(options) for name, x in lowered(driver, shared).items()}


def launches(program):
    """Kernels in one call. It fails on a loop or a branch that the host must decide."""
    text = program.as_text()
    parts = dict(re.findall(r"(?m)^(?:ENTRY )?%(\S+) .*\{\n((?:  .*\n)+)\}", text))

    def count(name):
        total = 0
        for line in parts[name].splitlines():
            assert " conditional(" not in line, "A branch waits for the host."
            if " while(" in line:
                turns = re.search(r'known_trip_count":\{"n":"(\d+)', line)
                assert turns, "A loop of unknown length waits for the host at each turn."
                total += int(turns[1]) * count(re.search(r"body=%([\w.-]+)", line)[1])
            elif " call(" in line:
                total += count(re.search(r"to_apply=%([\w.-]+)", line)[1])
            else:
                total += bool(re.search(r" (fusion|custom-call|all-reduce)(-start)?\(", line))
        return total

    return count(re.search(r"(?m)^ENTRY %(\S+)", text)[1])


def fresh_bytes(program):
    """What a call needs besides its arguments."""
    use = program.memory_analysis()
    return use.temp_size_in_bytes + use.output_size_in_bytes - use.alias_size_in_bytes
