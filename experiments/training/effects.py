"""Compares what agents compute: whether a setting has an effect, and whether code has changed."""

import contextlib
import dataclasses
import functools
import hashlib
import importlib.metadata
import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import jax

import agents
from agents import actions, checks
from agents.offline_training import OfflineTraining
from agents.settings import InputError, declared
from agents.training import Training
from agents.types import Tree
from experiments.training.agent_settings import AgentSettings, MakeAgent
from experiments.training.offline_settings import OfflineSettings
from experiments.training.probes import Probe


def without_effect(
    names: Iterable[str], settings: AgentSettings, make_agent: MakeAgent
) -> Iterator[str]:
    """Those of `names` that change nothing when they are given other values."""
    parts = _parts(settings, make_agent)
    for name in names:
        verdicts = []
        for other in _altered(settings, name):
            parts, own = itertools.tee(parts)
            verdicts.append(_are_same(own, _parts(other, make_agent)))
            if not verdicts[-1]:
                break
        if verdicts and all(verdicts):
            yield name


def computation(settings: AgentSettings, make_agent: MakeAgent) -> dict[str, str]:
    """A digest of how an agent acts and learns. It compares only with the same `libraries`."""
    spec = settings.spec()
    training = settings.training(settings.build(make_agent, spec), spec)
    # Metrics are left out, so an agent may gain or lose one.
    learning = _learning(training, lambda state: state._replace(means=None))
    return {
        "digest": _digest([learning, repr(training.schedule.outline(spec.num_envs))]),
        "libraries": _libraries(),
    }


@functools.cache
def _libraries() -> str:
    """Of all else that a traced program depends on: the backend, JAX's libraries and qdeck."""
    installed = importlib.metadata.distributions()
    versions = {f"{x.name} {x.version}" for x in installed if "jax" in " ".join(x.requires or ())}
    root = Path(agents.__file__).parent
    files = sorted([*root.rglob("*.py"), *root.parent.glob("envs/**/*.py"), Path(__file__)])
    texts = (path.read_text("utf-8") for path in files)
    return _digest([jax.default_backend(), *sorted(versions), *texts])


def _are_same(own: Iterator[str], other: Iterator[str]) -> bool:
    """Nothing shows what a Python callback does, so a program with one may always differ."""
    for part in own:
        try:
            if next(other) != part or "callback" in part:
                return False
        except Exception:  # A value that the agent fails on has had an effect.
            return False
    return True


def _parts(settings: AgentSettings, make_agent: MakeAgent) -> Iterator[str]:
    """All that a run does with its agent. What is quickest to trace comes first."""
    spec = dataclasses.replace(settings.spec(), bfloat16=settings.backend.bfloat16)
    agent, key = settings.build(make_agent, spec), jax.eval_shape(jax.random.key, 0)
    is_offline = isinstance(settings, OfflineSettings)
    if not is_offline:
        memory = getattr(checks.memory_of(agent), "__dict__", {})
        yield repr({name: x for name, x in memory.items() if isinstance(x, int | float)})
        yield repr(agent.update_schedule(spec.num_envs).outline(spec.num_envs))
    yield repr((agent.tasks(), agent.export_metadata()))
    state = checks.state_of(agent, spec)
    yield repr(jax.tree.leaves(state))
    if not is_offline:
        yield _lowered(agent.metrics, state, 0)
    probe = Probe(agent, spec)
    yield _lowered(probe.outputs, state.params, probe.observations)
    training = settings.training(agent, spec) if is_offline else Training(agent, spec)
    yield _learning(training, lambda state: state)
    yield _lowered(lambda key: agent.init(key, spec.blank()), key)
    if checks.has_task_reward(agent):
        step = spec.blank_step(1)
        inputs = step.observation, actions.blank(spec.action, 1), step
        task = checks.batched_task(agent, step.observation, {})
        yield _lowered(agent.task_reward, *inputs, **task)


def _learning(training: Training, keep: Callable[[Tree], Tree]) -> str:
    def once(state: Tree, time_step: Tree) -> Tree:
        if training.env:
            return keep(training.step(state)[0])
        if isinstance(training, OfflineTraining):
            blank = actions.blank(training.spec.action, 1)
            return keep(training.step(training.store(state, time_step, blank))[0])
        state, action = training.act(state, time_step)
        # The count of updates is left out, since a schedule may call back to Python.
        return keep(training.learn(state, 1)[0]), action

    state = jax.eval_shape(lambda: training.init(jax.random.key(0)))
    return _lowered(once, state, training.spec.blank_step(training.spec.num_envs))


def _altered(settings: AgentSettings, name: str) -> Iterator[AgentSettings]:
    """With other values of a setting. Of a free text, nothing is known but its default."""
    value = settings.flat()[name]
    fields = (x for each in settings.sections().values() for x in dataclasses.fields(each))
    field = next(each for each in fields if each.name == name)
    values: list[Any] = [field.default, *declared(field)["choices"]]
    if isinstance(value, bool):
        values = [not value]
    elif isinstance(value, int | float):
        values = [type(value)(value / 2), 2 * value or 1, field.default, 0, 1000 * value]
    elif isinstance(value, tuple):
        values = [value[:-1], tuple(2 * x for x in value)]
    for other in [x for x in dict.fromkeys(values) if x != value]:
        with contextlib.suppress(InputError):
            yield settings.replace(**{name: other})


def _lowered(function: Callable[..., Tree], *inputs: Tree, **named: Tree) -> str:
    """Whatever does not lead to an output is left out."""
    traced = jax.jit(lambda inputs, named: function(*inputs, **named)).trace(inputs, named)
    return traced.lower(lowering_platforms=("cpu",)).as_text()


def _digest(texts: list[str]) -> str:
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:16]
