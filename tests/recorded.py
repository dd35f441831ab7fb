"""Small data sets in each format, in which every value tells its episode and its step."""

import io
import json

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from experiments.recipes.sequence.dataset import DatasetSource
from experiments.recipes.sequence.settings import PRESETS
from tests.programs import ROOT

SHARED = ROOT.parent / "shared/data"
G1 = SHARED / "lerobot_v21_g1"
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="../shared is absent")

TOP, WRIST, STILL = (f"observation.images.{name}" for name in ("top", "wrist", "still"))
FPS = 10


def source(data, task="dataset", **values):
    settings = PRESETS["small"].make(task).replace(data=str(data), **values)
    return DatasetSource(settings.source, settings.agent)


def all_of(data):
    return [episode for chunk in range(len(data)) for episode in data[chunk]]


def frames(episode, length, size=(32, 48)):
    """Red is 40 × the episode, and green 8 × the step."""
    colours = np.uint8([[40 * episode, 8 * time, 200] for time in range(length)])
    return np.broadcast_to(colours[:, None, None], (length, *size, 3)).copy()


def stamps(images):
    """The (episode, step) of each of `frames`, even after compression."""
    red, green, blue = images.mean(axis=(1, 2)).T
    assert np.abs(blue - 200).max() < 8
    return np.rint([red / 40, green / 8]).astype(int).T.tolist()


def actions(episode, length):
    return np.float32([[episode, time / 10] for time in range(length)])


def encoded(image, format="PNG"):
    Image.fromarray(image).save(file := io.BytesIO(), format)
    return file.getvalue()


def write_video(file, images):
    """H.264, with frames that are stored out of their order and few key frames."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(file), "w") as container:
        options = {"crf": "1", "x264-params": "keyint=7:bframes=2:b-adapt=0:scenecut=0"}
        stream = container.add_stream("libx264", FPS, options)
        stream.height, stream.width = images.shape[1:3]
        for image in [*(av.VideoFrame.from_ndarray(x, format="rgb24") for x in images), None]:
            container.mux(stream.encode(image))


def write_table(file, rows, group=4):
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), file, row_group_size=group)


def write_lerobot(folder, version, lengths=(5, 9, 3, 6)):
    """In v3.0, one table holds every episode, and each video two of them."""
    picture = {"shape": [32, 48, 3], "names": ["height", "width", "channels"]}
    features = {
        WRIST: {"dtype": "video", "shape": [3, 32, 48], "names": ["channels", "height", "width"]},
        TOP: {"dtype": "video", **picture},
        STILL: {"dtype": "image", **picture},
        "observation.state": {"dtype": "float32", "shape": [3], "names": None},
        "action": {"dtype": "float32", "shape": [2], "names": {"motors": ["lift", "turn"]}},
        "timestamp": {"dtype": "float32", "shape": [1], "names": None},
    }
    tables = [
        [
            {
                STILL: {"bytes": encoded(image), "path": None},
                "observation.state": [float(episode), float(time), 1.0],
                "action": actions(episode, length)[time].tolist(),
                "timestamp": float(np.float32(time / FPS)),
                "episode_index": episode,
                "task_index": episode % 2,
            }
            for time, image in enumerate(frames(episode, length))
        ]
        for episode, length in enumerate(lengths)
    ]
    listed = [{"episode_index": episode, "length": n} for episode, n in enumerate(lengths)]
    (folder / "meta").mkdir(parents=True)
    paths = (_write_v3 if version == "v3.0" else _write_v2)(folder, tables, listed)
    info = {"codebase_version": version, "fps": FPS, "chunks_size": 2, "features": features}
    info |= paths | {"total_episodes": len(lengths)}
    (folder / "meta/info.json").write_text(json.dumps(info))
    return folder


def _write_v2(folder, tables, listed):
    table = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
    video = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
    for episode, rows in enumerate(tables):
        place = {"episode_chunk": episode // 2, "episode_index": episode}
        write_table(folder / table.format(**place), rows)
        for key in (TOP, WRIST):
            write_video(folder / video.format(video_key=key, **place), frames(episode, len(rows)))
    tasks = [{"task_index": 0, "task": "even"}, {"task_index": 1, "task": "odd"}]
    for name, rows in (("episodes", listed), ("tasks", tasks)):
        (folder / f"meta/{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return {"data_path": table, "video_path": video}


def _write_v3(folder, tables, listed):
    table = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
    video = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
    write_table(folder / table.format(chunk_index=0, file_index=0), [r for t in tables for r in t])
    for key in (TOP, WRIST):
        for file in range((len(listed) + 1) // 2):
            own, start = listed[2 * file : 2 * file + 2], 0
            images = np.concatenate([frames(row["episode_index"], row["length"]) for row in own])
            write_video(
                folder / video.format(video_key=key, chunk_index=0, file_index=file), images
            )
            for row in own:
                # One camera gives the time of its last frame as the end.
                end = start + row["length"] - (key == WRIST)
                place = {"chunk_index": 0, "file_index": file}
                place |= {"from_timestamp": start / FPS, "to_timestamp": end / FPS}
                row |= {f"videos/{key}/{name}": x for name, x in place.items()}
                row |= {"data/chunk_index": 0, "data/file_index": 0}
                start += row["length"]
    write_table(folder / "meta/episodes/chunk-000/file-000.parquet", listed)
    tasks = [{"task_index": i, "__index_level_0__": x} for i, x in enumerate(["even", "odd"])]
    write_table(folder / "meta/tasks.parquet", tasks)
    return {"data_path": table, "video_path": video}


def write_npz(file, lengths=(5, 9, 3, 6), **more):
    episodes = list(enumerate(lengths))
    arrays = {
        "observation/image": np.concatenate([frames(*each) for each in episodes]),
        "observation/state": 2 * np.concatenate([actions(*each) for each in episodes]),
        "action": np.concatenate([actions(*each) for each in episodes]),
    }
    np.savez_compressed(file, **{"lengths": lengths} | arrays | more)
    return file
