"""What the Scavenger studies share: common settings, and the parts that they train or load."""

import abc
import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import field
from typing import Any, ClassVar

import numpy as np

from agents.keyboard import Regression, World
from agents.keyboard.cumulants import check_width
from agents.settings import MAX_COUNT, InputError, counts, matrix
from experiments.recipes.keyboard import parts, stored
from experiments.recipes.keyboard import settings as sections
from experiments.recipes.keyboard.parts import KeyboardPart, PhiPart
from experiments.recipes.keyboard.solvers import Solvers
from experiments.recipes.keyboard.stages import Stage, total_steps
from experiments.settings.config import RunConfig, Settings
from experiments.storage import arrays


@dataclasses.dataclass(frozen=True, kw_only=True)
class Study(Settings, abc.ABC):
    preset_flag: ClassVar[str] = "study"
    title: ClassVar[str]
    x_label: ClassVar[str] = "episodes"
    y_label: ClassVar[str] = "return"

    run: sections.SeedsConfig = field(default_factory=sections.SeedsConfig)
    arena: sections.ArenaConfig = field(default_factory=sections.ArenaConfig)
    network: sections.NetworkConfig = field(default_factory=sections.NetworkConfig)

    @abc.abstractmethod
    def make_stages(self) -> list[Stage]: ...

    def check(self) -> None:
        if w := self.flat().get("w"):
            check_width("w", matrix(w), self.arena.num_channels)

    def results(self, means: Mapping[str, list[float]]) -> dict[str, float]:
        """The headline numbers, from each curve's means over the seeds."""
        return {name: curve[-1] for name, curve in means.items()}

    @functools.cached_property
    def stages(self) -> list[Stage]:
        return self.make_stages()

    def schedule(self) -> RunConfig:
        shared = {name: x for name, x in vars(self.run).items() if name != "num_seeds"}
        if (steps := total_steps(self.stages)) > MAX_COUNT:
            raise InputError(f"A study has at most {MAX_COUNT:,} steps. Ask for fewer episodes.")
        return RunConfig(**shared, total_steps=steps, eval_every=0)

    def inputs(self) -> dict[str, str]:
        return {flag: arrays.sha256(tree) for flag, tree in self._saved.items()}

    @functools.cached_property
    def _saved(self) -> dict[str, Any]:
        """What `--keyboard` and `--phi` name, where they are given."""
        saved = {}
        for flag in ("keyboard", "phi"):
            if path := self.flat().get(flag):
                try:
                    saved[flag] = stored.load(path, flag).for_study(self.arena, self.run.num_seeds)
                except InputError as error:
                    raise InputError(f"--{flag}: {error}") from error
        return saved

    def new_phi(
        self, name: str, config: sections.PhiTrainingConfig, width: int, env: World | None = None
    ) -> PhiPart:
        env = self.arena.make(max_steps=config.phi_steps) if env is None else env
        return parts.new_phi(name, env, config, width, counts(self.network.hidden_sizes))


@dataclasses.dataclass(frozen=True, kw_only=True)
class WithKeyboard(Study):
    pretraining: sections.PretrainingConfig = field(default_factory=sections.PretrainingConfig)
    measuring: sections.MeasuringConfig = field(default_factory=sections.MeasuringConfig)

    def _solvers(self, **task: Any) -> Solvers:
        env = self.arena.make(max_steps=self.measuring.max_episode_steps, **task)
        return Solvers(env, self.measuring.eval_episodes)

    def new_keyboard(
        self,
        name: str,
        weights: np.ndarray | None = None,
        phi: PhiPart | None = None,
        env: World | None = None,
    ) -> KeyboardPart:
        config, sizes = self.pretraining, counts(self.network.hidden_sizes)
        env = self.arena.make(max_steps=config.keyboard_steps) if env is None else env
        return parts.new_keyboard(name, env, config, weights, phi, sizes)

    def _keyboard(self, weights: np.ndarray | None) -> KeyboardPart:
        """The one that `--keyboard` names, or else a new one."""
        if not (path := self.pretraining.keyboard):
            return self.new_keyboard("keyboard", weights)
        keyboard = parts.saved_keyboard("keyboard", self._saved["keyboard"])
        if keyboard.phi:
            raise InputError(
                f"{path} was trained on a learned φ, and this study needs the true cumulants. "
                "Use --study=learned_phi."
            )
        return keyboard


@dataclasses.dataclass(frozen=True, kw_only=True)
class WithPolicies(WithKeyboard):
    policies: sections.PoliciesConfig = field(default_factory=sections.PoliciesConfig)

    def check(self) -> None:
        super().check()
        if self.pretraining.keyboard and self.policies.policy_weights:
            raise InputError("A saved --keyboard has its own --policy_weights. Leave out one.")

    def weights(self) -> np.ndarray | None:
        return matrix(self.policies.policy_weights) if self.policies.policy_weights else None


@dataclasses.dataclass(frozen=True, kw_only=True)
class WithRegression(WithKeyboard):
    task: sections.LinearTaskConfig = field(default_factory=sections.LinearTaskConfig)
    regression: sections.RegressionConfig = field(default_factory=sections.RegressionConfig)

    def _regress(self, name: str, keyboard: KeyboardPart) -> Stage:
        config = self.regression
        learner = Regression(config.regression_learning_rate, self.pretraining.batch_size)
        solvers = self._solvers(w=matrix(self.task.w)[0].tolist())
        return solvers.regression(name, keyboard, learner, config.regression_episodes)
