"""Trains PPO on any environment: with continuous, discrete, multi-discrete or masked actions."""

from experiments.recipes.actor_critic.ppo import PROGRAM

main = PROGRAM.main

if __name__ == "__main__":
    main()
