"""What every figure and table says of itself, so that it can leave the page."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from experiments.reporting import wording
from experiments.reporting.methods import Method, differences
from experiments.reporting.results import FAILURES, Result
from experiments.reporting.wording import counted, listed, printable

# For each rule of a protocol, its words when it is on, and when it is off.
_RULES = {
    "sticky_actions": ("sticky actions with probability {}", "no sticky actions"),
    "noop_max": ("up to {} no-ops at the start", "no no-op starts"),
    "fire_reset": ("FIRE pressed at a reset", ""),
    "reset_after_lost_life": ("a reset after each lost life", ""),
    "full_action_space": ("all 18 actions", ""),
    "max_episode_steps": ("episodes of at most {:,} steps", ""),
    "env_args": ("the arguments {}", ""),
}


def lengths(methods: Iterable[Method]) -> str:
    """As "100k and 1M steps"."""
    units = collections.defaultdict(set)
    for method in methods:
        units[method.unit].update(method.lengths)
    return " or ".join(
        f"{listed([*map(wording.steps, sorted(found))])} {unit}" for unit, found in units.items()
    )


def conditions(methods: Sequence[Method]) -> str:
    """The length of training and the protocol, of methods that share one."""
    return f"Trained for {lengths(methods)}. {protocol(methods)}"


def protocol(methods: Sequence[Method]) -> str:
    runs = [run for method in methods for run in method.runs]
    rules, said = dict(runs[0].protocol), []
    frames, epsilon = rules.pop("frame_skip", 0), rules.pop("epsilon", None)
    if any("num_envs" in run.values for run in runs):
        held = f"held for {counted(frames, 'frame')}" if frames else "in one environment"
        said.append(f"A step is one action, {held}.")
    if data := sorted({run.data for run in runs if run.data}):
        said.append(f"An update is one gradient step on recorded data: {listed(data, 3)}.")
    if words := list(filter(None, map(_rule, rules, rules.values()))):
        said.append(f"Protocol: {', '.join(words)}.")
    if counts := sorted(filter(None, {run.values.get("eval_episodes") for run in runs})):
        fewest = f"{counts[0]:,} to " if counts[1:] else ""
        played = f", with ε = {epsilon:g}" if epsilon else ""
        said.append(f"An evaluation has {fewest}{counted(counts[-1], 'episode')}{played}.")
    elif epsilon:
        said.append(f"Evaluation has ε = {epsilon:g}.")
    return printable(" ".join(said)) or "The protocol is not recorded."


def _rule(name: str, value: Any) -> str:
    if name not in _RULES:
        return f"{name}={value}"
    return _RULES[name][0].format(value) if value else _RULES[name][1]


def tally(runs: Iterable[Result]) -> str:
    """As "1 killed, 2 unfinished"."""
    counts = collections.Counter(run.state for run in runs)
    return ", ".join(f"{counts[state]:,} {state}" for state in sorted(counts))


def caveats(methods: Sequence[Method], unplaced: Sequence[Result] = ()) -> Iterator[str]:
    """The runs that are missing from these methods' scores, and how their others were chosen."""
    missing = [run for method in methods for run in method.missing()]
    if absent := [*missing, *unplaced]:
        places = [f"“{run.method}” on {run.game}" for run in missing]
        places += [run.path.name if not run.has_secret else "a run" for run in unplaced]
        said = f"The scores leave out {counted(len(absent), 'run')} ({tally(absent)}): "
        said += f"{listed(list(dict.fromkeys(places)), 4)}."
        is_biased = any(run.state in (*FAILURES, "pruned") for run in absent)
        yield printable(said) + (" So they may be too good." if is_biased else "")
    for method in (method for method in methods if method.runs[0].label):
        if names := list(differences(method.runs)):
            yield f"“{method.name}” pools runs that differ in {listed(names, 3)}."
    if any(run.trial is not None for method in methods for run in method.runs):
        yield "These include the trials of a search, whose best score is likely too high."
    elif tuned := [f"“{x.name}”" for x in methods if any(run.is_tuned for run in x.runs)]:
        yield f"Tuned by a search, on other seeds than these: {listed(tuned, 3)}."
