"""An agent that learns in environments on the device, with one seed or many, as a task."""

import logging
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from agents.networks.convolution import convolves
from agents.settings import InputError
from agents.types import Tree
from envs import device
from envs.seeds import evaluation_seeds
from experiments.recipes.online import seeds
from experiments.recipes.online.base import AgentTask
from experiments.recipes.online.device_loop import RECENT_GAMES, DeviceLoop, Plan, RunState
from experiments.recipes.online.device_player import DevicePlayer, Result
from experiments.recipes.online.player import check_range
from experiments.recipes.online.settings import AnyAgent, MakeAgent, OnlineSettings, build
from experiments.recipes.online.steps import Updates
from experiments.runtime import arrays, devices, hosts, members
from experiments.runtime.checkpoints import diverged
from experiments.runtime.stopwatch import Stopwatch

# The most stages in one compiled call, and about how long it should take, so that Ctrl-C is heard.
_STAGES, _SECONDS = 4096, 1.0


class DeviceTask(AgentTask):
    """Its `step` counts one seed's. Several `members` lie along a first axis of its arrays."""

    frames = None
    _states: list[RunState]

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
        self.members, self._rows, self._stride = len(overrides), 0, 16
        self._own = {
            name: np.array([each[name] for each in overrides], _dtype(value))
            for name, value in overrides[0].items()
        }
        for name in self._own.keys() & settings.declared("whole_run"):
            self._own[name][self._own[name] == 0] = settings.run.total_steps
        self._check_fits()
        self._choose_generator()
        self._check_varied(overrides)
        shapes, key = self._shapes, jax.random.key(0)
        update = jax.make_jaxpr(self._agent.update)(shapes.state, key, shapes.batch, 0)
        self._seeds = groups = seeds.SeedGroups(self.members, self._backend, convolves(update))
        self._values = groups.split(self._own)
        self._advance = groups.lift(self._advanced, shared=1, donate=True)
        self._schedules = groups.lift(self._agent_metrics, shared=1)
        self._play = groups.lift(self._results, shared=1)
        self.diverged = np.zeros(self.members, bool)

    @property
    def rows(self) -> int:
        return self._rows

    def allocate(self) -> None:
        init = self._seeds.lift(lambda own: self._loop(own).init(own["seed"]))
        shapes = init.compile(self._values)
        self._advance.compile(shapes, self._values, self._plan())
        self._states = init(self._values)

    def adopt(self, policy: Tree) -> None:
        def adopted(group: RunState) -> RunState:
            old = members.pick(group.learner.agent, 0)
            new = arrays.unflatten(old.params, arrays.flatten(policy))
            each = (members.pick(group.learner.agent, i) for i in range(len(group.games.finished)))
            agents = [self._with_params(one, new) for one in each]
            agent = jax.tree.map(lambda *parts: jnp.stack(parts), *agents)
            return group._replace(learner=group.learner._replace(agent=agent))

        self._states = self._seeds.place(list(map(adopted, self._states)))

    def advance(self) -> None:
        """Trains until something is due, or for about a second. That does not affect the result."""
        plan, start = self._plan(), time.perf_counter()
        run = self._stopwatch.time
        self._states = run("training", self._advance, self._states, self._values, plan)
        rows = int(plan.rows[plan.stages]) - self._rows
        self._rows += rows
        fitting = int(rows * _SECONDS / (time.perf_counter() - start))
        self._stride = max(1, min(fitting, 8 * self._stride))
        self._check_play()

    def wait(self) -> None:
        """`advance` has waited."""

    def close(self) -> None:
        """There is nothing to free."""

    def metrics(self) -> dict[str, Any]:
        join, states = self._seeds.join, self._states
        agents = [state.learner.agent for state in states]
        each = join(self._schedules(agents, self._values, self.step))
        each |= join([state.learner.metrics for state in states]) if self.updates else {}
        self._note_diverged(each)
        scores, finished = join([(state.games.scores, state.games.finished) for state in states])
        if finished.any():
            counted = np.where(finished, np.minimum(finished, RECENT_GAMES), np.nan)
            each["train_return"] = scores.sum(axis=1) / counted
        counts = {"games": finished, "actions": join([s.games.actions_played for s in states])}
        counts = {name: count for name, count in counts.items() if count.min() >= 0}
        if self.members == 1:
            return {name: x[0].item() for name, x in (each | counts).items()}
        return members.means(each | counts, self.diverged)

    def learning_rate(self, settings: OnlineSettings) -> float | None:
        first = members.pick(self._states[0].learner.agent, 0)
        return self._rate(settings.replace(**settings.members()[0]), first)

    def evaluate(self) -> dict[str, Any]:
        if not (games := self._settings.play.eval_episodes):
            return {}
        params = [state.learner.agent.params for state in self._states]
        drawn = np.array([evaluation_seeds(seed, games) for seed in self._own["seed"].tolist()])
        inputs = params, self._values, self._seeds.split(drawn.astype(np.uint32))
        results = {
            name: self._seeds.join(self._play(*inputs, jax.tree.map(np.asarray, task)))
            for name, task in (self._agent.tasks() or {"": {}}).items()
        }
        pooled = {
            name: Result(*(x[~self.diverged].ravel() for x in result)).scores(self._env)
            for name, result in results.items()
        }
        counted = self._counted(results)
        each = {
            "eval_return": np.mean([result.score for result in counted], (0, 2), float),
            "eval_timeouts": np.sum([result.timed_out for result in counted], (0, 2)),
        }
        seeds = members.means(each, self.diverged)["seeds"]
        several = {"seeds": seeds} if self.members > 1 else {}
        scores = self._evaluation(pooled)
        if self.diverged.any():
            scores = {"eval_return": None, "protocol": scores["protocol"]}
        return scores | {"seed_returns": seeds["eval_return"]} | several

    def policy(self) -> Tree:
        params = self._seeds.join([state.learner.agent.params for state in self._states])
        return arrays.nested(params if self.members > 1 else members.pick(params, 0))

    def state(self) -> dict[str, np.ndarray]:
        self._check_play()
        groups = [arrays.flatten(state) for state in self._states]
        joined = {
            name: np.concatenate([each.pop(name) for each in groups]) for name in [*groups[0]]
        }
        return joined | {"rows": np.full(self.members, self._rows)}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self._rows = int(state["rows"][0])
        whole = arrays.unflatten(self._states[0], state)
        # A device that holds the replays once may have no room for them twice.
        del self._states
        self._states = self._seeds.split(whole)
        learned = [x for name, x in state.items() if name.startswith("learner.")]
        self.diverged = ~members.finite(learned, self.members)

    def _check_play(self) -> None:
        noted = [(state.games.actions, state.games.fault) for state in self._states]
        actions, fault = self._seeds.join(noted)
        check_range(actions[~self.diverged], self._env.num_actions)
        device.check_fault(fault, self._env.name)

    def _plan(self) -> Plan:
        run, envs = self._settings.run, self._env.num_envs
        periods = filter(None, (run.log_every, run.eval_every, run.checkpoint_every))
        due = min(run.total_steps, *((self.step // period + 1) * period for period in periods))
        last = min(max(-(-due // envs), self._rows + 1), self._rows + self._stride)
        stages = [(self._rows, self.updates)]
        for row in range(self._rows + 1, last + 1):
            updates = range(stages[-1][1], self._updates_due(row))
            new = [(row, group.stop) for group in self._groups(updates)]
            if len(stages) + len(new) > _STAGES:
                if len(stages) == 1:
                    raise InputError(f"{len(updates):,} updates after one step are too many.")
                break
            stages += new or [(row, updates.stop)] * (row == last)
        rows, counts = np.array(stages + stages[-1:] * (_STAGES - len(stages)), np.int32).T
        return Plan(rows, counts, np.int32(len(stages) - 1))

    def _member(self, own: dict[str, Tree]) -> AnyAgent:
        """The agent of one seed, whose varied setting is a traced number."""
        if not (varied := {name: value for name, value in own.items() if name != "seed"}):
            return self._agent
        config = seeds.with_traced(self._settings.agent_config(), varied)
        return build(self._make_agent, config, self._env, self._backend.compute)

    def _loop(self, own: dict[str, Tree]) -> DeviceLoop:
        agent = self._member(own)
        memory = agent.memory().for_env(self._env)
        updates = Updates(agent, memory, self._shapes.indices, self._group)
        env = self._settings.env.functions()
        return DeviceLoop(updates, env, self._env, self._shapes, self._generator)

    def _choose_generator(self) -> None:
        """On a CPU each draw from JAX's default generator is a loop, slow to compile and to run.

        A few distributions, such as Poisson's, work only with the default.
        """
        self._generator = "philox4x32" if self._backend.is_cpu else None
        loop, plan = self._loop({}), jax.tree.map(jnp.asarray, self._plan())
        try:
            jax.eval_shape(lambda seed: loop.advance(loop.init(seed), seed, plan), 0)
        except NotImplementedError:
            self._generator = None

    def _advanced(self, state: RunState, own: dict[str, Tree], plan: Plan) -> RunState:
        return self._loop(own).advance(state, own["seed"], plan)

    def _agent_metrics(self, state: Tree, own: dict[str, Tree], step: Tree) -> dict[str, Tree]:
        return self._member(own).metrics(state, step)

    def _results(self, params: Tree, own: dict[str, Tree], games: Tree, task: Tree) -> Result:
        player = DevicePlayer(self._settings, self._member(own))
        return player.results(params, games, task)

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
        place = devices.by_seed(self.members)
        size = self.members * devices.size((self._shapes.state, self._shapes.memory))
        flag = self._memory.size_setting
        remedy = f"Lower --num_seeds{f' or --{flag}' if flag else ''}."
        what, host = "The agents and their experience", devices.first("cpu")
        devices.check_fits(what, size // place.mesh.size, place, remedy)
        # A resume holds the saved arrays, and a copy of the new ones to compare their shapes.
        copies = 3 + self._backend.is_cpu
        devices.check_fits(
            f"{what}, while they are saved or restored,", copies * size, host, remedy
        )
        if self._settings.backend.replay_on == "host":
            raise InputError(
                f"{self._env.name} runs on the device, and its experience stays there. Leave out "
                "--replay_on=host."
            )

    def _check_varied(self, overrides: list[dict[str, Any]]) -> None:
        """The seeds share one compiled loop, so a setting can vary only if it is a number in it."""
        if not (names := [name for name in self._own if name != "seed"]):
            return
        name, envs = names[0], self._env.num_envs
        problem = f"--vary cannot change {name} within one run"
        remedy = f"Use python -m launch.sweep --grid={name}=... for it."
        if name in self.unused:
            raise InputError(f"{problem}: with these settings the agent never reads it.")
        rows = np.unique(np.geomspace(1, 2**31 // envs, 200).astype(int)).tolist()
        for value in {each[name] for each in overrides}:
            config = self._settings.replace(**{name: value}).agent_config()
            memory = build(self._make_agent, config, self._env, self._backend.compute).memory()
            if any(memory.updates_due(row, envs) != self._updates_due(row) for row in rows):
                raise InputError(f"{problem}: it decides when updates happen. {remedy}")

        def each_call(own: dict[str, Tree], step: Tree) -> Tree:
            state = self._advanced(self._loop(own).init(own["seed"]), own, plan).learner.agent
            task = jax.tree.map(jnp.asarray, next(iter(self._agent.tasks().values()), {}))
            games = jnp.zeros(self._settings.play.eval_episodes, jnp.uint32)
            results = self._results(state.params, own, games, task) if len(games) else None
            return self._agent_metrics(state, own, step), results

        plan = jax.tree.map(jnp.asarray, self._plan())
        try:
            jax.eval_shape(each_call, members.pick(self._own, 0), 0)
        except TypeError as error:  # JAX's errors for a tracer where a number is needed.
            raise InputError(
                f"{problem}: the agent needs a Python number, for an `if` or a shape. {remedy}"
            ) from error


def _dtype(value: Any) -> Any:
    return np.int32 if isinstance(value, int) else np.float32
