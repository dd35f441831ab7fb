"""Trains an agent of the DQN family, or PQN, on an Atari game."""

from collections.abc import Sequence

from experiments.q_learning import presets
from experiments.q_learning.task import QLearning
from experiments.runtime import program


def main(argv: Sequence[str]) -> None:
    program.train("dqn_atari", presets.ATARI, QLearning, argv)


if __name__ == "__main__":
    program.run(main)
