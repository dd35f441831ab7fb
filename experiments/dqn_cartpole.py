"""Trains an agent of the DQN family, or PQN, on CartPole."""

from collections.abc import Sequence

from experiments.q_learning import presets
from experiments.q_learning.task import QLearning
from experiments.runtime import program


def main(argv: Sequence[str]) -> None:
    program.train("dqn_cartpole", presets.CARTPOLE, QLearning, argv)


if __name__ == "__main__":
    program.run(main)
