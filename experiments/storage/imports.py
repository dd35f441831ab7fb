"""Run folders for policies that were trained outside the loop."""

from pathlib import Path

from agents.settings import InputError
from agents.types import Tree
from experiments.settings.config import Settings
from experiments.storage import arrays
from experiments.storage.checkpoints import Checkpoints
from experiments.storage.outputs import drafted
from experiments.storage.run_folder import RunFolder


def check_empty(path: Path, remedy: str) -> None:
    if path.exists() and (path.is_file() or any(path.iterdir())):
        raise InputError(f"{path} exists and is not empty. {remedy}")


def write(path: Path, settings: Settings, policy: Tree, origin: dict[str, str]) -> None:
    """Writes a finished run of 0 steps, which can be loaded and exported but not resumed."""
    with drafted(path, replace_folder=True) as draft:
        Checkpoints(draft).save_policy(policy)
        folder = RunFolder(draft)
        folder.begin(settings, inputs={})
        folder.finish({"steps": 0, "params_sha256": arrays.sha256(policy), "imported": origin})
