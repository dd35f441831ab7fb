"""Progress for a person to watch: a bar on a terminal, and plain lines anywhere else."""

import sys
import time
from typing import Any

from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 10


class Display:
    def __init__(self, step: int, total: int) -> None:
        self._total, self._shown, self._recent = total, (step, time.monotonic()), ""
        self._bar = tqdm(
            initial=step,
            total=total,
            unit=" steps",
            unit_scale=True,
            smoothing=0.05,
            dynamic_ncols=True,
            disable=not sys.stderr.isatty(),
        )

    def move_to(self, step: int) -> None:
        if not self._bar.disable:
            self._bar.update(min(step, self._total) - self._bar.n)
        elif (seconds := time.monotonic() - self._shown[1]) >= _SECONDS_BETWEEN_LINES:
            rate = (step - self._shown[0]) / seconds
            left = tqdm.format_interval(max(self._total - step, 0) / rate)
            parts = (f"step {step:,} of {self._total:,}", f"{rate:,.0f} steps/s", self._recent)
            self.say(", ".join(filter(None, (*parts, f"{left} left"))))
            self._shown = step, time.monotonic()

    def show(self, line: dict[str, Any]) -> None:
        """Takes note of a line of metrics."""
        if "train_return" in line:
            self._recent = f"return {line['train_return']:.1f}"
            self._bar.set_postfix_str(self._recent, refresh=False)
        for name, value in line.get("results", {}).items():
            self.say(f"{name}: {value:.3g}")
        if "eval_return" in line:
            cut_off = line.get("eval_timeouts")
            self.say(
                f"step {line['step']:,}: evaluation return {line['eval_return']:.4g}"
                + (f", with {cut_off} cut off at the time limit" if cut_off else "")
            )

    def say(self, text: str) -> None:
        tqdm.write(text, file=sys.stderr)

    def close(self) -> None:
        self._bar.close()
