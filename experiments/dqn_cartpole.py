"""Trains an agent of the DQN family, or PQN, on CartPole."""

from experiments.recipes.dqn import presets
from experiments.recipes.dqn.task import QLearning
from experiments.runtime import entry, program

PROGRAM = program.Training("dqn_cartpole", presets.CARTPOLE, QLearning)
main = PROGRAM.main

if __name__ == "__main__":
    entry.run(main)
