"""These need the torch extra and stable-baselines3, which `.ci/run` adds."""

import argparse
import collections
import functools
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest

from agents.settings import InputError
from envs.atari import AtariConfig
from envs.pool import Pool, training_seeds
from experiments import dqn_atari, export, import_torch
from experiments.recipes.dqn import trial
from experiments.runs import load_run
from tests.programs import summary
from tests.runtimes import q_values

torch = pytest.importorskip("torch")
nn = torch.nn

PONG = Path(__file__).parents[3] / "shared/data/torch_pong/DQN_PongNoFrameskip-v4_900.pth"


def layers(actions=6, hidden=32):
    torch.manual_seed(0)
    made = [nn.Conv2d(4, 32, 8, 4), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3)]
    made += [nn.Linear(3136, hidden), nn.Linear(hidden, actions)]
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


def stable_baselines(path, high=255, dtype=np.uint8, **options):
    baselines, gymnasium = map(pytest.importorskip, ("stable_baselines3", "gymnasium"))
    env = gymnasium.Env()
    env.observation_space = gymnasium.spaces.Box(0, high, (4, 84, 84), dtype)
    env.action_space = gymnasium.spaces.Discrete(6)
    options["features_extractor_kwargs"] = {"features_dim": 32}
    model = baselines.DQN("CnnPolicy", env, buffer_size=1, seed=0, policy_kwargs=options)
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


def imported(folder, *flags):
    paths = [f"--checkpoint={folder}/file", f"--workdir={folder}/run"]
    import_torch.main([*paths, "--env=Pong", "--trial_steps=0", *flags])
    return load_run(folder / "run")


def assert_same_values(run, network, seen):
    wanted = network(torch.from_numpy(seen)).detach().numpy()
    assert np.ptp(wanted, axis=0).min() > 1e-4 * np.abs(wanted).max()
    tolerance = 1e-5 * np.abs(wanted).max()
    np.testing.assert_allclose(run.q_values(run.params, seen), wanted, rtol=0, atol=tolerance)


@pytest.mark.parametrize("save", [clean_rl, deep_rl, stable_baselines])
def test_q_values_are_pytorchs_after_import_and_again_in_onnx(tmp_path, seen, save):
    wanted = save(tmp_path / "file")(torch.from_numpy(seen)).detach().numpy()
    assert np.ptp(wanted, axis=0).min() > 1e-3
    run = imported(tmp_path)
    np.testing.assert_allclose(run.q_values(run.params, seen), wanted, rtol=0, atol=1e-4)
    export.main([f"--run={tmp_path}/run", f"--output={tmp_path}/a.onnx"])
    in_onnx = q_values("onnx", tmp_path / "a.onnx")(seen)
    np.testing.assert_allclose(in_onnx, wanted, rtol=0, atol=1e-4)


@functools.cache
def weights(**options):
    return nn.ModuleDict({"network": chain(*layers(**options))}).state_dict()


def renamed(old, new):
    return {name.replace(old, new): tensor for name, tensor in weights().items()}


def unknown():
    return renamed("network", "layers")


def other():
    return {name: -tensor for name, tensor in unknown().items()}


def optimizer_state(kind, **options):
    network = chain(*layers())
    optimizer = kind(network.parameters(), **options)
    network(torch.ones(1, 4, 84, 84)).sum().backward()
    optimizer.step()
    return optimizer.state_dict()


def parts(state, *prefixes):
    return {name: tensor for name, tensor in state.items() if name.startswith(prefixes)}


def parameters(folder, content, *flags):
    """What the program would write, which is quicker to have than a folder."""
    torch.save(content, folder / "file")
    written = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(import_torch.imports, "write", lambda *given: written.append(given[2]))
        paths = [f"--checkpoint={folder}/file", f"--workdir={folder}/run"]
        import_torch.main([*paths, "--env=Pong", "--trial_steps=0", *flags])
    return written[0]["params"]


def assert_has_the_weights(params, tolerance=0.0):
    names = ("conv0", "conv1", "conv2", "hidden", "output")
    for name, index in zip(names, (0, 2, 4, 7, 9), strict=True):
        bias = weights()[f"network.{index}.bias"]
        np.testing.assert_allclose(params[name]["bias"], bias, rtol=tolerance, atol=tolerance)
    kernel = params["output"]["kernel"].T
    np.testing.assert_allclose(kernel, weights()["network.9.weight"], atol=tolerance)


VARIANTS = {
    "data parallel": lambda: renamed("network", "module.network"),
    "other keys": unknown,
    "keys that say nothing": lambda: dict(zip("qwertyuiop", weights().values(), strict=True)),
    "a list": lambda: list(weights().values()),
    "reversed": lambda: dict(reversed(unknown().items())),
    "target": lambda: {"target": weights(actions=2), "online": weights()},
    "only a target": lambda: {"target": weights(), "frames": torch.ones(2, 4, 84, 84)},
    "tgt": lambda: {"tgt_net": other(), "net": unknown()},
    "flat target": lambda: {f"target_{k}": v for k, v in other().items()} | unknown(),
    "known beside unknown": lambda: {"curiosity": other(), "q": weights()},
    "known in a flat agent": lambda: renamed("network", "q.network") | {"alpha": torch.ones(1)},
    "adam": lambda: {"optimizer": optimizer_state(torch.optim.Adam), "model": unknown()},
    "adagrad, merged": lambda: optimizer_state(torch.optim.Adagrad) | {"model": unknown()},
    "moments": lambda: [optimizer_state(torch.optim.SGD, momentum=0.9)["state"], unknown()],
    "records": lambda: {
        "agent": {"state": unknown(), "steps": torch.tensor(7), "seen": torch.eye(3).to_sparse()},
        "scores": (np.float64(21), np.arange(3), torch.ones(6)),
        "flags": argparse.Namespace(seed=1),
    },
    "in parts": lambda: {
        "head": parts(unknown(), "layers.7", "layers.9"),
        "torso": parts(unknown(), "layers.0", "layers.2", "layers.4"),
        "scores": torch.ones(6),
    },
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_ordinary_variants_give_the_same_network(tmp_path, variant):
    assert_has_the_weights(parameters(tmp_path, VARIANTS[variant]()))


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16, torch.double])
def test_any_precision_is_read(tmp_path, dtype):
    content = {name: tensor.to(dtype) for name, tensor in weights().items()}
    assert_has_the_weights(parameters(tmp_path, content), tolerance=4e-3)


def test_a_key_chooses_between_networks(tmp_path):
    content = {"agent": {"a": other(), "b": unknown()}}
    with pytest.raises(InputError, match=r"under agent.a, agent.b\. .* --key=agent.a"):
        parameters(tmp_path, content)
    with pytest.raises(InputError, match="--key=b names nothing"):
        parameters(tmp_path, content, "--key=b")
    assert_has_the_weights(parameters(tmp_path, content, "--key=agent.b"))


def dueling(order="hoHO", names="fc_a fc_v out_a out_v", width=32):
    """A state dict and its network. h and o are the advantage's layers, H and O the value's."""
    a, b, c, hidden, output = layers()
    made = {"h": hidden, "H": nn.Linear(3136, width), "o": output, "O": nn.Linear(width, 1)}
    names = dict(zip("hHoO", names.split(), strict=True))
    torso = chain(a, b, c, hidden, output)[:7]
    module = nn.ModuleDict({"torso": torso} | {names[each]: made[each] for each in order})

    def network(seen):
        features = torso(seen / 255)
        advantage = output(hidden(features).relu())
        value = made["O"](made["H" if "H" in order else "h"](features).relu())
        return value + advantage - advantage.mean(1, keepdim=True)

    return module.state_dict(), network


@pytest.mark.parametrize(
    "options",
    [
        {"order": "HOho", "names": "fc3 fc1 fc4 fc2"},
        {"order": "hHOo", "names": "fcAdv fcVal advantage value"},
        {"order": "hOo", "names": "fc unused head1 head2"},
        {"order": "HhoO", "names": "fc2 fc1 fc3 fc4", "width": 48},
    ],
    ids=["by order", "by name", "one hidden layer", "by width"],
)
def test_a_dueling_networks_values_are_pytorchs(tmp_path, seen, options):
    state, network = dueling(**options)
    torch.save(state, tmp_path / "file")
    assert_same_values(imported(tmp_path), network, seen)


def test_a_layer_may_have_no_bias(tmp_path):
    content = {name: tensor for name, tensor in unknown().items() if name != "layers.2.bias"}
    assert parameters(tmp_path, content)["conv1"]["bias"].tolist() == [0] * 64


@pytest.mark.parametrize(("low", "high"), [(0, 255), (-1, 1)])
def test_the_inputs_scale_is_folded_into_the_first_layer(tmp_path, seen, low, high):
    network = chain(*layers())
    torch.save(network.state_dict(), tmp_path / "file")
    run = imported(tmp_path, f"--input_range={low},{high}")
    assert_same_values(run, lambda pixels: network(low + pixels / 255 * (high - low)), seen)


@pytest.mark.parametrize(("high", "dtype"), [(255, np.uint8), (1, np.float32)])
def test_stable_baselines_says_what_its_network_saw(tmp_path, seen, high, dtype):
    network = stable_baselines(tmp_path / "file", high, dtype, normalize_images=False)
    assert_same_values(imported(tmp_path), lambda pixels: network(pixels / 255 * high), seen)


def test_bounds_that_do_not_give_the_scale_are_refused(tmp_path):
    stable_baselines(tmp_path / "file", np.inf, np.float32, normalize_images=False)
    with pytest.raises(InputError, match=r"observations of 0 to inf.* Give --input_range"):
        imported(tmp_path)


@pytest.mark.parametrize("typed", ["255", "1,0", "0,1,2"])
def test_a_range_is_black_and_white(tmp_path, typed):
    with pytest.raises(InputError, match="values of black and white"):
        imported(tmp_path, f"--input_range={typed}")


@pytest.mark.parametrize("flag", ["--colour", "--frame_stack=2", "--frame_size=64"])
def test_frames_that_the_network_cannot_take_are_refused(tmp_path, flag):
    with pytest.raises(InputError, match="Leave out --colour"):
        imported(tmp_path, flag)


def test_a_policy_that_plays_no_better_than_chance_is_not_imported(tmp_path):
    clean_rl(tmp_path / "file")
    with pytest.raises(InputError, match=r"no better than chance.* --input_range=0,255"):
        imported(tmp_path, "--trial_steps=20")
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_beating_chance_takes_more_than_luck_or_one_key():
    assert trial.Trial(1000, score=5, random_mean=1, random_best=4, one_action=False).beats_chance
    assert not trial.Trial(1000, 3, 1, 4, one_action=False).beats_chance
    assert not trial.Trial(1000, 5, 1, 4, one_action=True).beats_chance


@pytest.mark.skipif(not PONG.is_file(), reason="../shared/data is absent")
def test_a_public_policy_beats_chance(tmp_path, capsys):
    imported(tmp_path, f"--checkpoint={PONG}", "--trial_steps=200")
    assert "In 4 episodes of up to 200 steps it scores" in capsys.readouterr().out


def test_a_file_saved_on_a_gpu_opens_on_a_cpu(tmp_path, monkeypatch):
    # This tag is all that a GPU leaves in a file.
    monkeypatch.setattr(torch.serialization, "location_tag", lambda _: "cuda:0")
    torch.save(weights(), tmp_path / "file")
    assert b"cuda:0" in (tmp_path / "file").read_bytes()
    bias = imported(tmp_path).params["params"]["output"]["bias"]
    np.testing.assert_array_equal(bias, weights()["network.9.bias"])


def changed(convert):
    return unknown() | {"layers.7.weight": convert(unknown()["layers.7.weight"])}


def added(**shapes):
    return unknown() | {f"{name}.weight": torch.ones(shape) for name, shape in shapes.items()}


REFUSALS = [
    (lambda: weights(actions=4), "has 4 actions, and Pong has 6"),
    (lambda: weights(actions=18), "add --full_action_space"),
    (lambda: weights(actions=306), "distributional head, here of 51 atoms"),
    (lambda: dict(list(weights().items())[1:]), "no Nature DQN.*It has network.2.weight"),
    (lambda: weights() | {"value.bias": torch.ones(1)}, "also has value.bias"),
    (lambda: weights() | {"network.0.weight": torch.ones(32, 1, 8, 8)}, r"\(32, 1, 8, 8\)"),
    (lambda: weights() | {"network.9.bias": torch.full([6], torch.nan)}, "not finite"),
    (lambda: {"a": weights(), "b": weights()}, "several networks"),
    (lambda: added(conv=(64, 64, 3, 3)), r"its convolutions are .* conv.weight"),
    (lambda: added(deeper=(32, 32)), r"its dense layers are .* deeper.weight"),
    (lambda: changed(lambda _: torch.ones(32, 7744)), r"dense layers are .*\(32, 7744\)"),
    (lambda: added(value=(2, 32)), "value is one number"),
    (lambda: added(critic=(1, 32)), "actor-critic's heads"),
    (lambda: added(action_net=(6, 32)), "actor-critic policy"),
    (lambda: added(**{"layers.9": (6, 16), "value": (1, 16)}), "which half each reads"),
    (lambda: dueling("hHoO", "fc1 fc2 adv val")[0], "ambiguous: either fc1.weight or fc2.weight"),
    (lambda: added(prelu=(32,)), "also has prelu.weight"),
    (lambda: unknown() | nn.BatchNorm2d(32).state_dict(), "looks like normalisation"),
    (lambda: unknown() | {"layers.9.weight_sigma": torch.ones(6, 32)}, "looks like noisy layers"),
    (lambda: changed(lambda w: (w * 100).char()), r"7.weight holds integers \(torch.int8"),
    (lambda: changed(lambda w: w.cfloat()), "7.weight holds complex numbers"),
    (lambda: changed(torch.Tensor.to_sparse), "7.weight is sparse"),
    (lambda: changed(lambda w: w.to("meta")), "7.weight is a meta tensor"),
    (lambda: chain(*layers()), r"Python objects.*torch.save\(model.state_dict\(\)"),
    (collections.OrderedDict, "no tensors"),
]


@pytest.mark.parametrize(("content", "message"), REFUSALS, ids=[each for _, each in REFUSALS])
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
    os.truncate(tmp_path / "file", 300_000)
    with pytest.raises(InputError, match="cut off"):
        imported(tmp_path)


@pytest.mark.parametrize("where", ["plain", "the outer zip", "the inner zip"])
def test_a_flipped_bit_fails_a_checksum(tmp_path, where):
    path = tmp_path / "file"
    (stable_baselines if where == "the outer zip" else clean_rl)(path)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    if where == "the inner zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("policy.pth", data)
    with pytest.raises(InputError, match="a zip checksum failed"):
        imported(tmp_path)


def test_a_file_saved_without_checksums_opens(tmp_path):
    torch.serialization.set_crc32_options(False)
    try:
        assert_has_the_weights(parameters(tmp_path, weights()))
    finally:
        torch.serialization.set_crc32_options(True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS pointer"),
        ("\n\n<!DOCTYPE html>\n<html>", "a web page"),
    ],
)
def test_what_was_downloaded_in_place_of_a_file_is_named(tmp_path, text, message):
    (tmp_path / "file").write_text(text)
    with pytest.raises(InputError, match=message):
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
    flags += ["--hidden_size=32"]
    dqn_atari.main([*flags, f"--init_from={tmp_path}/run", f"--workdir={tmp_path}/more"])
    assert summary(tmp_path / "more")["params_sha256"] == summary(tmp_path / "run")["params_sha256"]
    with pytest.raises(InputError, match="holds an imported policy"):
        dqn_atari.main([*flags, f"--workdir={tmp_path}/run"])
    with pytest.raises(InputError, match="not empty"):
        imported(tmp_path)
    flags += ["--dueling", f"--init_from={tmp_path}/run", f"--workdir={tmp_path}/other"]
    with pytest.raises(InputError, match="has another network"):
        dqn_atari.main(flags)
