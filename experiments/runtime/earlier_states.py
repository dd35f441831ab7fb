"""Checkpoints of earlier formats, as today's."""

import numpy as np

Named = dict[str, np.ndarray]


def upgraded(state: Named, wanted: Named, version: int, step: int) -> Named:
    """`state` with the arrays of `wanted` that were added after its format."""
    if version >= 3:
        return state
    added = {}
    for name in wanted.keys() - state.keys():
        if name.endswith(".last_update"):
            has_begun = state[name.removesuffix("last_update") + "updates"] > 0
            added[name] = (has_begun * step).astype(np.int32)
        elif name.endswith("actions_played"):
            # They were not counted. A negative count stays negative, and is not logged.
            added[name] = np.full_like(wanted[name], -(2**31))
        elif name == "games.fault":
            added[name] = np.zeros_like(wanted[name])
    return state | added
