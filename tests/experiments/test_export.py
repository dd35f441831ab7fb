import json
import shutil
import zipfile

import onnx
import pytest

from agents.settings import InputError
from experiments import export
from experiments.formats import exporting
from tests.programs import ROOT, contents, python, summary
from tests.runtimes import FORMATS


@pytest.fixture(scope="module")
def exports(pong_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    paths = {format: folder / f"pong.{format}" for format in FORMATS}
    for path in paths.values():
        export.main([f"--run={pong_run}", f"--output={path}"])
    return paths


def test_each_format_says_how_to_run_it(exports, pong_run):
    texts = [
        (exports["saved_model"] / "assets.extra/metadata.json").read_text(),
        onnx.load(exports["onnx"]).metadata_props[0].value,
        zipfile.Path(exports["tflite"], "metadata.json").read_text(),
    ]
    for text, divided in zip(texts, (False, True, False), strict=True):
        metadata = json.loads(text)
        assert (metadata["env"], metadata["step"]) == ("Pong", 200)
        assert metadata["action_meanings"] == "NOOP FIRE RIGHT LEFT RIGHTFIRE LEFTFIRE".split()
        assert metadata["params_sha256"] == summary(pong_run)["params_sha256"]
        assert ("Divide by 255" in metadata["preprocessing"]) == divided


def test_onnx_has_the_interface_of_a_pytorch_dqn(exports):
    model = onnx.load(exports["onnx"])
    declared = [*model.graph.input, *model.graph.output]
    assert [onnx.helper.printable_value_info(each) for each in declared] == [
        "%input[FLOAT, batchx4x84x84]",
        "%output[FLOAT, batchx6]",
    ]
    assert (model.opset_import[0].version, model.ir_version) == (11, 6)


def test_a_saved_model_is_for_cpu_cuda_and_tpu(exports):
    graph = (exports["saved_model"] / "saved_model.pb").read_bytes()
    assert b"\x12\x03CPU\x12\x04CUDA\x12\x03TPU" in graph


@pytest.mark.slow
def test_the_example_plays_each_format_alike_without_jax(cartpole_run, tmp_path):
    paths = [tmp_path / f"a.{format}" for format in FORMATS]
    for path in paths:
        export.main([f"--run={cartpole_run}", f"--output={path}"])
    code = """
import runpy, sys
sys.modules.update(jax=None, jaxlib=None, agents=None, envs=None, experiments=None)
script, *paths = sys.argv[1:]
for sys.argv[1:] in ([path] for path in paths):
    runpy.run_path(script)
"""
    lines = python(code, ROOT / "examples/play_exported.py", *paths).splitlines()
    scores = [line for line in lines if line.startswith("Scores")]
    assert len(scores) == 3
    assert len(set(scores)) == 1


def test_an_export_is_replaced_only_when_asked(cartpole_run, tmp_path, capsys):
    flags = [f"--run={cartpole_run}", "--format=saved_model", f"--output={tmp_path}/model"]
    export.main([*flags, "--checkpoint=800"])
    before = contents(tmp_path)
    with pytest.raises(InputError, match="Add --overwrite"):
        export.main(flags)
    assert contents(tmp_path) == before
    export.main([*flags, "--checkpoint=latest", "--overwrite"])
    assert "from step 1,200. Largest difference from JAX" in capsys.readouterr().out
    assert json.loads((tmp_path / "model/assets.extra/metadata.json").read_text())["step"] == 1200


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--format=saved_model --overwrite --output={}", "is no SavedModel"),
        ("--format=onnx --overwrite --output={}", "is a folder"),
        ("--format=onxx --output={}/a", "Did you mean onnx"),
        ("--format=tflite --output={}/a.onnx", "does not fit the name"),
        ("--output={}/a.onnx --opset=9", "--opset must be from 11"),
        ("--output={}/a.tflite --opset=13", "--opset is for --format=onnx"),
    ],
)
def test_mistakes_are_named_and_touch_nothing(cartpole_run, tmp_path, flags, message):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(InputError, match=message):
        export.main([f"--run={cartpole_run}", *flags.format(tmp_path).split()])
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


@pytest.mark.parametrize("format", FORMATS)
def test_overwrite_takes_a_moved_export_and_nothing_of_the_users(exports, tmp_path, format):
    path, is_folder = tmp_path / "moved", format == "saved_model"
    (shutil.copytree if is_folder else shutil.copy)(exports[format], path)
    exporting.check_request(format, path, overwrite=True, opset=None)
    (path / "assets.extra/notes.md" if is_folder else path).write_text("mine")
    with pytest.raises(InputError, match="not known to be qdeck's own"):
        exporting.check_request(format, path, overwrite=True, opset=None)
