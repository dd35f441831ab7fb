"""Every published figure that qdeck claims to match. A new one is an entry of `CLAIMS`."""

from collections.abc import Mapping
from typing import NamedTuple

from experiments.reproduction.scores import (
    Published,
    Reader,
    final_score,
    mean_over_tasks,
    point,
    training_return,
)


class Figure(NamedTuple):
    label: str
    published: Published
    read: Reader


class Claim(NamedTuple):
    """One run, and the figures that it gives.

    Attributes:
        command: What follows `python -m experiments.`, without a seed or a folder.
        source: Who published the figures.
        figures: Their labels name them in `records.jsonl`.
        free: Settings that leave these figures as they are, so that a run may have any value.
        cost: What a run would take, for a claim that has none.
    """

    command: str
    source: str
    figures: list[Figure]
    free: tuple[str, ...] = ()
    cost: str = ""


def _atari100k(preset: str, game: str, source: str, published: Published) -> Claim:
    figure = Figure("100 episodes after 100k steps", published, final_score)
    return Claim(f"dqn --env={game} --preset={preset}", source, [figure], free=("eval_every",))


def _minatar(game: str, steps: int = 5_000_000, theirs: Published | None = None) -> Claim:
    """`theirs` is from runs of PureJaxQL's own code, whose repository gives no scores."""
    label = f"Training episodes, last tenth of {steps // 10**6}M steps"
    figure = Figure(label, theirs or Published(), training_return(steps * 9 // 10, steps))
    shorter = "" if steps == 5_000_000 else f" --total_steps={steps} --log_every={steps // 100}"
    command = f"dqn --env=gymnax:{game}-MinAtar{shorter}"
    return Claim(command, _PUREJAXQL if theirs else _NONE, [figure], _EVALUATION)


def _minatar_breakout(flags: str) -> Claim:
    """The preset logs four lines in the span."""
    last = training_return(800_000, 1_000_000, fewest_lines=4)
    figure = Figure("Training episodes, last 200k of 1M steps", Published(), last)
    command = f"dqn --env=gymnax:Breakout-MinAtar --preset=minatar {flags}"
    return Claim(command, _NONE, [figure], _EVALUATION)


def _mujoco(agent: str, task: str, steps: int, source: str, mean: float, deviation: float) -> Claim:
    """The published runs are of the task's v3, with other hyperparameters."""
    published = Published(mean, mean - deviation, mean + deviation, is_guide=True)
    figure = Figure(f"10 episodes after {steps // 1000}k steps", published, final_score)
    return Claim(
        f"{agent} --env={task}-v4 --total_steps={steps}", source, [figure], ("eval_every",)
    )


def _study(name: str, number: str, figures: list[Figure]) -> Claim:
    source = f"Barreto et al. (2020), figure {number}"
    return Claim(f"option_keyboard --study={name} --num_seeds=10", source, figures, ("keyboard",))


def _plotted(label: str, mean: float, curve: str, x: float | None = None) -> Figure:
    return Figure(label, Published(mean, tolerance=_PLOT_TOLERANCE), point(curve, x))


def _curve(label: str, curve: str, means: Mapping[int, float]) -> list[Figure]:
    return [_plotted(f"{label}, {x:,} episodes", mean, curve, x) for x, mean in means.items()]


# The keyboard's figures are read from plots, to about ±0.1, and ten seeds leave about ±0.2.
_PLOT_TOLERANCE = 0.3
_DER = "Agarwal et al. (2021): 100 runs of Dopamine's DER. The mean is van Hasselt et al.'s (2019)"
_DRQ = "Agarwal et al. (2021): 100 runs"
_TIANSHOU = "Tianshou 1.0.0 on v3: the mean ± the standard deviation of 10 runs"
_PUREJAXQL = "PureJaxQL's pqn_minatar.py (47af6d7), run on the same environment: 5 seeds"
_ZOO_PENDULUM = Published(-157, -246, -68, is_guide=True)
_NONE = "No figure of this algorithm under these rules is known"
# Training episodes are the same whatever these are.
_EVALUATION = ("eval_every", "eval_episodes")
_IQN = (
    "--nohuber --implicit_quantile=8 --policy_quantiles=8 --optimizer=adam --optimizer_decay=0.999 "
    "--optimizer_epsilon=3.125e-4 --learning_rate=1e-3 --learning_rate_end=0.1 --n_step=3 "
    "--update_period=16 --epsilon_end=0.01 --epsilon_steps=50000 --total_steps=1e6"
)
_BTR_PARTS = (
    "--munchausen_online --dueling --noisy --spectral_norm --adaptive_pool=6 --prioritized=0.2 "
    "--importance_exponent=0 --noanneal_importance --max_gradient_norm=10 "
    "--epsilon_decay=exponential"
)

_TRANSFER = [
    _plotted("GPI with the true w", 3.35, "gpi_true_w"),
    *_curve("Regressed w", "regressed_w", {50: 3.4}),
    *_curve("Q-learning", "q_learning", {1_000: 2.15, 3_000: 3.75, 20_000: 4.7}),
]
_LEARNED_PHI = [
    Figure(f"{label}, {x} episodes", Published(None, 3.2, 3.4, _PLOT_TOLERANCE), point(curve, x))
    for curve, label in {
        "true_phi": "True φ",
        **{f"learned_phi_{width}": f"Learned φ, {width} wide" for width in (2, 3, 4)},
    }.items()
    for x in (10, 100)
]
# By the angle of w: w, and the returns of the policies {1, 2}, {3, 4} and {5}.
_DIRECTIONS = {
    -45: ("(−1, 1)", 3.46, 4.61, 2.09),
    0: ("(0, 1)", 4.72, 4.84, 4.40),
    45: ("(0.5, 0.5)", 4.83, 4.72, 4.57),
    90: ("(1, 0)", 4.69, 4.63, 4.43),
    135: ("(1, −1)", 3.35, 4.5, 1.8),
}
_COVERAGE = [
    _plotted(f"{{{', '.join(basis)}}} at w = {row[0]}", mean, f"policies_{basis}", angle)
    for angle, row in _DIRECTIONS.items()
    for basis, mean in zip(("12", "34", "5"), row[1:], strict=True)
]
_BASIS = [
    _plotted(f"{{{', '.join(basis)}}}", mean, f"policies_{basis}")
    for basis, mean in {"4": 0.6, "42": 1.4, "425": 1.9, "4251": 3.0, "42513": 4.55}.items()
]
_PLAYER = [
    *_curve("Player", "player", {1_000: 4.4, 5_000: 6.9, 10_000: 7.4, 20_000: 8.05}),
    *_curve("Q-learning", "q_learning", {1_000: 0.45, 5_000: 3.5, 10_000: 6.4, 20_000: 7.8}),
    _plotted("GPI with w = (1, 1)", 5.7, "fixed_w"),
]

CLAIMS = {
    "rainbow_data_efficient_jamesbond": _atari100k(
        "rainbow_data_efficient", "Jamesbond", _DER, Published(302, 170, 400)
    ),
    "rainbow_data_efficient_alien": _atari100k(
        "rainbow_data_efficient", "Alien", _DER, Published(740, 540, 1450)
    ),
    "drq_breakout": _atari100k("drq", "Breakout", _DRQ, Published(19.8, 9.7, 120.4)),
    "drq_boxing": _atari100k("drq", "Boxing", _DRQ, Published(9.0, 3.3, 18.4)),
    "spr_boxing": _atari100k("spr", "Boxing", _DRQ, Published(36, 12, 73))._replace(
        cost="not run: 196k updates of 11 GFLOP, or 6 hours at 100 GFLOP/s"
    ),
    "bbf_demonattack": Claim(
        "dqn --env=DemonAttack --preset=bbf --sticky_actions --total_steps=20000",
        "Schwarzer et al. (2023), from the fork yogesh1q2w/bigger_better_faster: 18 runs",
        [Figure("100 episodes after 20k steps", Published(4540, 2410, 6126), final_score)],
        free=("eval_every",),
        cost="not run: 36k updates of 609 GFLOP, or 2.5 days at 100 GFLOP/s",
    ),
    "dopamine_breakout": Claim(
        "dqn --env=Breakout --preset=dopamine --total_steps=500000 --replay_capacity=500000 "
        "--eval_episodes=0",
        "Dopamine's JAX DQN: 5 runs",
        [
            Figure(
                "Training episodes, 250k to 500k steps",
                Published(7.1, 5.6, 8.1),
                training_return(250_000, 500_000),
            )
        ],
        free=("total_steps", *_EVALUATION),
    ),
    "pqn_minatar_breakout": _minatar("Breakout", theirs=Published(30.9, 28.7, 35.5)),
    "pqn_minatar_spaceinvaders_1m": _minatar(
        "SpaceInvaders", 1_000_000, Published(67.9, 64.2, 74.6)
    ),
    **{
        f"pqn_minatar_{game.lower()}": _minatar(game)
        for game in ("Asterix", "Freeway", "Seaquest", "SpaceInvaders")
    },
    "iqn_minatar_breakout": _minatar_breakout(_IQN),
    "munchausen_iqn_minatar_breakout": _minatar_breakout(f"{_IQN} --munchausen"),
    "btr_minatar_breakout": _minatar_breakout(f"{_IQN} --munchausen {_BTR_PARTS}"),
    "sac_pendulum": Claim(
        "sac --env=Pendulum-v1",
        "RL Zoo: one run of Stable-Baselines3 with gSDE, ± the standard deviation of its episodes",
        [Figure("50 episodes after 20k steps", _ZOO_PENDULUM, final_score)],
        free=("eval_every",),
    ),
    "sac_halfcheetah": _mujoco("sac", "HalfCheetah", 100_000, _TIANSHOU, 6515, 514),
    "ppo_walker2d": _mujoco("ppo", "Walker2d", 300_000, _TIANSHOU, 1986, 756),
    "keyboard_transfer": _study("transfer", "4b", _TRANSFER),
    "keyboard_learned_phi": _study("learned_phi", "4c", _LEARNED_PHI),
    "keyboard_coverage": _study("coverage", "5a", _COVERAGE),
    "keyboard_basis": _study("basis", "5b", _BASIS),
    "keyboard_player": _study("player", "6", _PLAYER),
    "universal_trip": Claim(
        "option_keyboard --study=trip",
        "The optimum, computed exactly, of our form of Borsa et al.'s (2019) Trip MDP",
        [Figure("Mean return over 51 tasks", Published(0.952, is_guide=True), mean_over_tasks)],
    ),
}
