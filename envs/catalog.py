"""From what a user types after `--env` to the config of the right family."""

from typing import Any

from envs import atari_games, names
from envs.atari import AtariConfig
from envs.config import EnvConfig
from envs.envpool_config import EnvPoolConfig
from envs.gymnasium_config import GymnasiumConfig
from envs.gymnax_config import GymnaxConfig
from envs.none import NoEnv


def find(name: str) -> EnvConfig:
    """The default config of the environment `name`. It imports no module of the user's.

    >>> find("ms_pacman").name, find("acrobot").name, find("gymnasium:maze.py:Maze-v0").module
    ('MsPacman', 'Acrobot-v1', 'maze.py')
    """
    return family(name)(env=str(name).strip())


def family(name: str) -> Any:
    """The class of that config."""
    if not (name := str(name).strip()):
        return NoEnv
    if name.lower().startswith(names.GYMNASIUM):
        return GymnasiumConfig
    if name.lower().startswith(names.GYMNAX):
        return GymnaxConfig
    # Blackjack is an Atari game, and Blackjack-v1 is the card game of toy text.
    is_task = names.has_version(name) and names.envpool_id(name)
    if atari_games.find_game(name) and not is_task:
        return AtariConfig
    return EnvPoolConfig
