"""python -m experiments.record --run=DIR --steps=N --eval_epsilon=E --output=FOLDER

Plays a stored policy, and writes its episodes as a Minari data set. Lists, as
--checkpoint=1000,2000 or --eval_epsilon=0,0.5, share the steps equally. --checkpoint=all takes
every policy that the run has kept. --replay writes the run's replay, and plays nothing.
"""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from agents import actions
from agents.settings import InputError, check_commas, setting
from agents.specs import Bounded
from envs import arguments, recording, secret_names
from envs.datasets.episodes import Episode
from envs.evaluation import OnStep
from experiments.recipes import catalog
from experiments.settings import entry, extras, flags
from experiments.settings.commands import Opening
from experiments.settings.display import Wait
from experiments.settings.versions import FORMAT_VERSION
from experiments.storage import outputs, progress, shared
from experiments.storage.run_folder import local
from experiments.training import inspecting
from experiments.training.agent_program import AgentProgram
from experiments.training.backend import Backend
from experiments.training.evaluator import Evaluator
from experiments.training.stored import Stored


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Options(Opening):
    output: str = setting("", "The folder to write.")
    overwrite: bool = setting(False, "Replace an earlier recording.")
    steps: int = setting(100_000, "Steps to record. The last episode is cut off.", at_least=1)
    seed: int = setting(0, "The seed of the episodes, which no evaluation shares.", at_least=0)
    seed_index: int = setting(0, "In a run of many seeds: which one, from 0.", at_least=0)
    eval_epsilon: str = setting("", "Chance of a random action. By default the run's.")
    action_noise: float = setting(
        0.0, "Deviation of noise on continuous actions, whose bounds count as ±1.", at_least=0
    )
    replay: bool = setting(False, "Write the replay of the latest checkpoint, or of --checkpoint.")
    sticky_actions: float = setting(0.0, "In place of the run's, on Atari.", when_true=0.25)
    life_loss: str = setting("", "In place of the run's. With ignore, an episode is a whole game.")
    max_episode_steps: str = setting("", "In place of the run's.")
    env_args: str = setting("", "In place of the run's.")
    target_return: str = setting("", "In place of the run's, if its agent is asked for a return.")


_CHANGES = "sticky_actions", "life_loss", "max_episode_steps", "env_args", "target_return"
_OF_PLAY = "env", "steps", "seed", "eval_epsilon", "action_noise", *_CHANGES


def main(argv: Sequence[str]) -> None:
    given = flags.parse(argv, __doc__, [_Options()])
    options = _Options(**given)
    if not (options.run and options.output):
        raise InputError("Say what to record, and where: --run=DIR --output=FOLDER.")
    if options.replay and (name := next((x for x in _OF_PLAY if x in given), "")):
        raise InputError(f"--replay plays nothing, so --{name} would have no effect. Leave it out.")
    secret_names.refuse(options.env_args)
    extras.require("minari")
    from envs.datasets import minari_folder

    output = local(options.output)
    outputs.check(output, minari_folder.is_recording, folder=True)
    if output.exists() and any(output.iterdir()) and not options.overwrite:
        raise InputError(f"{output} exists. Add --overwrite, or choose another --output.")
    with shared.opened(options.run) as run:
        program = catalog.for_run(run, options.experiment)
        if not isinstance(program, AgentProgram):
            raise InputError(f"{options.run} is from {program.name}, which cannot be recorded.")
        index = options.seed_index if "seed_index" in given else None
        source = _replay if options.replay else _play
        policy, episodes, total, facts = source(program, run, index, options, given)
        about = {"format_version": FORMAT_VERSION, "protocol": policy.settings.env.protocol()}
        metadata = {"algorithm_name": f"{program.name} {policy.settings.preset}"}
        metadata |= {"qdeck": arguments.hidden(about | facts)}
        returns: list[float] = []
        # A policy from a data set may know fewer actions than are played.
        spec = policy.env if options.replay else policy.settings.env.spec()
        with outputs.written(output, minari_folder.is_recording, folder=True) as draft:
            spaces, shown = recording.spaces_of(spec), _shown(episodes, total, returns)
            minari_folder.write(draft, output.resolve().name, shown, spaces, metadata)
    print(
        f"Wrote {total:,} steps in {len(returns):,} episodes to {output}. Their mean return is "
        f"{np.mean(returns):.4g}."
    )


def _replay(
    program: AgentProgram, run: Path, index: int | None, options: _Options, given: dict[str, Any]
) -> tuple[Stored, Iterable[Episode], int, dict[str, Any]]:
    policy = program.load(run, given.get("checkpoint", "latest"), index)
    episodes = inspecting.replay(policy, run, policy.step, index or 0)
    if not episodes.steps:
        raise InputError(f"The replay of {run} has no step yet.")
    return policy, episodes, episodes.steps, {"replay_at_step": policy.step}


def _play(
    program: AgentProgram, run: Path, index: int | None, options: _Options, given: dict[str, Any]
) -> tuple[Stored, Iterable[Episode], int, dict[str, Any]]:
    checkpoints = _listed("checkpoint", options.checkpoint) or ["best"]
    if checkpoints == ["all"]:
        checkpoints = list(map(str, progress.finished_steps(run))) or ["latest"]
    changes = {name: given[name] for name in _CHANGES if name in given}
    chances = [{"eval_epsilon": x} for x in _listed("eval_epsilon", options.eval_epsilon)] or [{}]
    stored = [program.load(run, each, index) for each in checkpoints]
    policies = [x.playable(options.env, **changes, **y) for x in stored for y in chances]
    if options.action_noise and not isinstance(policies[0].env.action, Bounded):
        raise InputError("--action_noise is for continuous actions. Use --eval_epsilon.")
    shares = np.diff(np.linspace(0, options.steps, len(policies) + 1).round()).astype(int).tolist()
    rng = np.random.default_rng(options.seed)
    pairs = list(zip(policies, shares, strict=True))
    parts = (_episodes(policy, steps, options.action_noise, rng) for policy, steps in pairs)
    mix = [{"step": x.step, "epsilon": x.settings.play.eval_epsilon, "steps": n} for x, n in pairs]
    facts = {"policies": mix, "seed": options.seed, "action_noise": options.action_noise}
    return policies[0], itertools.chain.from_iterable(parts), options.steps, facts


def _episodes(
    policy: Stored, steps: int, deviation: float, rng: np.random.Generator
) -> Iterator[Episode]:
    settings, params = policy.settings, jax.device_put(policy.params)
    spec = settings.env.spec().action
    computing = Backend(settings.backend).computing(policy.env)
    evaluator = Evaluator(settings, settings.build(policy.make_agent, computing))

    def noisy(action: np.ndarray) -> np.ndarray:
        if not deviation:
            return action
        unit = actions.to_unit(spec, action)
        return actions.from_unit(spec, unit + rng.normal(0, deviation, unit.shape))

    def play(count: int, on_step: OnStep) -> None:
        evaluator.play(params, count, int(rng.integers(2**62)), on_step=on_step, noise=noisy)

    return recording.record(settings.env, play, steps)


def _shown(episodes: Iterable[Episode], total: int, returns: list[float]) -> Iterator[Episode]:
    with Wait("Recording") as wait:
        done = 0
        for episode in episodes:
            returns.append(episode.rewards.sum())
            yield episode
            wait.move_to(done := done + len(episode.rewards), total)


def _listed(name: str, text: str) -> list[str]:
    check_commas(f"--{name}", text)
    return re.findall(r"[^][\s,()]+", text.lower())


if __name__ == "__main__":
    entry.run(main)
