"""Optional packages, which only the commands that need them import."""

import importlib.util

from agents.settings import InputError

# Each extra's modules, and the packages that hold them.
_EXTRAS = {
    "gymnax": {"gymnax": "gymnax"},
    "hdf5": {"h5py": "h5py"},
    "lerobot": {"av": "av", "pyarrow": "pyarrow"},
    "minari": {"minari": "minari", "h5py": "h5py", "pyarrow": "pyarrow"},
    "hub": {"huggingface_hub": "huggingface-hub"},
    "search": {"optuna": "optuna"},
    "pretrained": {"huggingface_hub": "huggingface-hub", "safetensors": "safetensors"},
    "serve": {"msgpack": "msgpack", "websockets": "websockets"},
    "wandb": {"wandb": "wandb"},
    "onnx": {"onnx": "onnx", "onnxruntime": "onnxruntime"},
    "rlds": {"tensorflow": "tensorflow", "tensorflow_datasets": "tensorflow-datasets"},
    "slurm": {"submitit": "submitit"},
    "text": {
        "huggingface_hub": "huggingface-hub",
        "onnxruntime": "onnxruntime",
        "tokenizers": "tokenizers",
    },
    "tensorflow": {"tensorflow": "tensorflow", "ai_edge_litert": "ai-edge-litert"},
    "torch": {"torch": "torch"},
}


def require(extra: str) -> None:
    modules = _EXTRAS[extra]
    if missing := [modules[name] for name in modules if not importlib.util.find_spec(name)]:
        raise InputError(
            f"This needs the {extra} extra. In qdeck's checkout, run: pip install '.[{extra}]'\n"
            f"Anywhere else, run: pip install {' '.join(missing)}"
        )
