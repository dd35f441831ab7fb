"""Trains BC, CQL, IQL, a Decision Transformer or your own agent from a data set."""

from experiments.recipes.offline.program import PROGRAM

main = PROGRAM.main

if __name__ == "__main__":
    main()
