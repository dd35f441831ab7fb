"""Trains an agent of the DQN family, or PQN, on an Atari game."""

from experiments.q_learning import presets
from experiments.q_learning.task import QLearning
from experiments.runtime import entry, program

PROGRAM = program.Training("dqn_atari", presets.ATARI, QLearning)
main = PROGRAM.main

if __name__ == "__main__":
    entry.run(main)
