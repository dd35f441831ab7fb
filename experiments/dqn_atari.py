"""Trains an agent of the DQN family, or PQN, on an Atari game."""

from experiments.recipes.dqn import programs

PROGRAM = programs.ATARI
main = PROGRAM.main

if __name__ == "__main__":
    main()
