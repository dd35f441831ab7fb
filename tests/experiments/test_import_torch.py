"""These need the torch extra and stable-baselines3, which `.ci/run` adds."""

import collections
import os

import numpy as np
import pytest

from agents.settings import InputError
from envs.atari import AtariConfig
from envs.pool import Pool, training_seeds
from experiments import dqn_atari, export, import_torch
from experiments.runs import load_run
from tests.programs import summary
from tests.runtimes import q_values

torch = pytest.importorskip("torch")
nn = torch.nn


def layers(actions=6):
    torch.manual_seed(0)
    made = [nn.Conv2d(4, 32, 8, 4), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3)]
    made += [nn.Linear(3136, 512), nn.Linear(512, actions)]
    for layer in made:
        nn.init.kaiming_normal_(layer.weight)
    return made


def chain(a, b, c, hidden, output):
    relu = nn.ReLU()
    return nn.Sequential(a, relu, b, relu, c, relu, nn.Flatten(), hidden, relu, output)


def clean_rl(path):
    network = chain(*layers())
    torch.save(nn.ModuleDict({"network": network}).state_dict(), path)
    return lambda seen: network(seen / 255)


def deep_rl(path):
    *body, head = made = layers()
    body = nn.ModuleDict(dict(zip(("conv1", "conv2", "conv3", "fc4"), body, strict=True)))
    # That codebase is older than PyTorch's zip format.
    weights = nn.ModuleDict({"body": body, "fc_head": head}).state_dict()
    torch.save(weights, path, _use_new_zipfile_serialization=False)
    return lambda seen: chain(*made)(seen / 255)


def stable_baselines(path):
    baselines, gymnasium = map(pytest.importorskip, ("stable_baselines3", "gymnasium"))
    env = gymnasium.Env()
    env.observation_space = gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    env.action_space = gymnasium.spaces.Discrete(6)
    model = baselines.DQN("CnnPolicy", env, buffer_size=1, seed=0)
    # The target network in the same file keeps its first weights.
    for weight in model.q_net.parameters():
        weight.data *= 2.5
    with path.open("wb") as file:
        model.save(file)
    return model.q_net


@pytest.fixture(scope="module")
def seen():
    pool, rng = Pool(AtariConfig(env="Pong"), training_seeds(0, 16)), np.random.default_rng(0)
    pool.reset()
    return [pool.step(rng.integers(6, size=16)) for _ in range(30)][-1].observation


def imported(folder, env="Pong"):
    import_torch.main([f"--checkpoint={folder}/file", f"--env={env}", f"--workdir={folder}/run"])
    return load_run(folder / "run")


@pytest.mark.parametrize("save", [clean_rl, deep_rl, stable_baselines])
def test_q_values_are_pytorchs_after_import_and_again_in_onnx(tmp_path, seen, save):
    wanted = save(tmp_path / "file")(torch.from_numpy(seen)).detach().numpy()
    assert np.ptp(wanted, axis=0).min() > 1e-3
    run = imported(tmp_path)
    np.testing.assert_allclose(run.q_values(run.params, seen), wanted, rtol=0, atol=1e-4)
    export.main([f"--run={tmp_path}/run", f"--output={tmp_path}/a.onnx"])
    in_onnx = q_values("onnx", tmp_path / "a.onnx")(seen)
    np.testing.assert_allclose(in_onnx, wanted, rtol=0, atol=1e-4)


def weights(**options):
    return nn.ModuleDict({"network": chain(*layers(**options))}).state_dict()


def renamed(old, new):
    return {name.replace(old, new): tensor for name, tensor in weights().items()}


@pytest.mark.parametrize(
    "variant",
    [
        lambda: renamed("network", "module.network"),
        lambda: {name: tensor.half() for name, tensor in weights().items()},
        lambda: {name: tensor.bfloat16() for name, tensor in weights().items()},
        lambda: {"state_dict": weights(), "epoch": 3, "optimizer": {"state": [torch.ones(2)]}},
        lambda: {"online": weights(), "target": weights(actions=2)},
    ],
)
def test_ordinary_variants_give_the_same_network(tmp_path, variant):
    torch.save(variant(), tmp_path / "file")
    kernel = imported(tmp_path).params["params"]["output"]["kernel"]
    np.testing.assert_allclose(kernel.T, weights()["network.9.weight"], atol=1e-3)


def test_a_file_saved_on_a_gpu_opens_on_a_cpu(tmp_path, monkeypatch):
    # This tag is all that a GPU leaves in a file.
    monkeypatch.setattr(torch.serialization, "location_tag", lambda _: "cuda:0")
    torch.save(weights(), tmp_path / "file")
    assert b"cuda:0" in (tmp_path / "file").read_bytes()
    bias = imported(tmp_path).params["params"]["output"]["bias"]
    np.testing.assert_array_equal(bias, weights()["network.9.bias"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: weights(actions=4), "has 4 actions, and Pong has 6"),
        (lambda: weights(actions=18), "add --full_action_space"),
        (lambda: dict(list(weights().items())[1:]), "lacks network.0.weight"),
        (lambda: weights() | {"value.bias": torch.ones(1)}, "also has value.bias"),
        (lambda: weights() | {"network.0.weight": torch.ones(32, 1, 8, 8)}, r"\(32, 1, 8, 8\)"),
        (lambda: weights() | {"network.9.bias": torch.full([6], torch.nan)}, "not finite"),
        (lambda: {"a": weights(), "b": weights()}, "several networks"),
        (lambda: renamed("network", "layers"), "none of the layouts.*layers.0.weight"),
        (lambda: chain(*layers()), r"Python objects.*torch.save\(model.state_dict\(\)"),
        (collections.OrderedDict, "no tensors"),
    ],
)
def test_what_is_wrong_with_a_file_is_named_and_no_folder_is_made(tmp_path, content, message):
    torch.save(content(), tmp_path / "file")
    with pytest.raises(InputError, match=message):
        imported(tmp_path)
    assert os.listdir(tmp_path) == ["file"]


def test_a_files_code_is_never_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save(weights() | {"extra": MakesAFolder()}, tmp_path / "file")
    with pytest.raises(InputError, match="could run any code"):
        imported(tmp_path)
    assert os.listdir(tmp_path) == ["file"]


@pytest.mark.parametrize("save", [clean_rl, deep_rl, stable_baselines])
def test_a_cut_off_file_is_called_so(tmp_path, save):
    save(tmp_path / "file")
    os.truncate(tmp_path / "file", 3_000_000)
    with pytest.raises(InputError, match="cut off"):
        imported(tmp_path)


def test_a_sound_file_of_a_later_pickle_protocol_is_not_called_damaged(tmp_path):
    torch.save({"a": torch.zeros(2)}, tmp_path / "a.pth", pickle_protocol=4)
    with pytest.raises(InputError, match=r"pickle protocol .* torch\.save"):
        import_torch.main(
            [f"--checkpoint={tmp_path}/a.pth", "--env=Pong", f"--workdir={tmp_path}/r"]
        )


def test_an_imported_policy_starts_a_run_and_is_never_overwritten(tmp_path):
    clean_rl(tmp_path / "file")
    imported(tmp_path)
    flags = ["--env=Pong", "--total_steps=16", "--replay_capacity=100", "--eval_episodes=0"]
    dqn_atari.main([*flags, f"--init_from={tmp_path}/run", f"--workdir={tmp_path}/more"])
    assert summary(tmp_path / "more")["params_sha256"] == summary(tmp_path / "run")["params_sha256"]
    with pytest.raises(InputError, match="holds an imported policy"):
        dqn_atari.main([*flags, f"--workdir={tmp_path}/run"])
    with pytest.raises(InputError, match="not empty"):
        imported(tmp_path)
    flags += ["--dueling", f"--init_from={tmp_path}/run", f"--workdir={tmp_path}/other"]
    with pytest.raises(InputError, match="has another network"):
        dqn_atari.main(flags)
