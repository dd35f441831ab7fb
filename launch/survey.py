"""The TPU backend's eyes on a worker: prints the status of a sweep's points as JSON.

With --begin, it first checks the sweep that was shipped with the code, and stores it in the folder.
"""

import json
from collections.abc import Sequence
from pathlib import Path

from experiments.settings import entry
from experiments.storage import sweeps
from launch import local, plan


def main(argv: Sequence[str]) -> None:
    root = Path(argv[-1])
    if "--begin" in argv:
        sweep = plan.shipped(Path.cwd())
        sweep.check_folders(root)
        sweep.write(root)
    print(json.dumps(local.survey(sweeps.read(root), root)))


if __name__ == "__main__":
    entry.run(main)
