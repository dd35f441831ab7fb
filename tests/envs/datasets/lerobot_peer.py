"""For a Python that has LeRobot: `write FOLDER`, or `read FOLDER OUT.npz EPISODES`."""

import json
import sys
from pathlib import Path


def write(folder):
    """Two video cameras, one whose frames are in the table, and a task that changes."""
    import numpy as np
    from lerobot.datasets import lerobot_dataset

    def camera(kind, height, width):
        return {
            "dtype": kind,
            "shape": (height, width, 3),
            "names": ["height", "width", "channels"],
        }

    features = {
        "observation.images.top": camera("video", 64, 96),
        "observation.images.wrist": camera("video", 64, 64),
        "observation.images.still": camera("image", 8, 12),
        "observation.state": {"dtype": "float32", "shape": (3,), "names": None},
        "action": {"dtype": "float32", "shape": (2,), "names": ["x", "y"]},
    }
    dataset = lerobot_dataset.LeRobotDataset.create("me/toy", 30, features, root=folder)
    rng, is_v3 = np.random.default_rng(0), hasattr(dataset, "finalize")
    for length in (7, 12, 5, 9):
        for time in range(length):
            frame = {
                key: rng.integers(256, size=each["shape"], dtype=np.uint8)
                if "images" in key
                else rng.normal(size=each["shape"]).astype(np.float32)
                for key, each in features.items()
            }
            task = f"wait for {length} steps" if time < 6 else "go on"
            dataset.add_frame(*([frame | {"task": task}] if is_v3 else [frame, task]))
        dataset.save_episode()
    if is_v3:
        dataset.finalize()


def read(folder, output, episodes):
    import numpy as np
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    dataset = LeRobotDataset("me/toy", root=folder, episodes=json.loads(episodes))
    keys = [key for key in dataset.features if key.startswith(("observation", "action"))]
    columns = {key: [] for key in [*keys, "task"]}
    for index in range(len(dataset)):
        for key, x in dataset[index].items():
            if key in dataset.meta.camera_keys:
                x = (255 * x).round().byte().permute(1, 2, 0)
            if key in columns:
                columns[key].append(np.asarray(x))
    np.savez(output, **columns)


if __name__ == "__main__":
    {"write": write, "read": read}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
