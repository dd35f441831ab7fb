"""The settings of R2D2. Those of recurrent PQN are `PQNConfig`'s."""

import dataclasses
from typing import ClassVar

from agents.dqn.config import RecurrenceConfig, ReplayConfig
from agents.settings import InputError, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class R2D2Config(RecurrenceConfig, ReplayConfig):
    """Learning from a replay of sequences. `batch_size` counts sequences."""

    topic: ClassVar[str] = "R2D2 only"

    recurrent: bool = setting(True, "Add an LSTM of `hidden_size` units.")
    sequence_length: int = setting(
        48, "Steps in a replayed sequence, with its burn-in.", at_least=1, at_most=10_000
    )
    burn_in: int = setting(
        8, "A sequence's first steps, which only refresh its stored state.", at_least=0
    )
    sequence_period: int = setting(
        0,
        "Steps between the starts of sequences. 0 is half of those after the burn-in.",
        at_least=0,
    )
    max_error_weight: float = setting(
        0.9,
        "A sequence's priority is this weight times its largest error, plus (1 - this) times its "
        "mean error.",
        at_least=0,
        at_most=1,
        needs=lambda c: c.prioritized,
    )

    def check(self) -> None:
        self._check_parts("R2D2")
        if self.burn_in >= self.sequence_length:
            raise InputError(
                f"`burn_in={self.burn_in}` leaves nothing to learn from in `sequence_length`="
                f"{self.sequence_length}, which includes it. Make it shorter than the sequence."
            )
        for name in ("sequence_period", "n_step"):
            if (value := getattr(self, name)) > self.trained_steps:
                raise InputError(
                    f"`{name}={value}` is more than the {self.trained_steps} steps that a sequence "
                    "has after its burn-in. Lower it, or raise `sequence_length`."
                )

    @property
    def trained_steps(self) -> int:
        return self.sequence_length - self.burn_in
