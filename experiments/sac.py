"""Trains SAC, or CrossQ, on any environment with continuous actions."""

from experiments.recipes.actor_critic.sac import PROGRAM

main = PROGRAM.main

if __name__ == "__main__":
    main()
