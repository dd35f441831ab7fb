"""A look at the training episodes before a run: the action's bounds, and the state's scale."""

import dataclasses
import math
from collections.abc import Mapping

import jax
import numpy as np

from agents import specs
from agents.sequence import SequenceConfig, Tokenizer
from agents.settings import InputError, matrix
from agents.types import Steps
from envs.datasets.reader import Chunk
from experiments.recipes.sequence import episode_filter
from experiments.recipes.sequence.demonstrations import Demonstrations
from experiments.recipes.sequence.settings import DatasetConfig

# Beyond so many steps a random share of them is kept, so that memory is bounded.
_MOST_STEPS = 200_000
# A number with so few values is a switch, and its rarest value may be the one that matters.
_FEW_VALUES = 8
# So many percent of a number's values, at each end, are not ordinary.
_RARE_PERCENT = 5
# A number of the state is not magnified by more than the inverse of this.
_LEAST_DEVIATION = 1e-2


class Scan:
    """Of about `episodes` episodes from all over the data.

    Attributes:
        actions: Each field's values, [steps, ...].
        tally: What the filter kept and left out.
        fingerprints: Of the episodes' actions.
        instructions: The episodes' texts, if the policy takes any.
    """

    def __init__(self, data: Demonstrations, episodes: int) -> None:
        self.tally = episode_filter.Tally(data.keep)
        self.fingerprints: set[int] = set()
        self.instructions: set[str] = set()
        self._steps, self._share, self._rng = 0, 1.0, np.random.default_rng(0)
        self._rows: list[dict[str, np.ndarray]] = []
        self._ends: dict[str, np.ndarray] = {}
        data = dataclasses.replace(data, keep=self.tally)
        for chunk in spread(data.chunks, episodes):
            for episode in data.read(chunk):
                self._add(data.convert(episode))
                self.instructions |= data.texts(episode)
        self.tally.check_any_kept()
        if not self._rows:
            raise InputError(f"No episode of {data.reader.path} has an action to learn from.")
        rows = self._joined()
        self._state, self.actions = rows.pop(""), rows

    def state_spec(self) -> specs.Standardized:
        mean, deviation = (f(self._state, axis=0, dtype=np.float64) for f in (np.mean, np.std))
        scale = np.array([mean, np.maximum(deviation, _LEAST_DEVIATION)], np.float32).tolist()
        return specs.Standardized(mean.shape, mean=scale[0], deviation=scale[1])

    def action_spec(self, config: DatasetConfig, agent: SequenceConfig) -> specs.ActionSpec:
        """With the bounds that `config` overrides. Ordinary actions must survive tokenising."""
        real = [name for name, x in self.actions.items() if x.dtype.kind == "f"]
        if not real and (config.action_low or config.action_high):
            raise InputError(
                "--action_low and --action_high bound real numbers, and the action has only whole "
                "numbers. Leave them out, or store the action as floats."
            )
        has_list = "," in config.action_low + config.action_high
        if has_list and len(real) > 1 and not config.action_keys:
            raise InputError(
                "A list of bounds needs --action_keys, to give the fields' order. "
                f"The action has {', '.join(self.actions)}."
            )
        found = [self._range(name, config.bound_percentile, agent) for name in real]
        lowest, highest = np.concatenate([np.zeros((2, 0)), *found], axis=1)
        low = _bound("action_low", config.action_low, lowest)
        high = _bound("action_high", config.action_high, highest)
        if (low > high).any():
            index = np.argmax(low > high)
            raise InputError(
                f"Number {index + 1} of the action would run from {low[index]:g} down to "
                f"{high[index]:g}. Give --action_low below --action_high."
            )
        spec: dict[str, specs.Bounded | specs.Discrete | specs.OneHot] = {}
        start = 0
        for name, x in self.actions.items():
            shape, least, most = x.shape[1:], self._ends[name].min(), self._ends[name].max()
            if name in real:
                own, start = slice(start, start + x[0].size), start + x[0].size
                spec[name] = specs.Bounded(shape, low[own].reshape(shape), high[own].reshape(shape))
            elif len(shape) == 1 and shape[0] > 1 and least == 0 and (x.sum(axis=1) == 1).all():
                spec[name] = specs.OneHot(shape[0])
            else:
                spec[name] = specs.Discrete(int(most) - int(least) + 1, shape, int(least))
        if real:
            _check_tokens(np.hstack([_flat(self.actions[name]) for name in real]), low, high, agent)
        return spec

    def _range(self, name: str, percentile: float, agent: SequenceConfig) -> np.ndarray:
        """The low and the high bound of each number, [2, numbers]."""
        ends = _flat(self._ends[name])
        if not percentile:
            return ends
        columns = zip(_flat(self.actions[name]).T, ends.T, strict=True)
        return np.transpose([_bounds(x, own, percentile, agent) for x, own in columns])

    def _add(self, episode: Steps) -> None:
        self.fingerprints.add(fingerprint(episode))
        if not (mask := episode.mask).any():
            return
        for name, x in episode.action.items():
            both = np.concatenate([self._ends.get(name, x[:0]), x[mask]])
            self._ends[name] = np.stack([both.min(axis=0), both.max(axis=0)])
        kept = mask & (self._rng.random(len(mask)) < self._share)
        state = episode.observation.get(specs.STATE, np.zeros((len(mask), 0)))
        self._rows.append({name: x[kept] for name, x in {**episode.action, "": state}.items()})
        self._steps += int(kept.sum())
        while self._steps > _MOST_STEPS:
            half = self._rng.random(self._steps) < 0.5
            self._rows = [{name: x[half] for name, x in self._joined().items()}]
            self._steps, self._share = int(half.sum()), self._share / 2

    def _joined(self) -> dict[str, np.ndarray]:
        return {name: np.concatenate([row[name] for row in self._rows]) for name in self._rows[0]}


def spread(chunks: list[Chunk], episodes: int) -> list[int]:
    """A fixed random choice of chunks that hold so many episodes, in the order of their files."""
    order = np.random.default_rng(0).permutation(len(chunks))
    sizes = np.cumsum([chunks[index].stop - chunks[index].start for index in order])
    return sorted(order[: np.searchsorted(sizes, episodes) + 1].tolist())


def fingerprint(episode: Steps) -> int:
    return hash(tuple(values.tobytes() for values in episode.action.values()))


def bins_in_use(actions: Mapping[str, np.ndarray], spec: specs.ActionSpec, bins: int) -> list[int]:
    """For each real number of the action, how many bins these actions fall into."""
    counts = []
    for name, field in spec.items():
        if isinstance(field, specs.Bounded):
            columns = actions[name].reshape(-1, math.prod(field.shape)).T
            for x, low, high in zip(columns, *map(np.ravel, (field.low, field.high)), strict=True):
                share = (x.clip(low, high) - low) / ((high - low) or 1)
                counts.append(len(np.unique(np.minimum(share * bins, bins - 1).astype(int))))
    return counts


def _flat(x: np.ndarray) -> np.ndarray:
    return x.reshape(len(x), -1).astype(np.float64)


def _inner(x: np.ndarray, percent: float) -> tuple[float, float]:
    """Two percentiles, rounded inwards so that one glitch moves neither, even in a small set."""
    ordered = np.sort(x)
    left_out = min(math.ceil((len(x) - 1) * percent / 100), (len(x) - 1) // 2)
    return ordered[left_out], ordered[-1 - left_out]


def _bounds(
    x: np.ndarray, ends: np.ndarray, percentile: float, agent: SequenceConfig
) -> tuple[float, float]:
    """Of one number. `x` may be only a sample, which lacks the extremes `ends`."""
    (low, high), values = _inner(x, percentile), np.union1d(x, ends)
    if len(values) == 1 or (low < high and len(values) > _FEW_VALUES):
        return low, high
    # Rare values are kept, unless they are so far out that the usual ones would share a bin.
    middle = np.sort(x)[len(x) // 2]
    distances = np.abs(np.append(x, np.setdiff1d(ends, x)) - middle)
    usual = np.percentile(distances[distances > 0], 50, method="lower")
    near = values[np.abs(values - middle) <= usual * max(4, agent.bins / 16)]
    if low < high or agent.rounding != "centre":
        return min(low, near[0]), max(high, near[-1])
    # One value is nearly all of the data. At a bin's centre it is exact, however wide bins are.
    width = (near[-1] - near[0]) / (agent.bins - 1)
    low = middle - (round((middle - near[0]) / width) + 0.5) * width
    return low, low + agent.bins * width


def _check_tokens(x: np.ndarray, low: np.ndarray, high: np.ndarray, agent: SequenceConfig) -> None:
    """Refuses bins with which a perfect policy would hardly beat one that gives the mean action."""
    tokenizer = Tokenizer({"": specs.Bounded(low.shape, low, high)}, agent.bins, agent.rounding)
    decoded = jax.jit(lambda x: tokenizer.decode(tokenizer.encode({"": x}))[""])(x)
    least, most = np.transpose([_inner(column, _RARE_PERCENT) for column in x.T])
    ordinary = (least <= x) & (x <= most)
    spread = np.abs(x - x.mean(axis=0, where=ordinary)).mean(axis=0, where=ordinary)
    error = np.abs(np.asarray(decoded) - x).mean(axis=0, where=ordinary)
    # A number that mostly rests varies only by noise, so the whole action's scale counts too.
    lost = (error > np.maximum(spread, spread.mean()) / 2) & (least < most).any()
    if lost.any():
        at = lost.argmax()
        raise InputError(
            f"Number {at + 1} of the action is usually from {least[at]:g} to {most[at]:g}, and "
            f"{agent.bins} bins from {low[at]:g} to {high[at]:g} change it by {error[at]:.3g} on "
            "average. Give --action_low and --action_high that fit, or raise --bins."
        )


def _bound(flag: str, text: str, found: np.ndarray) -> np.ndarray:
    given = matrix(text)[0] if text else found
    if len(given) not in (1, len(found)):
        raise InputError(f"--{flag} needs 1 or {len(found)} numbers, and has {len(given)}.")
    return np.broadcast_to(given, found.shape)
