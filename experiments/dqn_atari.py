"""Trains an agent of the DQN family, or PQN, on an Atari game."""

from experiments.recipes.dqn import presets
from experiments.recipes.dqn.task import QLearning
from experiments.runtime import entry, program

PROGRAM = program.Training("dqn_atari", presets.ATARI, QLearning)
main = PROGRAM.main

if __name__ == "__main__":
    entry.run(main)
