"""What a checkpoint's policy gave for fixed inputs when it was saved. Code must still give that."""

from pathlib import Path

import numpy as np

from agents.settings import InputError
from experiments.storage import arrays

_FOLDER = "outputs"
# Of an output's largest value for the same input. Processors round bfloat16 differently.
_TOLERANCE = 1e-2

Outputs = dict[str, np.ndarray]


def save(checkpoint: Path, outputs: Outputs) -> None:
    """Each array is [members, inputs, ...]."""
    if outputs:
        arrays.save_flat(checkpoint / _FOLDER, outputs)


def load(checkpoint: Path) -> Outputs:
    """A checkpoint from before format 3 has none."""
    folder = checkpoint / _FOLDER
    return arrays.load(folder, needs_checksums=True) if folder.exists() else {}


def check(checkpoint: Path, now: Outputs, members: slice = slice(None)) -> None:
    """An output may have been added or removed."""
    for name, then in load(checkpoint).items():
        if name in now and not _agree(then[members], now[name]):
            run = checkpoint.parents[1]
            copy = f" The run keeps a copy of your files in {run / 'code'}."
            raise InputError(
                f"The policy in {checkpoint} no longer gives the {name} that it gave when it was "
                "saved: its code has changed. Undo that change, or train anew in another --workdir."
                + (copy if (run / "code").exists() else "")
            )


def _agree(then: np.ndarray, now: np.ndarray) -> bool:
    if then.shape != now.shape:
        return False
    a, b = (np.float64(x).reshape(*x.shape[:2], -1) for x in (then, now))
    # The value of an illegal action is no measure of the others.
    scale = np.where(np.abs(a) < 1e8, np.abs(a), 0).max(axis=2, keepdims=True, initial=0)
    tolerance = 0 if then.dtype.kind in "biu" else _TOLERANCE * scale + 1e-7
    with np.errstate(invalid="ignore"):
        differs = (np.abs(a - b) > tolerance) | (np.isnan(a) != np.isnan(b))
    # Rounding may decide a tie the other way, or magnify itself in a rare input.
    return bool((differs.any(axis=2).sum(axis=1) <= max(1, a.shape[1] // 64)).all())
