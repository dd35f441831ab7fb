"""Progress for a person to watch: a bar on a terminal, and plain lines anywhere else."""

import sys
import time
from typing import Any, Self

from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 10
# A wait is shown once it has lasted so long. Without a terminal it then gets a line each period.
_SHORT_WAIT, _WAIT_PERIOD = 1, 5


def status(
    step: int, total: int, speed: float | None, recent: dict[str, float], seeds: int = 1
) -> str:
    """`speed` is one seed's steps/s while learning. Until there is one, no time can be foretold.

    >>> status(400, 1000, 5.0, {"train_return": 21.5, "loss": 0.0312})
    '5 steps/s, return 21.5, loss 0.0312, 02:00 left'
    >>> status(400, 1000, None, {})
    'warming up'
    """
    parts = [f"{speed * seeds:,.0f} steps/s" if speed else "warming up"]
    if "train_return" in recent:
        parts.append(f"return {recent['train_return']:.3g}")
    if "loss" in recent:
        parts.append(f"loss {recent['loss']:.3g}")
    if speed:
        parts.append(f"{tqdm.format_interval(max(total - step, 0) / speed)} left")
    return ", ".join(parts)


class Display:
    def __init__(self, step: int, total: int, seeds: int = 1) -> None:
        self._total, self._seeds, self._shown = total, seeds, time.monotonic()
        self._recent: dict[str, float] = {}
        self._bar = tqdm(
            initial=step,
            total=total,
            unit_scale=True,
            bar_format="{l_bar}{bar}| {n_fmt} of {total_fmt} steps{postfix}",
            dynamic_ncols=True,
            disable=not sys.stderr.isatty(),
        )

    def move_to(self, step: int, speed: float | None) -> None:
        waited = time.monotonic() - self._shown
        if waited < (_SECONDS_BETWEEN_LINES if self._bar.disable else 0.1) and step < self._total:
            return
        self._shown = time.monotonic()
        text = status(step, self._total, speed, self._recent, self._seeds)
        if not self._bar.disable:
            self._bar.n = min(step, self._total)
            self._bar.set_postfix_str(text)
        elif step < self._total:
            self.say(f"step {step:,} of {self._total:,}, {text}")

    def show(self, line: dict[str, Any]) -> None:
        """Takes note of a line of metrics."""
        self._recent = line
        for name, value in line.get("results", {}).items():
            self.say(f"{name}: {value:.3g}")
        if line.get("eval_return") is not None:
            cut_off = line.get("eval_timeouts")
            self.say(
                f"step {line['step']:,}: evaluation return {line['eval_return']:.4g}"
                + (f", with {cut_off} cut off at the time limit" if cut_off else "")
            )

    def say(self, text: str) -> None:
        tqdm.write(text, file=sys.stderr)

    def close(self) -> None:
        self._bar.close()


class Wait:
    """Progress through a wait before training. A short one shows nothing."""

    def __init__(self, label: str) -> None:
        self._label, self._began = label, time.monotonic()
        self._next = self._began + _SHORT_WAIT
        self._bar = tqdm(
            desc=label,
            bar_format="{l_bar}{bar}| {remaining} left",
            dynamic_ncols=True,
            delay=_SHORT_WAIT,
            leave=False,
            disable=not sys.stderr.isatty(),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def move_to(self, done: int, total: int) -> None:
        if not self._bar.disable:
            self._bar.total = total
            self._bar.update(done - self._bar.n)
        elif (now := time.monotonic()) >= self._next and done < total:
            self._next = now + _WAIT_PERIOD
            print(
                f"{self._label}: {done / total:.0%} after {now - self._began:.0f} s",
                file=sys.stderr,
            )
