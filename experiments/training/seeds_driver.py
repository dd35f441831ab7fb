"""What the drivers share that train several `members` at once: seeds, or values of a setting."""

import abc
import functools
import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from agents.networks.convolution import convolves
from agents.settings import InputError
from agents.training import Training, TrainingState
from agents.types import Tree
from envs.evaluation import Scores
from envs.pool import PoolConfig
from experiments.hardware import devices, hosts
from experiments.storage import arrays, members
from experiments.storage.checkpoints import diverged
from experiments.training import learner, seeds
from experiments.training.agent_driver import AgentDriver
from experiments.training.agent_settings import AgentSettings, MakeAgent
from experiments.training.device_evaluator import DeviceEvaluator, evaluator_for
from experiments.training.evaluator import Evaluator
from experiments.training.frames import with_frames
from experiments.training.signals import Interrupted
from experiments.training.stopwatch import Stopwatch

# The rest of an accelerator's memory is left for the updates.
_USABLE = 0.9


class SeedsDriver(AgentDriver):
    """Its `step` counts one seed's. The members lie along a first axis of its arrays."""

    _states: list[Any]

    def __init__(
        self, settings: AgentSettings, make_agent: MakeAgent, stopwatch: Stopwatch
    ) -> None:
        what = self._reason(settings)
        if hosts.count() > 1:
            raise InputError(
                f"{what}, in one process. Start one for each host, each with "
                "its own --seed and --workdir."
            )
        if settings.backend.replay_on == "host":
            raise InputError(f"{what}, and the experience stays there. Leave out --replay_on=host.")
        super().__init__(settings, make_agent, stopwatch)
        overrides = settings.members()
        self.members = len(overrides)
        self._own = {
            name: np.array([each[name] for each in overrides], jnp.result_type(value))
            for name, value in overrides[0].items()
        }
        for name in self._own.keys() & settings.declared("whole_run"):
            self._own[name][self._own[name] == 0] = settings.schedule().total_steps
        self._check_fits()
        self._check_varied(overrides)
        shapes, key = self.training.shapes, jax.random.key(0)
        update = jax.make_jaxpr(self._agent.update)(shapes.state, key, shapes.batch, 0)
        self._seeds = groups = seeds.SeedGroups(self.members, self._backend, convolves(update))
        self._values = groups.split(self._own)
        self._init = groups.lift(lambda own: self._member(own).init(jax.random.key(own["seed"])))
        self._metrics = groups.lift(lambda state, own: self._member(own).metrics(state))
        self._policy_params = jax.vmap(self._agent.policy_params)
        self.diverged = np.zeros(self.members, bool)
        self._evaluators: dict[Any, Evaluator | DeviceEvaluator] = {}

    def _reason(self, settings: AgentSettings) -> str:
        """Why the run has this driver, for messages."""
        return "Many seeds train on the device"

    @abc.abstractmethod
    def _played(self) -> dict[str, np.ndarray]:
        """The metrics of each member's training episodes."""

    @abc.abstractmethod
    def _trial(self, own: dict[str, Tree]) -> Tree:
        """All that is compiled for one member, to be traced."""

    @abc.abstractmethod
    def _saved_bytes(self) -> int:
        """What a checkpoint copies at once, of one member."""

    def adopt(self, policy: Tree) -> None:
        def adopted(group: TrainingState) -> TrainingState:
            each = (members.pick(group.agent, index) for index in range(len(group.step)))
            agents = [learner.with_policy(self._agent, one, policy) for one in each]
            return group._replace(agent=jax.tree.map(lambda *parts: jnp.stack(parts), *agents))

        self._states = self._seeds.place(list(map(adopted, self._states)))

    def wait(self) -> None:
        jax.block_until_ready(self._states)

    def diverged_members(self) -> list[int]:
        return np.flatnonzero(self.diverged).tolist()

    def metrics(self) -> dict[str, Any]:
        each = self._seeds.join(self._metrics(self._states, self._values))
        unmade = "train_return", *(() if self.updates else self.training.shapes.metrics)
        each = {name: x for name, x in each.items() if name not in unmade}
        self._note_diverged(each)
        each |= self._played()
        if self.members == 1:
            return {name: x[0].item() for name, x in each.items()}
        return members.means(each, self.diverged)

    def evaluation(self, abandoned: threading.Event) -> Callable[[], dict[str, Any]]:
        copies = jax.tree.map(jnp.copy, self._policies())
        size, lost = self.members // len(copies), self.diverged.copy()

        def scores(index: int, own: dict[str, Any]) -> Tree:
            params = members.pick(copies[index // size], index % size)
            play = self._evaluator(own).play_tasks
            return None if lost[index] else play(params, own["seed"], abandoned)

        def evaluate() -> dict[str, Any]:
            each = range(self.members), self._settings.members()
            if not isinstance(self._settings.env, PoolConfig):
                return self._evaluation_of_all(list(map(scores, *each)))
            with ThreadPoolExecutor(devices.cores()) as threads:
                try:
                    return self._evaluation_of_all(list(threads.map(scores, *each)))
                except Interrupted:
                    abandoned.set()
                    raise

        return evaluate if self._settings.play.eval_episodes else dict

    def learning_rate(self, settings: AgentSettings) -> float | None:
        first = members.pick(self._states[0].agent, 0)
        return self._rate(settings.replace(**settings.members()[0]), first)

    def policy(self) -> Tree:
        params = self._seeds.join(self._policies())
        return arrays.nested(params if self.members > 1 else members.pick(params, 0))

    def state(self) -> dict[str, np.ndarray]:
        groups = [arrays.flatten(self._saved(state)) for state in self._states]
        names = list(groups[0])
        joined = {name: np.concatenate([each.pop(name) for each in groups]) for name in names}
        return joined | {"rows": np.full(self.members, self.step // self._env.num_envs)}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self.step = int(state["rows"][0]) * self._env.num_envs
        whole = arrays.unflatten(self._saved(self._states[0]), state)
        kept = [(x.keys, x.memory.ring.frame if self.frames else None) for x in self._states]
        counts = (np.full(self.members, n, np.int32) for n in (self.step, self.updates))
        agent, means = whole["learner"]["agent"], whole["learner"]["metrics"]
        parts = agent, whole["memory"], whole["actor"], whole["games"], means, None, *counts
        # A device that holds the replays once may have no room for them twice.
        self._states = []
        for group, own in zip(self._seeds.split(TrainingState._make(parts)), kept, strict=True):
            memory = with_frames(group.memory, own[1]) if self.frames else group.memory
            self._states.append(group._replace(keys=own[0], memory=memory))
        learned = arrays.flatten(whole["learner"])
        self.diverged = ~members.finite(list(learned.values()), self.members)

    def _policies(self) -> list[Tree]:
        """Of each group."""
        return [self._policy_params(state.agent) for state in self._states]

    def _until_due(self) -> int:
        """The steps until the loop next has something to do."""
        run = self._settings.schedule()
        periods = filter(None, (run.log_every, run.eval_every, run.checkpoint_every, self.stop_at))
        return min(run.total_steps - self.step, *(x - self.step % x for x in periods))

    def _saved(self, state: TrainingState) -> Tree:
        """Its names are part of the checkpoint format."""
        learned = {"agent": state.agent, "metrics": state.means}
        memory = with_frames(state.memory, None) if self.frames else state.memory
        return {"learner": learned, "memory": memory, "games": state.env, "actor": state.past}

    def _member(self, own: dict[str, Tree]) -> Training:
        """The training of one seed, whose varied setting is a traced number."""
        if not (varied := {name: value for name, value in own.items() if name != "seed"}):
            return self.training
        config = seeds.with_traced(self._settings.agent_config(), varied)
        return self.training.replace(self._settings.build(self._make_agent, self._env, config))

    def _evaluator(self, own: dict[str, Any]) -> Evaluator | DeviceEvaluator:
        varied = {name: value for name, value in own.items() if name != "seed"}
        if (key := tuple(varied.values())) not in self._evaluators:
            settings = self._settings.replace(**varied)
            self._evaluators[key] = evaluator_for(settings, self._make_agent, self._env)
        return self._evaluators[key]

    def _evaluation_of_all(self, each: list[dict[str, Scores] | None]) -> dict[str, Any]:
        """From each member's scores on each task. One that has diverged has none."""
        own = [x and self._evaluation(x) for x in each]
        seeds = {name: [x and x[name] for x in own] for name in ("eval_return", "eval_timeouts")}
        scores: dict[str, Any] = {"eval_return": None, "protocol": self.protocol()}
        if len(sound := [x for x in each if x]) == len(each):
            pooled = {name: Scores.joined([x[name] for x in sound]) for name in sound[0]}
            scores = self._evaluation(pooled)
        several = {"seeds": seeds} if self.members > 1 else {}
        return scores | {"seed_returns": seeds["eval_return"]} | several

    def _give_up(self, action: np.ndarray) -> None:
        """Of several members, one whose floats are not finite has diverged. All had `action`."""
        lost = ~members.finite([action], self.members) & ~self.diverged
        if not lost.any() or (lost | self.diverged).all():
            return

        def spoiled(x: Tree, mask: Tree) -> Tree:
            is_float = jnp.issubdtype(x.dtype, jnp.floating)
            return jnp.where(jnp.expand_dims(mask, range(1, x.ndim)), jnp.nan, x) if is_float else x

        # Its parameters then say so in every checkpoint.
        self._states = [
            state._replace(agent=jax.tree.map(functools.partial(spoiled, mask=mask), state.agent))
            for state, mask in zip(self._states, self._seeds.slices(lost), strict=True)
        ]
        self._note_diverged({})

    def _note_diverged(self, metrics: dict[str, np.ndarray]) -> None:
        """The other seeds go on."""
        finite = members.finite([*metrics.values(), *jax.tree.leaves(self.policy())], self.members)
        if not finite.any():
            raise diverged(self.step)
        if new := np.flatnonzero(~finite & ~self.diverged).tolist():
            logging.getLogger(__name__).warning(
                f"By step {self.step:,}, the loss or the parameters of seed_index "
                f"{', '.join(map(str, new))} are not finite. The other seeds go on."
            )
        self.diverged = ~finite

    def _size_setting(self) -> str:
        return self.training.memory.size_setting

    def _check_fits(self) -> None:
        place, host, shapes = (
            devices.by_seed(self.members),
            devices.first("cpu"),
            self.training.shapes,
        )
        held = devices.size((shapes.state, shapes.memory))
        # A resume holds the saved arrays, and a copy of the new ones to compare their shapes.
        needs = [(3 * self._saved_bytes() + self._backend.is_cpu * held, devices.free_bytes(host))]
        if not self._backend.is_cpu:
            needs.append((held, int(_USABLE * devices.free_bytes(place)) * place.mesh.size))
        each, free = min(needs, key=lambda pair: pair[1] / pair[0])
        if self.members * each > free:
            flag = self._size_setting()
            raise InputError(
                f"The agents and their experience would take {self.members * each / 1e9:.1f} GB, "
                f"and {free / 1e9:.1f} GB is free: {max(0, free // each)} of the {self.members} "
                f"seeds would fit. Lower --num_seeds{f' or --{flag}' if flag else ''}."
            )

    def _check_varied(self, overrides: list[dict[str, Any]]) -> None:
        """The seeds share one compiled loop, so a setting can vary only if it is a number in it."""
        if not (name := next((name for name in self._own if name != "seed"), "")):
            return
        problem, envs = f"--vary cannot change {name} within one run", self._env.num_envs
        remedy = f"Use python -m launch.sweep --grid={name}=... for it."
        for value in {each[name] for each in overrides}:
            agent = self._settings.replace(**{name: value}).build(self._make_agent, self._env)
            if agent.update_schedule(envs).outline(envs) != self.training.schedule.outline(envs):
                raise InputError(f"{problem}: it decides when updates happen. {remedy}")
        try:
            jax.eval_shape(self._trial, members.pick(self._own, 0))
        except TypeError as error:  # JAX's errors for a tracer where a number is needed.
            # A mistake in the environment is no fault of the setting's.
            jax.eval_shape(self._trial, {})
            raise InputError(
                f"{problem}: the agent needs a Python number, for an `if` or a shape. {remedy}"
            ) from error


def played(scores: np.ndarray, finished: np.ndarray, actions: np.ndarray) -> dict[str, np.ndarray]:
    """From each member's recent mean score, its finished episodes, and its actions."""
    known = {"train_return": scores} if finished.any() else {}
    return known | {"games": finished} | ({"actions": actions} if actions.min() >= 0 else {})
