"""Trains an agent of the DQN family, or PQN, on any environment with discrete actions."""

from experiments.recipes.dqn import programs

PROGRAM = programs.ANY
main = PROGRAM.main

if __name__ == "__main__":
    main()
