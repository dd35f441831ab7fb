"""Keyboards and learned cumulants in one call each, for notebooks and scripts."""

from collections.abc import Sequence

import jax
import numpy as np

from agents.keyboard import KeyboardConfig, PhiConfig, ReplayedKeyboard, World
from agents.keyboard.cumulants import Cumulants
from agents.keyboard.networks import HIDDEN_SIZES
from agents.settings import InputError
from agents.types import Tree
from envs.scavenger import Scavenger
from experiments.recipes import catalog
from experiments.recipes.keyboard import origins, parts, stored, trained
from experiments.recipes.keyboard.settings import PhiTrainingConfig
from experiments.recipes.keyboard.stages import Stage, Stages
from experiments.recipes.keyboard.trained import Path, TrainedKeyboard, TrainedPhi
from experiments.storage import shared
from experiments.training.agent_program import AgentProgram

__all__ = [
    "TrainedKeyboard",
    "TrainedPhi",
    "learn_phi",
    "load_keyboard",
    "load_phi",
    "train_keyboard",
]


def train_keyboard(
    episodes: int = 20_000,
    policy_weights: Tree = None,
    *,
    env: World | None = None,
    cumulants: Cumulants | None = None,
    phi: TrainedPhi | Path | None = None,
    config: KeyboardConfig | None = None,
    hidden_sizes: Sequence[int] = HIDDEN_SIZES,
    seed: int = 0,
    export_to: Path | None = None,
) -> TrainedKeyboard:
    """Makes a keyboard and trains it. On Scavenger it is the first seed of `--study=keyboard`.

    Args:
        episodes: How long to train; 0 leaves it untrained.
        policy_weights: Each base policy's task, [policies, cumulants]. By default the identity.
        env: Any `World`. By default the published Scavenger, with episodes of 40 steps.
        cumulants: In place of the world's own: a function from batches of its observations, the
            actions and the `TimeStep`s that they led to, to [batch, cumulants].
        phi: In place of the world's own: learned cumulants, or their path.
        config: The learner's settings.
        hidden_sizes: Of each cumulant's MLP.
        seed: Decides every random choice.
        export_to: A path to export it to: a SavedModel, unless it ends in .onnx or .tflite.
    """
    env = Scavenger(max_steps=40) if env is None else env
    world, origin = origins.prepare(env, cumulants, has_phi=phi is not None)
    study = trained.study_in(origin, "keyboard").replace(
        **vars(config or KeyboardConfig()),
        keyboard_episodes=episodes,
        keyboard_steps=world.max_steps,
        policy_weights="" if policy_weights is None else policy_weights,
        hidden_sizes=hidden_sizes,
        seed=seed,
    )
    if export_to is not None:
        trained.export_format(export_to, None, overwrite=False)
    phi, phi_part = phi if phi is None or isinstance(phi, TrainedPhi) else load_phi(phi), None
    if phi:
        origins.check_fits("That φ", origins.from_values(phi.config), origin)
        saved = trained.one_seed({"params": phi.params})
        phi_part = parts.saved_phi("phi", saved, world.num_actions)
    part = study.new_keyboard("keyboard", study.weights(), phi_part, world)
    params = _learn(part.stages, study.run.seed)["keyboard"]["params"]
    keyboard = TrainedKeyboard(study.flat(), params, part.policy_weights, phi)
    if export_to is not None:
        keyboard.export(export_to)
    return keyboard


def learn_phi(
    updates: int = 20_000,
    width: int = 2,
    *,
    tasks: Tree = None,
    env: World | None = None,
    cumulants: Cumulants | None = None,
    config: PhiConfig | None = None,
    hidden_sizes: Sequence[int] = HIDDEN_SIZES,
    seed: int = 0,
) -> TrainedPhi:
    """Learns `width` cumulants from the rewards of several tasks, as `--study=phi` does.

    Each row of `tasks` weighs the world's cumulants, or those of `cumulants`, into a reward. The
    default is the published four, for two cumulants. `env` is by default the published Scavenger,
    with episodes of 100 steps. The rest is as for `train_keyboard`.
    """
    world, origin = origins.prepare(Scavenger(max_steps=100) if env is None else env, cumulants)
    study = trained.study_in(origin, "phi").replace(
        **vars(config or PhiConfig()),
        phi_updates=updates,
        phi_steps=world.max_steps,
        phi_width=width,
        phi_tasks=PhiTrainingConfig.phi_tasks if tasks is None else tasks,
        hidden_sizes=hidden_sizes,
        seed=seed,
    )
    part = study.new_phi("phi", study.training, int(study.training.phi_width), world)
    return TrainedPhi(study.flat(), _learn([part.stage], study.run.seed)["phi"]["params"])


def load_keyboard(
    path: Path,
    seed_index: int = 0,
    part: str = "keyboard",
    *,
    experiment: catalog.AnyExperiment | None = None,
) -> TrainedKeyboard:
    """A keyboard from a study, from `TrainedKeyboard.save` or from a run of a `ReplayedKeyboard`.

    Args:
        path: The run's folder.
        seed_index: Which of a Scavenger study's seeds.
        part: Which of its keyboards, if it has several.
        experiment: For a run of your own `Experiment`: that object, or its file.
    """
    with shared.opened(path) as path:
        program = catalog.for_run(path, experiment)
    if program.name == stored.EXPERIMENT and not isinstance(program, AgentProgram):
        saved = stored.load(path, part)
        if "policy_weights" not in (tree := saved.seed(seed_index)):
            raise InputError(f"{part} in {path} is a φ. Use load_phi.")
        phi = TrainedPhi(saved.values, tree["phi"]["params"]) if "phi" in tree else None
        return TrainedKeyboard(saved.values, tree["params"], tree["policy_weights"], phi)
    run = program.load(path) if isinstance(program, AgentProgram) else None
    if not (run and isinstance(run.agent, ReplayedKeyboard)):
        raise InputError(f"{path} holds no keyboard. Load it with {program.loader}.")
    if (seed_index, part) != (0, "keyboard"):
        raise InputError(f"{path} has one seed and one keyboard. Leave out seed_index and part.")
    weights = np.asarray(run.agent.keyboard.policy_weights)
    return trained.RunKeyboard(run.settings.record(), run.params, weights, None, run)


def load_phi(path: Path, seed_index: int = 0, part: str = "phi") -> TrainedPhi:
    """One seed's φ, from a finished study or from `TrainedPhi.save`."""
    with shared.opened(path) as run:
        saved = stored.load(run, part)
    if "policy_weights" in (tree := saved.seed(seed_index)):
        raise InputError(f"{part} in {path} is a keyboard. Use load_keyboard.")
    return TrainedPhi(saved.values, tree["params"])


def _learn(stages: list[Stage], seed: int) -> Tree:
    run = Stages(stages, seed, num_seeds=1)
    run.allocate()
    while not run.finished:
        run.advance()
    return jax.tree.map(lambda x: np.asarray(x)[0], run.policy())
