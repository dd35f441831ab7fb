import dataclasses

import jax
import numpy as np
import optax
import pytest
import safetensors.numpy
from huggingface_hub import hf_hub_download

from agents import specs
from agents.sequence import SMALL, SequencePolicy, Steps, make_network
from agents.sequence.network import with_frozen_encoder
from agents.sequence.resnet import ResNet18
from agents.settings import InputError
from experiments import sequence_policy
from experiments.policies import load_policy
from experiments.recipes.sequence import resnet_weights
from tests.programs import TINY_SEQUENCE, outcome

MODEL = "timm/resnet18.a1_in1k"
CONFIG = dataclasses.replace(SMALL, encoder="resnet18", normalization="frozen", width=8, layers=1)
FLAGS = ["--task=fetch", "--encoder=resnet18", "--normalization=frozen"]
KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def tensors():
    return safetensors.numpy.load_file(hf_hub_download(MODEL, "model.safetensors"))


def make_agent(config, optimizer, channels=3):
    seen = {"image": specs.Array((8, 8, channels), "uint8"), specs.INSTRUCTION: specs.Array((4,))}
    action = {"grip": specs.Discrete(2)}
    return SequencePolicy(config, make_network(config, action), optimizer, seen, action)


def zero_params(channels=3):
    shapes = jax.eval_shape(make_agent(CONFIG, optax.identity(), channels).init, KEY).params
    return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)


def test_the_encoder_gives_what_timm_does():
    params = resnet_weights.transplant(resnet_weights.read(MODEL), zero_params())
    encoder = {kind: parts["encoder"] for kind, parts in params.items()}
    image = np.float32((1 + np.sin(np.arange(64 * 96 * 3) ** 0.7).reshape(1, 64, 96, 3)) / 2)
    (features,) = jax.jit(ResNet18(CONFIG).apply)(encoder, image, np.ones((1, 4), np.float32))
    # From `forward_features` of timm 1.0.32 on PyTorch 2.13, after its own normalisation.
    largest = [[4.99977, 6.84874, 8.18011], [6.57841, 12.01409, 12.75219]]
    np.testing.assert_allclose(features.max(axis=-1), largest, rtol=0, atol=1e-4)
    assert features.argmax(axis=-1).tolist() == [[51, 361, 309], [229, 309, 309]]


def test_a_frozen_encoder_learns_only_in_film():
    config = dataclasses.replace(CONFIG, encoder="small", image_size=0, window=1)
    agent, rng = make_agent(config, with_frozen_encoder(optax.adamw(0.1))), np.random.default_rng(0)
    seen = {
        "image": rng.integers(256, size=(2, 1, 8, 8, 3), dtype=np.uint8),
        specs.INSTRUCTION: np.ones((2, 1, 4), np.float32),
    }
    first = jax.jit(agent.init)(KEY)
    batch = Steps(seen, {"grip": np.int32([[0], [1]])}, np.ones((2, 1), bool))
    after = jax.jit(agent.update)(first, KEY, batch)[0]
    same = jax.tree.map(np.array_equal, first.params["params"], after.params["params"])
    changed = {layer for layer, leaves in same.pop("encoder").items() if not jax.tree.all(leaves)}
    assert changed == {"block1a_film", "block2a_film"}
    assert not any(map(jax.tree.all, same.values()))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layer1.2.conv1.weight": np.zeros(1)}, "has layer1.2.conv1.weight, which ResNet-18"),
        ({"bn1.running_var": None}, "has no running_var for the layer bn1"),
        ({"conv1.weight": np.zeros((32, 3, 3, 3))}, r"conv1.weight of the wrong shape, \[32, 3"),
        ({"bn1.bias": np.full(64, np.nan)}, "value in bn1.bias that is not finite"),
    ],
)
def test_weights_of_another_network_are_refused(tensors, tmp_path, change, message):
    changed = {name: x for name, x in (tensors | change).items() if x is not None}
    safetensors.numpy.save_file(changed, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=message):
        resnet_weights.read(str(tmp_path))


def test_a_missing_file_a_pickle_and_grey_images_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"there is no file .*model\.safetensors"):
        resnet_weights.read(str(tmp_path))
    (tmp_path / "resnet.pth").write_bytes(b"\x80\x02}q\x00.")
    with pytest.raises(InputError, match="is no safetensors file"):
        resnet_weights.read(str(tmp_path / "resnet.pth"))
    with pytest.raises(InputError, match="3 channels, and these have 1"):
        resnet_weights.transplant({}, zero_params(channels=1))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([f"--resnet_weights={MODEL}", "--encoder=small"], "needs --encoder=resnet18"),
        ([f"--resnet_weights={MODEL}", "--normalization=frame"], "--normalization=frozen or"),
        ([f"--resnet_weights={MODEL}", "--init_from=earlier"], "both start the encoder"),
        (["--freeze_encoder", "--normalization=batch"], "with --normalization=frozen"),
    ],
)
def test_settings_that_would_lose_the_weights_are_refused(flags, message):
    with pytest.raises(InputError, match=message):
        sequence_policy.main([*FLAGS, *flags, "--show_config"])


@pytest.mark.slow
def test_a_frozen_run_keeps_the_files_weights_and_resumes_without_it(tensors, tmp_path):
    file = tmp_path / "resnet.safetensors"
    safetensors.numpy.save_file(tensors, file)
    flags = [*TINY_SEQUENCE, *FLAGS, f"--resnet_weights={file}", "--freeze_encoder"]
    flags += "--demonstrations=4 --eval_episodes=0 --accuracy_steps=0 --total_steps=48".split()
    sequence_policy.main([*flags, f"--workdir={tmp_path}/whole"])
    sequence_policy.main([*flags, f"--workdir={tmp_path}/resumed", "--total_steps=24"])
    file.unlink()
    sequence_policy.main([*flags, f"--workdir={tmp_path}/resumed"])
    assert outcome(tmp_path / "resumed")[0] == outcome(tmp_path / "whole")[0]

    encoder = load_policy(tmp_path / "resumed", "latest").params["params"]["encoder"]
    kernel = encoder["layer4_1_conv2"]["kernel"].transpose(3, 2, 0, 1)
    np.testing.assert_array_equal(kernel, tensors["layer4.1.conv2.weight"])
    assert encoder["layer1_0_film"]["gamma"]["kernel"].any()
