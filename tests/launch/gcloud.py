"""A stand-in for gcloud's TPU commands. Each worker is a folder in $POD, which is its home.

It takes only flags that gcloud's reference lists for `compute tpus tpu-vm ssh`, `scp` and
`describe`, and like gcloud and ssh it gives a command to the worker's shell as one string.

$NETWORKS is the number of the TPU's networks. $ROUTE is the flag without which ssh and scp cannot
reach a private TPU. The ssh agent lacks the key.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path


def node(workers, networks, private):
    access = {} if private else {"accessConfig": {"externalIp": "127.0.0.1"}}
    endpoints = [
        {"ipAddress": f"127.0.{network}.{worker + 1}", **access}
        for worker in range(workers)
        for network in range(networks)
    ]
    configs = {"networkConfigs": [{}] * networks} if networks > 1 else {"networkConfig": {}}
    return {"state": "READY", "networkEndpoints": endpoints, **configs}


def main():
    words = sys.argv[1:]
    alpha = words[0] == "alpha" and words.pop(0)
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
        if name != "describe":
            routes = command.add_mutually_exclusive_group()
            routes.add_argument("--internal-ip", action="store_true")
            if alpha:
                routes.add_argument("--tunnel-through-iap", action="store_true")
    assert words[:3] == ["compute", "tpus", "tpu-vm"]
    given, homes = parser.parse_args(words[3:]), sorted(Path(os.environ["POD"]).iterdir())
    route = os.environ.get("ROUTE")
    if given.name == "describe":
        print(json.dumps(node(len(homes), int(os.environ.get("NETWORKS", 1)), private=bool(route))))
        return 0
    if route and route not in words:
        return "ssh: connect to host port 22: Connection timed out"
    homes = homes if given.worker == "all" else [homes[int(given.worker or 0)]]
    if given.name == "scp":
        if len(homes) > 1:
            return "ERROR: SSH Key is not present in the SSH agent."
        shutil.copy(given.source, homes[0] / given.destination.partition(":")[2])
        return 0
    shells = [
        subprocess.Popen(["bash", "-c", given.command], cwd=home, env=os.environ | {"HOME": home})
        for home in homes
    ]
    return max(shell.wait() for shell in shells)


if __name__ == "__main__":
    sys.exit(main())
