"""Runs a study of the option keyboard. docs/keyboard.md describes each."""

from experiments.recipes.keyboard.program import PROGRAM

main = PROGRAM.main

if __name__ == "__main__":
    main()
