"""A ResNet-18 of timm or torchvision, in safetensors, as the first weights of the encoder."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from agents.sequence import SequenceConfig
from agents.sequence.resnet import ResNet18
from agents.settings import InputError
from agents.types import Tree
from experiments.settings import extras
from experiments.storage import run_folder

_FILE = "model.safetensors"
_TORCH_NAMES = {
    "kernel": "weight",
    "scale": "weight",
    "bias": "bias",
    "mean": "running_mean",
    "var": "running_var",
}
_REMEDY = "Give a ResNet-18 in timm's layout, as timm/resnet18.a1_in1k."


def read(name: str) -> Tree:
    """The variables of `ResNet18`, without FiLM, from a model of the hub, a folder or a file."""
    extras.require("pretrained")
    import safetensors.numpy

    try:
        tensors = safetensors.numpy.load_file(_locate(name))
    except safetensors.SafetensorError as error:
        raise InputError(
            f"--resnet_weights={name} is no safetensors file: {error}. {_REMEDY}"
        ) from error
    unused = {
        key.replace(".", "_"): (key, tensor)
        for key, tensor in tensors.items()
        if not key.startswith("fc.") and not key.endswith(".num_batches_tracked")
    }

    def refusal(problem: str) -> InputError:
        return InputError(f"--resnet_weights={name} {problem}. {_REMEDY}")

    def take(path: Any, wanted: jax.ShapeDtypeStruct) -> np.ndarray:
        _, layer, kind = (entry.key for entry in path)
        if (own := f"{layer}_{_TORCH_NAMES[kind]}") not in unused:
            raise refusal(f"has no {_TORCH_NAMES[kind]} for the layer {layer}")
        key, tensor = unused.pop(own)
        # PyTorch's kernels are [out, in, height, width].
        value = tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor
        if value.shape != wanted.shape:
            raise refusal(f"has a {key} of the wrong shape, {list(tensor.shape)}")
        if not np.isfinite(value := value.astype(np.float32)).all():
            raise refusal(f"has a value in {key} that is not finite")
        return value

    image = jax.ShapeDtypeStruct((1, 32, 32, 3), np.float32)
    shapes = jax.eval_shape(ResNet18(SequenceConfig()).init, jax.random.key(0), image, None)
    variables = jax.tree.map_with_path(take, shapes)
    if unused:
        # ResNet-34 has every layer of ResNet-18, and more.
        raise refusal(f"has {unused[min(unused)][0]}, which ResNet-18 lacks")
    return variables


def transplant(variables: Tree, params: Tree) -> Tree:
    """`params` of `make_network`, with `variables` in the encoder. FiLM stays as it is."""
    if (channels := params["params"]["encoder"]["conv1"]["kernel"].shape[2]) != 3:
        raise InputError(
            f"--resnet_weights are for images of 3 channels, and these have {channels}. Leave it "
            "out, or choose a colour camera."
        )
    return {
        kind: parts | {"encoder": parts["encoder"] | variables[kind]}
        for kind, parts in params.items()
    }


def _locate(name: str) -> Path:
    import huggingface_hub

    path = run_folder.local(name)
    file = path / _FILE if path.is_dir() else path
    if file.is_file():
        return file
    if file.suffix == ".safetensors":
        raise InputError(f"--resnet_weights={name}: there is no file {file}.")
    try:
        return Path(huggingface_hub.hf_hub_download(name, _FILE))
    except (OSError, ValueError, huggingface_hub.errors.EntryNotFoundError) as error:
        raise InputError(
            f"--resnet_weights={name} is no file, and the model hub did not give its {_FILE}: "
            f"{str(error).splitlines()[0]}\n{_REMEDY}"
        ) from error
