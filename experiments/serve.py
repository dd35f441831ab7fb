"""python -m experiments.serve --run=DIR [--port=8000]

Serves a sequence policy to robots, in openpi's websocket protocol, until it is interrupted.
"""

import asyncio
import dataclasses
from collections.abc import Sequence

from agents.settings import Config, InputError, setting
from experiments.recipes.sequence.policy import load_policy
from experiments.recipes.sequence.served import Served
from experiments.recipes.sequence.settings import EXPERIMENT
from experiments.settings import entry, extras, flags
from experiments.storage import shared
from experiments.storage.run_folder import RunFolder


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Options(Config):
    run: str = setting("", "The folder of a run of experiments.sequence_policy.")
    checkpoint: str = setting("best", "best, latest or a step.")
    sentence_encoder: str = setting("", "The location of a copy of the run's sentence encoder.")
    host: str = setting("127.0.0.1", "The address to listen at. 0.0.0.0 lets other machines in.")
    port: int = setting(8000, "The port to listen at; 0 for any.", at_least=0, at_most=65_535)
    max_message_megabytes: float = setting(
        32.0, "A client that sends a larger message is disconnected.", above=0, at_most=2000
    )


def main(argv: Sequence[str]) -> None:
    options = flags.parse_into(_Options(), argv, __doc__)
    if not options.run:
        raise InputError("Say which run to serve: --run=DIR.")
    with shared.opened(options.run) as run:
        owner = RunFolder(run).stored_values()["experiment"]
    if owner != EXPERIMENT:
        raise InputError(
            f"{options.run} is from {owner}, and only a run of {EXPERIMENT} can be served. "
            "experiments.export writes this one for another runtime."
        )
    extras.require("serve")
    from experiments.serving import messages, server

    with server.reserved(options.host, options.port) as listener:
        served = Served(load_policy(options.run, options.checkpoint), options.sentence_encoder)
        limit = round(options.max_message_megabytes * 1e6)
        if (size := len(messages.pack(served.example))) > limit:
            raise InputError(
                f"An observation of this policy takes {size / 1e6:.3g} MB. Raise "
                "--max_message_megabytes above that."
            )
        served.connect()(served.example)  # Compiles the policy, so that no robot waits for that.
        print(served.describe())
        asyncio.run(server.run(listener, served.connect, served.metadata(), limit))


if __name__ == "__main__":
    entry.run(main)
