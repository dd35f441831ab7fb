import pytest

from agents.settings import InputError
from envs.catalog import AtariConfig, EnvPoolConfig, GymnasiumConfig, find


@pytest.mark.parametrize(
    ("typed", "family", "stored"),
    [
        ("ms_pacman", AtariConfig, "MsPacman"),
        ("Pong-v5", AtariConfig, "Pong"),
        ("Blackjack", AtariConfig, "Blackjack"),
        ("Blackjack-v1", EnvPoolConfig, "Blackjack-v1"),
        (" acrobot ", EnvPoolConfig, "Acrobot-v1"),
        ("CartPole", EnvPoolConfig, "CartPole-v1"),
        ("CartPole-v0", EnvPoolConfig, "CartPole-v0"),
        ("minigrid-empty-6x6", EnvPoolConfig, "MiniGrid-Empty-6x6-v0"),
        ("Jumanji/Snake-v1", EnvPoolConfig, "Snake-v1"),
        ("Gymnasium:Taxi-v4", GymnasiumConfig, "gymnasium:Taxi-v4"),
        ("gymnasium:./maze.py:my/Maze-v0", GymnasiumConfig, "gymnasium:maze.py:my/Maze-v0"),
    ],
)
def test_a_name_finds_its_family_and_is_stored_in_one_spelling(typed, family, stored):
    config = find(typed)
    assert (type(config), config.env) == (family, stored)
    assert find(stored) == config


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("Acrobat", r"Did you mean Acrobot-v1\?"),
        ("Acrobot-v7", r"Did you mean Acrobot-v1\?"),
        ("Brekout", r"Did you mean Breakout\?"),
        ("MiniGrid-Empty", "MiniGrid-Empty-6x6-v0"),
        ("GymV26Environment-v0", "Did you mean gymnasium:GymV26Environment-v0"),
        ("maze:Maze-v7", "--env=gymnasium:maze:Maze-v7"),
        ("zzzz", "Name an Atari game"),
        ("Breakout-MinAtar", "write --env=gymnax:Breakout-MinAtar"),
        ("Sudoku-v0", r"must be \[27\]"),
        ("TicTacToe-v1", "several players"),
        ("MultiDuel-v1", "several players"),
        ("gymnasium:", "gymnasium:MODULE:ID"),
        ("gymnasium:maze.py", "gymnasium:MODULE:ID"),
        ("gymnasium:acrobot", r"Did you mean --env=gymnasium:Acrobot-v1\?"),
        ("gymnasium:Pong", r"Did you mean --env=Pong\?"),
    ],
)
def test_what_cannot_be_played_is_refused_with_the_cause(typed, message):
    with pytest.raises(InputError, match=message):
        find(typed).spec()


def test_the_atari_command_points_to_the_one_that_plays_a_task():
    with pytest.raises(InputError, match=r"python -m experiments\.dqn --env=Acrobot-v1$"):
        AtariConfig(env="Acrobot")


def test_equal_arguments_make_equal_configs():
    typed = EnvPoolConfig(env="catch", env_args="width=7, height=4")
    assert typed == EnvPoolConfig(env="Catch-v0", env_args={"height": 4, "width": 7})
    assert typed.protocol() == {
        "env": "Catch-v0",
        "env_args": "height=4,width=7",
        "max_episode_steps": 10_000,
    }
