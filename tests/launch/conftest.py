import sys

import gymnasium
import pytest

from tests.launch import own_code
from tests.programs import ROOT


@pytest.fixture
def own(tmp_path, monkeypatch):
    """A researcher's folder and its commit. What a test imports from it is then forgotten."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.chdir(tmp_path)

    def forget():
        gymnasium.registry.pop("Maze-v0", None)
        for name in ("maze", "parts", "parts.nets", "parts.sizes"):
            sys.modules.pop(name, None)

    forget()
    yield own_code.write(tmp_path)
    forget()
