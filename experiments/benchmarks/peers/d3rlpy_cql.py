"""The side of d3rlpy in `--study=offline`.

For each line read it makes so many updates, and prints its updates/s.
"""

import contextlib
import json
import sys
import time
from typing import Any


def _dataset(file: str) -> Any:
    # The peer's packages are absent wherever qdeck's are installed.
    import d3rlpy
    import numpy as np

    steps = np.load(file)
    # A time step has the reward that led to it, and d3rlpy's row the one that follows.
    ends = steps["game_over"][1:], steps["time_limit"][1:]
    columns = steps["observation"][:-1], steps["action"][:-1], steps["reward"][1:], *ends
    return d3rlpy.dataset.MDPDataset(*(x[~steps["first"][1:]] for x in columns))


def main() -> None:
    work, out = json.loads(sys.argv[1]), sys.stdout
    with contextlib.redirect_stdout(sys.stderr):
        import d3rlpy

        data = _dataset(work["file"])
        encoder = d3rlpy.models.VectorEncoderFactory([work["hidden_size"]] * 2)
        config = d3rlpy.algos.DiscreteCQLConfig(
            batch_size=work["batch_size"], encoder_factory=encoder
        )
        agent = config.create(device=work["device"] == "cuda")
        agent.build_with_dataset(data)
        print(f"d3rlpy {d3rlpy.__version__}", file=out, flush=True)
        for line in sys.stdin:
            start = time.perf_counter()
            for _ in range(int(line)):
                agent.update(data.sample_transition_batch(work["batch_size"]))
            print(int(line) / (time.perf_counter() - start), file=out, flush=True)


if __name__ == "__main__":
    main()
