"""python play_exported.py PATH

Plays ten games with an exported policy, and times it. It needs EnvPool and the runtime of the
file's format. It needs neither JAX nor qdeck.
"""

import json
import sys
import time
import zipfile
from pathlib import Path

import envpool
import numpy as np


def named(seen):
    """The file's inputs. MuJoCo observes in float64, and dm_control gives a dictionary."""
    entries = seen if isinstance(seen, dict) else {"observation": seen}
    return {name: np.float32(x) if x.dtype == np.float64 else x for name, x in entries.items()}


path = Path(sys.argv[1])
if path.suffix == ".onnx":
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    about = json.loads(session.get_modelmeta().custom_metadata_map["metadata.json"])

    def act(seen):
        if session.get_inputs()[0].name != "input":
            return session.run(["action"], named(seen))[0]
        # A DQN has the interface of PyTorch's.
        scaled = seen / np.float32(255) if seen.dtype == np.uint8 else seen
        return session.run(["output"], {"input": scaled})[0].argmax(axis=1)

else:
    if path.suffix == ".tflite":
        from ai_edge_litert.interpreter import Interpreter

        serve = Interpreter(str(path)).get_signature_runner()
        about = json.loads(zipfile.Path(path, "metadata.json").read_text())
    else:
        import tensorflow as tf

        serve = tf.saved_model.load(str(path)).signatures["serving_default"]
        about = json.loads((path / "assets.extra/metadata.json").read_text())

    def act(seen):
        return np.asarray(serve(**named(seen))["action"])


env = envpool.make(**about["envpool_arguments"], env_type="gymnasium", num_envs=10, seed=0)
seen, _ = env.reset()
scores, playing = np.zeros(10), np.ones(10, bool)
while playing.any():
    seen, reward, terminated, truncated, info = env.step(act(seen))
    scores += playing * reward
    # On Atari a lost life also sets `terminated`. Only `info` knows of a game over.
    playing &= ~(info.get("terminated", terminated).astype(bool) | truncated)
print(f"Scores in {about['env']}: {scores.tolist()}, mean {scores.mean():.1f}")

seconds = []
first = {name: x[:1] for name, x in seen.items()} if isinstance(seen, dict) else seen[:1]
for _ in range(500):
    start = time.perf_counter()
    act(first)
    seconds.append(time.perf_counter() - start)
print(f"Median latency at batch 1: {np.median(seconds) * 1000:.3f} ms")
