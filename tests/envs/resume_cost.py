"""python -m tests.envs.resume_cost [GAME]

What new generations of Atari emulators cost in processor time, under random play.
"""

import sys
import time

import numpy as np

from envs.atari import AtariConfig
from envs.generations import Generations
from envs.seeds import training_seeds

ENVS, ROUNDS, ACTIONS = 16, 10, 30


def main(game="Breakout"):
    config, rng = AtariConfig(env=game), np.random.default_rng(0)
    config.make([0]).close()

    def opened(ages):
        pools = Generations(config, lambda _: training_seeds(0, ENVS), ages)
        return [pools, pools.open(newest=-1), 0.0]

    start = time.process_time()
    batches = [opened(np.arange(ENVS) % count) for count in (1, 2)]
    making = (time.process_time() - start) / 2
    # Both play the same games, and take turns.
    for actions in rng.integers(config.spec().num_actions, size=(ROUNDS, ACTIONS, ENVS)):
        for batch in batches:
            pools, start = batch[0], time.process_time()
            for action in actions:
                pools.send(action)
                batch[1] = pools.receive(batch[1])
            batch[2] += time.process_time() - start
    one, two = (batch[2] / ROUNDS / ACTIONS for batch in batches)
    print(f"making an emulator: {making / ENVS:.3f} s, or {making / one:.0f} of its steps")
    print(f"a step of {ENVS} games: {one * 1e3:.2f} ms in one pool, {two * 1e3:.2f} ms in two")


if __name__ == "__main__":
    main(*sys.argv[1:])
