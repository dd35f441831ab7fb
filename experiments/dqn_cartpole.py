"""Trains an agent of the DQN family, or PQN, on CartPole."""

from experiments.recipes.dqn import programs

PROGRAM = programs.CARTPOLE
main = PROGRAM.main

if __name__ == "__main__":
    main()
