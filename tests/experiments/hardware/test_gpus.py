import os

import jax
import pytest

from experiments.hardware import devices, gpus

NVIDIA_SMI = """#!/bin/sh
case "$1" in
    *index) printf '0\\n1\\n';;
    *name) printf 'NVIDIA A40\\nNVIDIA A10\\n';;
    *memory.total) printf '46068\\n23028\\n';;
esac
"""


@pytest.fixture(autouse=True)
def _two_cards(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text(NVIDIA_SMI)
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def test_the_driver_lists_the_cards():
    assert (gpus.find(), gpus.least_memory()) == (["0", "1"], 23028 * 2**20)


@pytest.mark.parametrize(
    ("platforms", "visible", "warns"), [(None, "1", True), ("cpu", "1", False), (None, "", False)]
)
def test_a_card_that_jax_cannot_use_gets_the_install_command(
    platforms, visible, warns, monkeypatch, caplog
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    monkeypatch.setattr(type(jax.config), "jax_platforms", platforms)
    devices.warn_of_unused_gpu()
    assert ("NVIDIA A40" in caplog.text and "-e '.[cuda]'" in caplog.text) == warns
