import json
import math

import pytest

from agents.dqn import DQNConfig
from agents.settings import InputError
from experiments import dqn, dqn_atari, dqn_cartpole
from experiments.recipes.dqn.programs import make_agent
from experiments.recipes.dqn.published import PRESETS
from experiments.runs import Experiment
from experiments.training import protocols
from tests.programs import summary


def values(*flags, program=dqn):
    return program.PROGRAM.parse_flags(flags).settings.record()


@pytest.mark.parametrize(
    ("name", "epsilons"),
    [
        ("drq", {1_600: 1, 4_100: 0.505, 6_600: 0.01}),
        ("der", {1_600: 1, 2_600: 0.505, 3_600: 0.01}),
        ("rainbow_data_efficient", {0: 0}),
        ("iqn", {20_000: 1, 145_000: 0.505, 270_000: 0.01}),
        ("btr", {0: 1, 2_000_000: 0.01 + 0.99 / math.e, 25_000_000: 0}),
    ],
)
def test_exploration_follows_the_source(name, epsilons):
    agent = make_agent(PRESETS[name].agent_config(), PRESETS[name].spec())
    assert {step: agent.epsilon(step) for step in epsilons} == pytest.approx(epsilons, abs=1e-6)


@pytest.mark.parametrize("name", ["rainbow_data_efficient", "der", "drq"])
def test_the_data_efficient_presets_follow_atari_100k_and_keep_every_step(name):
    flags = "--env=Alien", f"--preset={name}"
    assert values(*flags, "--protocol=atari100k") == values(*flags) | {"protocol": "atari100k"}
    memory = make_agent(PRESETS[name].agent_config(), PRESETS[name].spec()).memory()
    assert (memory.capacity, memory.updates_due(100_000, 1)) == (100_000, 98_400)


def test_a_protocol_wins_over_the_preset_and_yields_to_a_flag_with_a_warning(caplog):
    flags = "--env=Pong", "--preset=dopamine", "--protocol=atari100k"
    chosen = values(*flags)
    names = "total_steps", "sticky_actions", "noop_max", "eval_every", "eval_episodes"
    assert [chosen[name] for name in names] == [100_000, 0, 30, 0, 100]
    protocols.warn_of_departures(chosen)
    assert not caplog.text
    protocols.warn_of_departures(values(*flags, "--eval_episodes=5"))
    assert "departs from --protocol=atari100k: eval_episodes=5, not 100." in caplog.text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--env=Acrobot-v1 --protocol=atari100k", "is for Atari games, not Acrobot-v1"),
        ("--env=Pong --protocol=atari10k", "Did you mean atari100k"),
        ("--env=Pong --preset=der --implicit_quantile", "--noc51 or --noimplicit_quantile"),
        ("--env=Pong --preset=drq --epsilon_spread", "--num_envs is 1"),
        ("--env=Acrobot-v1 --preset=pqn_vectors --polyak", "--polyak has no meaning"),
        ("--env=Acrobot-v1 --augment", "--augment needs images"),
        ("--env=Acrobot-v1 --adaptive_pool", "no feature map for --adaptive_pool"),
        ("--env=Acrobot-v1 --polyak --target_period=5", "--target_period=5 would have no effect"),
        ("--env=Acrobot-v1 --impala_width=2", "--impala_width=2 would have no effect"),
        ("--env=Acrobot-v1 --policy_quantiles=4", "--policy_quantiles=4 would have no effect"),
    ],
)
def test_what_cannot_combine_is_refused_before_a_folder_is_made(flags, message, tmp_path):
    with pytest.raises(InputError, match=message):
        dqn.main([*flags.split(), f"--workdir={tmp_path / 'run'}"])
    assert not (tmp_path / "run").exists()


def test_an_experiment_with_a_head_of_its_own_has_the_presets_that_fit_it():
    own = Experiment("own", config=DQNConfig(implicit_quantile=8), make_agent=make_agent)
    assert (
        own.parse_flags(["--env=Pong", "--preset=iqn"]).settings.record()["implicit_quantile"] == 8
    )
    assert not {"rainbow", "drq"} & own.presets.keys()


@pytest.mark.slow
def test_a_short_run_of_drq_ends_with_its_one_evaluation_of_100_games(tmp_path):
    small = "--total_steps=40 --learning_starts=30 --hidden_size=8 --batch_size=4 --frame_size=16"
    short = "--max_episode_steps=3 --replay_capacity=40 --log_every=10"
    dqn_atari.main(["--preset=drq", *small.split(), *short.split(), f"--workdir={tmp_path}"])
    lines = map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines())
    assert [line["step"] for line in lines if "eval_return" in line] == [40]
    assert (summary(tmp_path)["updates"], len(summary(tmp_path)["eval_returns"])) == (10, 100)


IQN = "--implicit_quantile=8 --policy_quantiles=8"
BTR = (
    f"{IQN} --munchausen --munchausen_online --nodouble --noisy --spectral_norm --prioritized=0.2 "
    "--importance_exponent=0 --noanneal_importance --max_gradient_norm=10 "
    "--epsilon_decay=exponential --epsilon_steps=8000"
)


@pytest.mark.slow
@pytest.mark.parametrize("flags", [IQN, f"{IQN} --munchausen --nodouble", BTR])
def test_implicit_agents_solve_cartpole(flags, tmp_path):
    dqn_cartpole.main([*flags.split(), f"--workdir={tmp_path}"])
    assert summary(tmp_path)["eval_return"] >= 475
