"""examples/tour.ipynb, in a real Jupyter kernel."""

import base64
import io
import re

import imageio.v3 as imageio
import nbformat
import numpy as np
import onnxruntime
import pytest
from nbclient import NotebookClient

from tests.programs import ROOT, metrics, summary

TOUR = ROOT / "examples/tour.ipynb"


def test_the_notebook_is_valid_and_stored_without_outputs_and_its_links_lead_somewhere():
    notebook = nbformat.read(TOUR, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    links = re.findall(r"\]\((\S+)\)", " ".join(cell.source for cell in notebook.cells))
    assert links
    assert [link for link in links if not (TOUR.parent / link).is_file()] == []


@pytest.mark.slow
def test_the_tour_learns_and_shows_what_it_says(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    # EnvPool has set it in this process, and the kernel would then show no figure of pyplot's.
    monkeypatch.delenv("MPLBACKEND", raising=False)
    # A user's own kernel of the same name would have another Python.
    for name in ("JUPYTER_DATA_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path / "jupyter"))
    notebook, runs = nbformat.read(TOUR, as_version=4), tmp_path / "runs/tour"
    NotebookClient(notebook, startup_timeout=600).execute(cwd=str(tmp_path))
    nbformat.write(notebook, tmp_path / TOUR.name)
    outputs = {cell.id: cell.get("outputs") for cell in notebook.cells}

    def shown(cell, kind):
        (data,) = (each.data[kind] for each in outputs[cell] if kind in each.get("data", ()))
        return data

    def printed(cell):
        return "".join(each.text for each in outputs[cell] if each.get("name") == "stdout")

    # Random play scores about 22, and the limit is 500.
    assert float(shown("train", "text/plain")) > 300
    assert float(printed("video").split()[-1]) > 300
    assert len(scores := summary(runs / "seeds")["seed_returns"]) == 8
    assert np.median(scores) > 400

    for cell in ("plot", "q-values", "seeds", "vary"):
        pixels = imageio.imread(base64.b64decode(shown(cell, "image/png")))[..., :3]
        # Text and axes are grey, and data has a colour.
        assert (np.ptp(pixels, axis=-1) > 50).sum() > 300
    video = re.search(r'data:video/mp4;base64,([^"]+)', shown("video", "text/html"))[1]
    frames = imageio.imiter(io.BytesIO(base64.b64decode(video)), plugin="FFMPEG", extension=".mp4")
    assert sum(1 for _ in frames) > 200

    assert float(printed("export").split()[-1]) < 1e-3
    falling = np.float32([[0, 0, -0.05, -0.5], [0, 0, 0.05, 0.5]])
    (q_values,) = onnxruntime.InferenceSession(runs / "cartpole.onnx").run(None, {"input": falling})
    assert q_values.argmax(axis=1).tolist() == [0, 1]

    # A reward of 1 for ever is worth 1 / (1 − 0.99).
    free, held = (float(line.split()[-1]) for line in printed("compare").splitlines())
    assert 80 < free < 110
    assert 0 < held < 0.8 * free
    sizes = metrics(runs / "penalty")[-1]["seeds"]["mean_square_q"]
    assert max(sizes[4:]) < min(sizes[:4]) / 2
