"""Trains RT-1's sequence policy on demonstrations. docs/sequence.md describes each task."""

from experiments.recipes.sequence.program import PROGRAM

main = PROGRAM.main

if __name__ == "__main__":
    main()
