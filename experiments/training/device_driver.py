"""The driver for environments on the device: a compiled loop of `step`, for one seed or many."""

import logging
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from agents.networks.convolution import convolves
from agents.settings import InputError
from agents.training import Training, TrainingState
from agents.types import Tree
from envs.seeds import evaluation_seeds
from experiments.hardware import devices, hosts
from experiments.storage import arrays, members
from experiments.storage.checkpoints import diverged
from experiments.training import learner, seeds
from experiments.training.device_evaluator import DeviceEvaluator, Result
from experiments.training.online_driver import OnlineDriver
from experiments.training.online_settings import MakeAgent, OnlineSettings, build
from experiments.training.stopwatch import Stopwatch

# About how long a compiled call should take, so that Ctrl-C is heard.
_SECONDS = 1.0


class DeviceDriver(OnlineDriver):
    """Its `step` counts one seed's. Several `members` lie along a first axis of its arrays."""

    _states: list[Any]

    def __init__(
        self, settings: OnlineSettings, make_agent: MakeAgent, stopwatch: Stopwatch
    ) -> None:
        if hosts.count() > 1:
            raise InputError(
                f"{settings.env.name} runs on the device, in one process. Start one for each host, "
                "each with its own --seed and --workdir."
            )
        super().__init__(settings, make_agent, stopwatch)
        overrides = settings.members()
        self.members, self._stride = len(overrides), 16
        self._own = {
            name: np.array([each[name] for each in overrides], jnp.result_type(value))
            for name, value in overrides[0].items()
        }
        for name in self._own.keys() & settings.declared("whole_run"):
            self._own[name][self._own[name] == 0] = settings.run.total_steps
        self._check_fits()
        self._check_varied(overrides)
        shapes, key = self.training.shapes, jax.random.key(0)
        update = jax.make_jaxpr(self._agent.update)(shapes.state, key, shapes.batch, 0)
        self._seeds = groups = seeds.SeedGroups(self.members, self._backend, convolves(update))
        self._values = groups.split(self._own)
        self._advance = groups.lift(self._advanced, shared=2, donate=True)
        self._metrics = groups.lift(lambda state, own: self._member(own).metrics(state))
        self._play = groups.lift(self._results, shared=1)
        self.diverged = np.zeros(self.members, bool)

    def allocate(self) -> None:
        init = self._seeds.lift(lambda own: self._member(own).init(jax.random.key(own["seed"])))
        self._advance.compile(init.compile(self._values), self._values, np.int32(0), np.int32(0))
        self._states = init(self._values)

    def adopt(self, policy: Tree) -> None:
        def adopted(group: TrainingState) -> TrainingState:
            each = (members.pick(group.agent, index) for index in range(len(group.step)))
            agents = [learner.with_policy(self._agent, one, policy) for one in each]
            return group._replace(agent=jax.tree.map(lambda *parts: jnp.stack(parts), *agents))

        self._states = self._seeds.place(list(map(adopted, self._states)))

    def advance(self) -> None:
        """Trains until something is due, or for about a second. That does not affect the result."""
        run, envs, start = self._settings.run, self._env.num_envs, time.perf_counter()
        periods = filter(None, (run.log_every, run.eval_every, run.checkpoint_every))
        due = min(run.total_steps, *((self.step // period + 1) * period for period in periods))
        rows = int(np.clip(-(-(due - self.step) // envs), 1, self._stride))
        inputs = self._states, self._values, np.int32(self.step), np.int32(rows)
        self._states = self._time("training", self._advance, *inputs)
        self.step += rows * envs
        fitting = int(rows * _SECONDS / (time.perf_counter() - start))
        self._stride = max(1, min(fitting, 8 * self._stride))
        self._check_faults()

    def diverged_members(self) -> list[int]:
        return np.flatnonzero(self.diverged).tolist()

    def metrics(self) -> dict[str, Any]:
        each = self._seeds.join(self._metrics(self._states, self._values))
        counted = [(state.env.finished, state.env.actions_played) for state in self._states]
        finished, played = self._seeds.join(counted)
        scores = each.pop("train_return")
        unmade = () if self.updates else self.training.shapes.metrics
        each = {name: x for name, x in each.items() if name not in unmade}
        self._note_diverged(each)
        each |= {"train_return": scores} if finished.any() else {}
        each |= {"games": finished} | ({"actions": played} if played.min() >= 0 else {})
        if self.members == 1:
            return {name: x[0].item() for name, x in each.items()}
        return members.means(each, self.diverged)

    def learning_rate(self, settings: OnlineSettings) -> float | None:
        first = members.pick(self._states[0].agent, 0)
        return self._rate(settings.replace(**settings.members()[0]), first)

    def evaluate(self) -> dict[str, Any]:
        if not (episodes := self._settings.play.eval_episodes):
            return {}
        params = [state.agent.params for state in self._states]
        drawn = np.array([evaluation_seeds(seed, episodes) for seed in self._own["seed"].tolist()])
        inputs = params, self._values, self._seeds.split(drawn.astype(np.uint32))
        results = {
            name: self._seeds.join(self._play(*inputs, jax.tree.map(np.asarray, task)))
            for name, task in (self._agent.tasks() or {"": {}}).items()
        }
        pooled = {name: self._sound(result).scores(self._env) for name, result in results.items()}
        counted = self._counted(results)
        each = {
            "eval_return": np.mean([result.score for result in counted], (0, 2), float),
            "eval_timeouts": np.sum([result.timed_out for result in counted], (0, 2)),
        }
        seeds, scores = members.means(each, self.diverged)["seeds"], self._evaluation(pooled)
        if self.diverged.any():
            scores = {"eval_return": None, "protocol": scores["protocol"]}
        several = {"seeds": seeds} if self.members > 1 else {}
        return scores | {"seed_returns": seeds["eval_return"]} | several

    def policy(self) -> Tree:
        params = self._seeds.join([state.agent.params for state in self._states])
        return arrays.nested(params if self.members > 1 else members.pick(params, 0))

    def state(self) -> dict[str, np.ndarray]:
        self._check_faults()
        groups = [arrays.flatten(_saved(state)) for state in self._states]
        names = list(groups[0])
        joined = {name: np.concatenate([each.pop(name) for each in groups]) for name in names}
        return joined | {"rows": np.full(self.members, self.step // self._env.num_envs)}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self.step = int(state["rows"][0]) * self._env.num_envs
        whole = arrays.unflatten(_saved(self._states[0]), state)
        keys = [group.keys for group in self._states]
        counts = (np.full(self.members, n, np.int32) for n in (self.step, self.updates))
        agent, means = whole["learner"]["agent"], whole["learner"]["metrics"]
        parts = agent, whole["memory"], whole["actor"], whole["games"], means, None, *counts
        # A device that holds the replays once may have no room for them twice.
        del self._states
        groups = zip(self._seeds.split(TrainingState._make(parts)), keys, strict=True)
        self._states = [group._replace(keys=own) for group, own in groups]
        learned = arrays.flatten(whole["learner"])
        self.diverged = ~members.finite(list(learned.values()), self.members)

    def _member(self, own: dict[str, Tree]) -> Training:
        """The training of one seed, whose varied setting is a traced number."""
        if not (varied := {name: value for name, value in own.items() if name != "seed"}):
            return self.training
        config = seeds.with_traced(self._settings.agent_config(), varied)
        return self.training.replace(build(self._make_agent, config, self._env))

    def _advanced(self, state: TrainingState, own: Tree, step: Tree, rows: Tree) -> TrainingState:
        training = self._member(own)
        state = training.at(state, step)
        return jax.lax.fori_loop(0, rows, lambda _, x: training.step(x)[0], state)

    def _results(self, params: Tree, own: dict[str, Tree], seeds: Tree, task: Tree) -> Result:
        return DeviceEvaluator(self._settings, self._member(own).agent).results(params, seeds, task)

    def _sound(self, tree: Tree) -> Tree:
        """Arrays [members, episodes, ...] as the episodes of the members that have not diverged."""
        return jax.tree.map(lambda x: x[~self.diverged].reshape(-1, *x.shape[2:]), tree)

    def _check_faults(self) -> None:
        self._sound(self._seeds.join([x.env.faults for x in self._states])).check(self._env)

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

    def _check_fits(self) -> None:
        place, shapes = devices.by_seed(self.members), self.training.shapes
        size = self.members * devices.size((shapes.state, shapes.memory))
        flag = self.training.memory.size_setting
        remedy = f"Lower --num_seeds{f' or --{flag}' if flag else ''}."
        what, host = "The agents and their experience", devices.first("cpu")
        devices.check_fits(what, size // place.mesh.size, place, remedy)
        # A resume holds the saved arrays, and a copy of the new ones to compare their shapes.
        copies = 3 + self._backend.is_cpu
        what += ", while they are saved or restored,"
        devices.check_fits(what, copies * size, host, remedy)
        if self._settings.backend.replay_on == "host":
            raise InputError(
                f"{self._env.name} runs on the device, and its experience stays there. Leave out "
                "--replay_on=host."
            )

    def _check_varied(self, overrides: list[dict[str, Any]]) -> None:
        """The seeds share one compiled loop, so a setting can vary only if it is a number in it."""
        if not (name := next((name for name in self._own if name != "seed"), "")):
            return
        problem, envs = f"--vary cannot change {name} within one run", self._env.num_envs
        remedy = f"Use python -m launch.sweep --grid={name}=... for it."
        for value in {each[name] for each in overrides}:
            config = self._settings.replace(**{name: value}).agent_config()
            schedule = build(self._make_agent, config, self._env).update_schedule(envs)
            if schedule.outline(envs) != self.training.schedule.outline(envs):
                raise InputError(f"{problem}: it decides when updates happen. {remedy}")

        def each_call(own: dict[str, Tree]) -> Tree:
            training = self._member(own)
            state, metrics = training.step(training.init(jax.random.key(0)))
            task = jax.tree.map(jnp.asarray, next(iter(self._agent.tasks().values()), {}))
            seeds = jnp.zeros(self._settings.play.eval_episodes, jnp.uint32)
            return metrics, len(seeds) and self._results(state.agent.params, own, seeds, task)

        try:
            jax.eval_shape(each_call, members.pick(self._own, 0))
        except TypeError as error:  # JAX's errors for a tracer where a number is needed.
            # A mistake in the environment is no fault of the setting's.
            jax.eval_shape(each_call, {})
            raise InputError(
                f"{problem}: the agent needs a Python number, for an `if` or a shape. {remedy}"
            ) from error


def _saved(state: TrainingState) -> Tree:
    """Its names are part of the checkpoint format."""
    learned = {"agent": state.agent, "metrics": state.means}
    return {"learner": learned, "memory": state.memory, "games": state.env, "actor": state.past}
