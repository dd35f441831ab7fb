"""LeRobot's side of the loader study, run as a script by the peer's own Python.

The argument is the work, as JSON. For each window length that it reads from a line, it loads one
shuffled epoch, and prints its windows/s.
"""

import functools
import json
import os
import sys
import time
from typing import Any


@functools.cache
def _loader(window: int) -> Any:
    """As `lerobot-train` makes it, with workers that outlast an epoch."""
    # The peer's packages are absent wherever qdeck's are installed.
    from lerobot.datasets.lerobot_dataset import LeRobotDataset, LeRobotDatasetMetadata
    from torch.utils.data import DataLoader

    work = json.loads(sys.argv[1])
    folder, batch_size, workers = work["folder"], work["batch_size"], work["workers"]
    meta = LeRobotDatasetMetadata("local/data", root=folder)
    keys = [key for key in meta.features if key.startswith(("observation", "action"))]
    times = {key: [step / meta.fps for step in range(window)] for key in keys}
    dataset = LeRobotDataset(
        "local/data", folder, delta_timestamps=times if window > 1 else None, return_uint8=True
    )
    return DataLoader(dataset, batch_size, True, num_workers=workers, persistent_workers=True)


def main() -> None:
    os.environ["HF_HUB_OFFLINE"] = "1"
    import lerobot
    from lerobot.utils.import_utils import get_safe_default_video_backend

    print(f"LeRobot {lerobot.__version__} ({get_safe_default_video_backend()})", flush=True)
    for line in sys.stdin:
        loader, start = _loader(int(line)), time.perf_counter()
        windows = sum(len(batch["index"]) for batch in loader)
        print(windows / (time.perf_counter() - start), flush=True)


if __name__ == "__main__":
    main()
