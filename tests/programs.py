"""Runs the commands, and reads what they leave."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# For commands that must compile as this process does. They load no TensorFlow.
TRAINING_ENV = {}

IN_CI = [pytest.mark.slow, pytest.mark.ci]

TINY_CARTPOLE = (
    "--total_steps=1200 --num_envs=4 --hidden_size=16 --batch_size=16 --learning_starts=100 "
    "--update_period=8 --replay_capacity=300 --log_every=100 --checkpoint_every=400 "
    "--eval_every=400 --eval_episodes=2 --anneal_steps=1200 --n_step=5 --nodueling"
).split()
TINY_PONG = (
    "--env=Pong --preset=pqn --network=compact --normalization=feature_map --subtract_background "
    "--overlap --learning_rate_end=0.05 --total_steps=200 --num_envs=2 --rollout_length=8 "
    "--batch_size=16 --hidden_size=16 --log_every=100 --eval_episodes=1 --max_episode_steps=60 "
    "--anneal_steps=200"
).split()
TINY_ARENA = "--arena_size=4 --num_objects=4 --hidden_sizes=32".split()
TINY_KEYBOARD = [
    *TINY_ARENA,
    *"--study=keyboard --num_seeds=2 --keyboard_episodes=2000 --keyboard_steps=10".split(),
    *"--learning_rate=3e-3 --policy_weights=1,0;0,1;1,-1;-1,1;1,1 --eval_episodes=200".split(),
    *"--max_episode_steps=10 --log_every=2000 --checkpoint_every=8000".split(),
]
TINY_ATARI_KEYBOARD = (
    "--study=atari --total_steps=200 --num_envs=2 --policy_shares=1,1 --hidden_size=4 "
    "--batch_size=8 --learning_starts=50 --replay_capacity=100 --max_episode_steps=90 "
    "--eval_episodes=2 --log_every=100 --checkpoint_every=100"
).split()
TINY_SEQUENCE = (
    "--preset=small --width=16 --layers=1 --heads=2 --head_size=8 --frame_tokens=2 --batch_size=4 "
    "--window=3 --image_size=16 --total_steps=240 --log_every=60 --checkpoint_every=120 "
    "--anneal_steps=240 --accuracy_steps=8"
).split()


# A name that any careless quoting would change.
AWKWARD = """it's  a "$HOME" `x` <b>;é"""


def launch(module, *flags):
    return start(module, *flags, package="launch")


def start(module, *flags, package="experiments", **options):
    command = [sys.executable, "-m", f"{package}.{module}", *map(str, flags)]
    pipe = subprocess.PIPE
    if module.startswith("dqn") or package == "launch":
        options["env"] = {**options.get("env", os.environ), **TRAINING_ENV}
    return subprocess.Popen(command, cwd=ROOT, stdout=pipe, stderr=pipe, text=True, **options)


def python(code, *arguments):
    """What `code` prints in a fresh interpreter."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)


def summary(run):
    return json.loads((run / "summary.json").read_text())


def metrics(run):
    """Every line, without what depends on the clock."""
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [{k: v for k, v in line.items() if "second" not in k} for line in lines]


def outcome(run):
    """What must not depend on interruptions."""
    keys = ("steps", "updates", "params_sha256", "eval_return", "best_step")
    return {key: summary(run)[key] for key in keys}, metrics(run)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder): path.read_bytes() for path in files}
