"""A researcher's folder. The experiment has no `main()`, and imports one module only when used."""

import shutil
import subprocess

from tests.programs import AWKWARD, ROOT

TINY = (
    "--total_steps=40 --num_envs=2 --learning_starts=20 --batch_size=4 --replay_capacity=50 "
    "--eval_episodes=1 --max_episode_steps=5"
).split()
FILES = {
    "mine.py": """
import dataclasses
from agents.dqn import DQN, DQNConfig
from experiments.runs import Experiment

@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(DQNConfig):
    widths: tuple[int, ...] = (4,)
    spare: int = 0

def make_agent(config, env):
    from parts.nets import network
    return DQN(config, network(config.widths, env))

EXPERIMENT = Experiment("mine", config=Config(), make_agent=make_agent)
""",
    "parts/nets.py": """
import flax.linen as nn
from . import sizes

def network(widths, env):
    widths = [sizes.SCALE * width for width in widths]
    return nn.Sequential([env.flatten, *map(nn.Dense, widths), nn.Dense(env.num_actions)])
""",
    "parts/sizes.py": "SCALE = 2\n",
    "unrelated.py": "",
}


def write(parent):
    """Returns the folder, which is a git repository, and its commit."""
    folder = parent / f"[1] {AWKWARD}"
    (folder / "parts").mkdir(parents=True)
    for name, text in FILES.items():
        (folder / name).write_text(text)
    shutil.copy(ROOT / "examples/maze.py", folder)
    script = "git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm a"
    commit = subprocess.check_output(f"{script}; git rev-parse HEAD", shell=True, cwd=folder)
    return folder, commit.decode().strip()
