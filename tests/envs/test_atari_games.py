import envpool
import pytest

from agents.settings import InputError
from envs.atari import AtariConfig
from envs.atari_games import GAMES


@pytest.mark.parametrize(
    ("typed", "game"),
    [
        ("breakout", "Breakout"),
        (" BREAKOUT ", "Breakout"),
        ("BreakoutNoFrameskip-v4", "Breakout"),
        ("ALE/Breakout-v5", "Breakout"),
        ("montezuma_revenge", "MontezumaRevenge"),
        ("Montezuma's Revenge", "MontezumaRevenge"),
        ("Ms. Pac-Man", "MsPacman"),
        ("Q*bert", "Qbert"),
        ("up_n_down", "UpNDown"),
    ],
)
def test_names_work_as_people_type_them(typed, game):
    assert AtariConfig(env=typed).env == game


def test_an_id_that_suggests_a_protocol_is_told_which_is_in_force(caplog):
    AtariConfig(env="pong")
    assert not caplog.text
    AtariConfig(env="ALE/Pong-v5")
    assert "--sticky_actions=0," in caplog.text


def test_an_unknown_name_gets_the_nearest():
    with pytest.raises(InputError, match="Did you mean Breakout"):
        AtariConfig(env="Brekout")


@pytest.mark.slow
def test_every_game_has_as_many_meanings_as_envpool_has_actions():
    assert len(GAMES) > 100
    for game in GAMES:
        config = AtariConfig(env=game)
        actions = envpool.make_spec(**config.envpool_arguments()).action_spec().num_values
        assert (config.env, len(config.action_meanings())) == (game, actions)
