"""The machine's NVIDIA cards, as the driver lists them, whether or not JAX can use them."""

import os
import shutil
import subprocess


def find(given: str = "") -> list[str]:
    """Those `given`, or else those that this process may use."""
    names = given.strip() or os.environ.get("CUDA_VISIBLE_DEVICES")
    listed = query("index") if names is None else names.replace(",", " ").split()
    return [name for name in listed if name.lower() not in ("none", "-1")]


def least_memory() -> int:
    """The bytes of the smallest card, or 0 if that is not known."""
    return min((int(x) << 20 for x in query("memory.total") if x.isdecimal()), default=0)


def query(field: str) -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader,nounits"]
    found = subprocess.run(command, capture_output=True, text=True)
    return [] if found.returncode else [line.strip() for line in found.stdout.splitlines()]
