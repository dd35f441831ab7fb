"""The training state in a checkpoint, without a driver, a device or an environment."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from agents import checks
from agents.agent import RecurrentAgent
from agents.replay.memory import RingMemory
from agents.replay.replay import BaseReplay
from agents.settings import InputError
from agents.training import Past
from agents.types import Tree
from envs.recording import RingEpisodes
from experiments.storage import arrays, migrations, progress, stored_policy
from experiments.storage.segments import Segments
from experiments.training.frames import with_frames
from experiments.training.online_settings import OnlineSettings
from experiments.training.stored import Stored


class Checkpoint(NamedTuple):
    """A run's state as NumPy arrays, in the types that the agent and its memory use.

    Attributes:
        step: When it was saved.
        agent: What the agent's `init` and `update` give, with any target network and optimiser.
        memory: The state of its replay or rollout buffer. A run from a data set stores none.
        past: For a recurrent agent that plays, its carry and its last action.
        means: The running mean of each metric of its updates.
        env: By name, the arrays that restore the environments.
    """

    step: int
    agent: Tree
    memory: Tree
    past: Past | None
    means: dict[str, float]
    env: dict[str, np.ndarray]


def state(
    stored: Stored, run: Path, which: str | int, member: int, memory: bool = True, process: int = 0
) -> Checkpoint:
    step = stored_policy.choose(run, str(which).strip().lower())
    folder, suffix = run / "checkpoints" / str(step), f"-{process}" if process else ""
    if not (folder / "state").exists():
        whole = [int(each.parent.name) for each in run.glob("checkpoints/*[0-9]/state")]
        others = f" Choose one of {sorted(whole)}." if whole else ""
        raise InputError(f"Of step {step}, {run} has only the policy.{others}")
    saved = progress.read(folder)
    named = arrays.load(folder / "state", saved.has_checksums)
    named |= arrays.load(folder / f"state{suffix}", saved.has_checksums) if process else {}
    agent, env, plays = stored.agent, stored.env, isinstance(stored.settings, OnlineSettings)
    shapes = checks.trace(agent, agent.memory().for_env(env), env) if plays else None
    like = {"learner": {"agent": checks.state_of(agent, env)}}
    if saved.format_version < 3:
        wanted = dict.fromkeys(arrays.names(like), np.zeros(()))
        named = migrations.upgraded_state(named, wanted, step)
    # A run of many seeds, or on the device, has its members first in every array.
    by_seed = "rows" in named
    # On the host, one pool has the environments of all the members.
    pooled = () if stored.settings.env.on_device else ("games.",)
    named = {k: x[member] if by_seed and not k.startswith(pooled) else x for k, x in named.items()}
    contents = past = None
    if shapes and isinstance(agent, RecurrentAgent):
        past = arrays.unflatten({"actor": Past(shapes.carry, 0)}, named)["actor"]
    if shapes and memory:
        segments = Segments(run / "checkpoints" / f"replay{suffix}")
        contents = _memory(shapes.memory, named, segments, saved, member if by_seed else None)
    means = {name: float(x) for name, x in _under("learner.metrics.", named).items()}
    learned = arrays.unflatten(like, named)["learner"]["agent"]
    return Checkpoint(step, learned, contents, past, means, _under("games.", named))


def replay(stored: Stored, run: Path, which: str | int, member: int) -> RingEpisodes:
    if not isinstance(stored.settings, OnlineSettings):
        raise InputError(f"{run} learned from a data set, and has no replay of its own.")
    if not isinstance(memory := stored.agent.memory(), BaseReplay):
        kept = "only its latest rollout" if isinstance(memory, RingMemory) else "its own memory"
        raise InputError(f"The agent of {run} keeps {kept}, and no replay.")
    first = state(stored, run, which, member)
    others = range(1, progress.read(run / "checkpoints" / str(first.step)).processes)
    states = [first, *(state(stored, run, first.step, member, process=each) for each in others)]
    if first.memory.ring.reward.ndim > 2:
        raise InputError(
            f"The replay of {run} has a vector for each reward, and an episode cannot."
        )
    return RingEpisodes(run, [each.memory.ring for each in states], stored.env)


def _memory(
    like: Tree, named: dict[str, Any], segments: Segments, saved: Any, member: int | None
) -> Tree:
    if "memory.rows" in named:
        return arrays.unflatten({"memory": {"state": like}}, named)["memory"]["state"]
    if not saved.segments:
        return arrays.unflatten({"memory": like}, named)["memory"]
    contents = arrays.unflatten({"memory": with_frames(like, None)}, named)["memory"]
    shape, count = contents.ring.first.shape, int(contents.ring.count)
    blank = jax.tree.map(lambda x: np.zeros((*shape, *x.shape[2:]), x.dtype), like.ring.frame)
    frames: Any = _Frames(blank, range(max(0, count - shape[0]), count), member)
    segments.load(frames, saved.segments, saved.has_checksums)
    return with_frames(contents, blank)


@dataclasses.dataclass
class _Frames:
    """As much of `ReplayFrames` as loading needs."""

    arrays: Tree
    rows: range
    member: int | None

    def held(self) -> range:
        return self.rows

    def write(self, rows: range, values: dict[str, np.ndarray]) -> None:
        new = jax.tree.leaves(arrays.unflatten({"rows": self.arrays}, values))
        for ring, x in zip(jax.tree.leaves(self.arrays), new, strict=True):
            ring[np.array(rows) % len(ring)] = x if self.member is None else x[:, self.member]


def _under(prefix: str, named: dict[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(prefix): x for name, x in named.items() if name.startswith(prefix)}
