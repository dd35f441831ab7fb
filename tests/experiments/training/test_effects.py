"""A setting takes effect or is refused, however the agent reads it."""

import dataclasses

import flax.linen as nn
import pytest

from agents.dqn import DQN, DQNConfig
from agents.settings import InputError, inert, setting
from experiments import dqn, dqn_atari
from experiments.recipes.dqn.programs import make_agent
from experiments.runs import Experiment
from experiments.training import effects


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(DQNConfig):
    width: int = setting(4, "Read through vars.")
    activation: str = setting("relu", "Compared with one other name.")
    spare: float = setting(1.0, "Read, and thrown away.")


def own_agent(config, env):
    values = vars(config)
    network = nn.Sequential(
        [
            nn.Dense(values["width"]),
            nn.tanh if config.activation == "tanh" else nn.relu,
            nn.Dense(2),
        ]
    )
    copy = dataclasses.replace(config, n_step=1)
    return DQN(copy, network, loss=lambda x: (x.q * values["spare"], x.q - x.target)[1])


OWN = Experiment("own", config=Config(), make_agent=own_agent)


def check(program, *flags):
    program.check_effects(program.parse_flags(flags))


def test_a_setting_has_its_effect_through_vars_and_through_a_copy():
    check(OWN, "--width=5", "--batch_size=3", "--learning_rate=0.1", "--target_period=7")
    check(OWN, "--activation=relu")


def test_one_that_is_read_in_vain_is_refused():
    with pytest.raises(
        InputError, match=r"--dueling=True --huber=True --n_step=3 --spare=2.0 would"
    ):
        check(OWN, "--spare=2", "--n_step=3", "--huber", "--dueling")


@pytest.mark.parametrize(
    "flags", ["--min_value=-3", "--polyak --target_period=5", "--replay_ratio=2 --update_period=3"]
)
def test_every_built_in_command_refuses_one_whose_need_is_not_met(flags):
    with pytest.raises(InputError, match=f"{flags.split()[-1]}.* would have no effect"):
        check(dqn_atari.PROGRAM, *flags.split())


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        "--preset=vectors --nodueling",
        "--preset=vectors --c51=3 --prioritized --polyak --munchausen --replay_ratio=0.5",
        "--preset=r2d2_vectors --noprioritized",
    ],
)
def test_the_declared_needs_are_what_tracing_finds(flags):
    settings = dqn.PROGRAM.parse_flags(
        [*flags.split(), "--hidden_size=2", "--optimizer=adam"]
    ).settings
    chosen = {name for name, value in vars(settings.agent).items() if value}
    found = set(effects.without_effect(sorted(chosen), settings, make_agent))
    # The replay is still given update_period, which tracing takes for an effect.
    assert found == inert(settings.agent) & chosen - {"update_period"}
