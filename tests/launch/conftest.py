import pytest

from tests.launch import own_code
from tests.programs import ROOT


@pytest.fixture
def own(tmp_path, monkeypatch):
    """A researcher's folder and its commit."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.chdir(tmp_path)
    return own_code.write(tmp_path)
