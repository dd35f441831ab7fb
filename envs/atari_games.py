"""The Atari games: their names as people type them, and what their actions mean."""

import re

from envpool.atari.registration import atari_game_list

GAMES = tuple(rom.title().replace("_", "").replace("3D", "3d") for rom in atari_game_list)

_ID = re.compile(
    r"(?P<namespace>ale[/_]|atari[/_])?(?P<game>.*?)(?P<variant>noframeskip|deterministic)?"
    r"(?P<version>[-_]v\d+)?"
)

_ACTIONS = (
    *("NOOP", "FIRE", "UP", "RIGHT", "LEFT", "DOWN"),
    *("UPRIGHT", "UPLEFT", "DOWNRIGHT", "DOWNLEFT"),
    *("UPFIRE", "RIGHTFIRE", "LEFTFIRE", "DOWNFIRE"),
    *("UPRIGHTFIRE", "UPLEFTFIRE", "DOWNRIGHTFIRE", "DOWNLEFTFIRE"),
)

# EnvPool does not expose the minimal action sets. These are what ale-py 0.12.1 reports; the games
# that are not listed use all 18 actions.
_MINIMAL_ACTIONS = {
    "Freeway": (0, 2, 5),
    "Skiing": (0, 3, 4),
    "Backgammon": (1, 3, 4),
    "Blackjack Casino": (0, 1, 2, 5),
    "Breakout Kaboom": (0, 1, 3, 4),
    "Atlantis Atlantis2": (0, 1, 11, 12),
    "Tetris": (0, 1, 3, 4, 5),
    "Frogger Pacman Surround": (0, 2, 3, 4, 5),
    "VideoCheckers": (1, 6, 7, 8, 9),
    "BasicMath KingKong Qbert": (*range(6),),
    "Bowling Pooyan UpNDown": (0, 1, 2, 5, 10, 13),
    "AirRaid Carnival DemonAttack Galaxian": (0, 1, 3, 4, 11, 12),
    "NameThisGame Pong SirLancelot SpaceInvaders": (0, 1, 3, 4, 11, 12),
    "Assault": (*range(5), 11, 12),
    "Gopher": (*range(5), 10, 11, 12),
    "Phoenix": (0, 1, 3, 4, 5, 11, 12, 13),
    "Tutankham": (0, 2, 3, 4, 5, 10, 11, 12),
    "VideoPinball": (*range(6), 10, 11, 12),
    "BeamRider": (*range(5), 6, 7, 11, 12),
    "Enduro": (0, 1, 3, 4, 5, 8, 9, 11, 12),
    "Asterix CrazyClimber Koolaid LostLuggage MsPacman": (0, *range(2, 10)),
    "Othello TicTacToe3d VideoChess": (*range(10),),
    "Amidar MrDo TimePilot WizardOfWor": (*range(6), *range(10, 14)),
    "Turmoil": (*range(10), 11, 12),
    "KeystoneKapers": (*range(14),),
    "Asteroids": (*range(8), *range(10, 16)),
    "KungFuMaster": (0, 2, 3, 4, 5, 8, 9, *range(11, 18)),
    "JourneyEscape": (0, *range(2, 10), *range(11, 18)),
}


def find_game(name: str) -> tuple[str, bool] | None:
    """The game that `name` means, if any, and whether the name is an id that implies a protocol.

    >>> find_game("montezuma_revenge"), find_game("ALE/Pong-v5")
    (('MontezumaRevenge', False), ('Pong', True))
    """
    parts = _ID.fullmatch(" ".join(name.lower().split()))
    assert parts is not None  # Every part is optional.
    letters = re.sub(r"['’]s\b|[\W_]", "", parts["game"])
    for game in GAMES:
        if game.lower() in (letters, re.sub(r"[\W_]", "", parts["game"])):
            return game, any(parts.group("namespace", "variant", "version"))
    return None


def action_meanings(game: str, full_action_space: bool) -> list[str]:
    """The joystick position that each of a game's actions stands for."""
    for games, actions in _MINIMAL_ACTIONS.items():
        if game in games.split() and not full_action_space:
            return [_ACTIONS[action] for action in actions]
    return list(_ACTIONS)
