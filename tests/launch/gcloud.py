"""A stand-in for gcloud's TPU commands. Each worker is a folder in $POD, which is its home.

It takes only flags that gcloud's reference lists for `compute tpus tpu-vm ssh`, `scp` and
`describe`, and like gcloud and ssh it gives a command to the worker's shell as one string.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path


def main():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    commands = parser.add_subparsers(dest="name", required=True)
    for name, own in {
        "describe": ["tpu", "--format"],
        "scp": ["source", "destination", "--worker"],
        "ssh": ["tpu", "--worker", "--ssh-flag", "--command"],
    }.items():
        command = commands.add_parser(name, allow_abbrev=False)
        command.add_argument("--quiet", action="store_true")
        for argument in (*own, "--zone", "--project"):
            command.add_argument(argument)
    assert sys.argv[1:4] == ["compute", "tpus", "tpu-vm"]
    given, homes = parser.parse_args(sys.argv[4:]), sorted(Path(os.environ["POD"]).iterdir())
    if given.name == "describe":
        endpoints = [{"ipAddress": "127.0.0.1"} for _ in homes]
        print(json.dumps({"state": "READY", "networkEndpoints": endpoints}))
        return 0
    homes = homes if given.worker == "all" else [homes[int(given.worker or 0)]]
    if given.name == "scp":
        for home in homes:
            shutil.copy(given.source, home / given.destination.partition(":")[2])
        return 0
    shells = [
        subprocess.Popen(["bash", "-c", given.command], cwd=home, env=os.environ | {"HOME": home})
        for home in homes
    ]
    return max(shell.wait() for shell in shells)


if __name__ == "__main__":
    sys.exit(main())
