"""The Scavenger studies of Barreto et al. (2020): each one's settings, stages and figure."""

import dataclasses
from collections.abc import Mapping
from dataclasses import field
from typing import Any, ClassVar

import numpy as np

from agents.keyboard import Chords, all_chords
from agents.keyboard.gpi import spell
from agents.settings import InputError, counts, matrix
from experiments.recipes.keyboard import parts
from experiments.recipes.keyboard import settings as sections
from experiments.recipes.keyboard.parts import PhiPart
from experiments.recipes.keyboard.stages import Stage
from experiments.recipes.keyboard.study import Study, WithKeyboard, WithPolicies, WithRegression

# The base policies 1 to 5 of the paper.
_BASIS = np.array([(1, 0), (0, 1), (1, -1), (-1, 1), (1, 1)], np.float32)
# At −90° and 180° no weight is positive, so there is nothing to scale w by.
_DEGREES = range(-75, 180, 15)
# With 3 ** kinds chords, the player's network grows fast.
_MOST_KINDS_FOR_CHORDS = 5


@dataclasses.dataclass(frozen=True, kw_only=True)
class KeyboardStudy(WithPolicies):
    title: ClassVar[str] = "What each base policy takes"
    x_label: ClassVar[str] = "base policy"
    y_label: ClassVar[str] = "objects"

    saved: sections.SavedPhiConfig = field(default_factory=sections.SavedPhiConfig)

    def check(self) -> None:
        super().check()
        if self.pretraining.keyboard:
            raise InputError("--study=keyboard trains a new one. Give --keyboard to another study.")

    def make_stages(self) -> list[Stage]:
        phi = parts.saved_phi("phi", self._saved["phi"]) if self.saved.phi else None
        keyboard = self.new_keyboard("keyboard", self.weights(), phi)
        return keyboard.stages + [
            self._solvers(w=w).base_policies(f"kind_{kind}", keyboard)
            for kind, w in enumerate(np.eye(self.arena.num_channels))
        ]

    def results(self, means: Mapping[str, list[float]]) -> dict[str, float]:
        return {}


@dataclasses.dataclass(frozen=True, kw_only=True)
class PhiStudy(Study):
    title: ClassVar[str] = "Error of the rewards that φ predicts"
    x_label: ClassVar[str] = "updates"
    y_label: ClassVar[str] = "mean squared error"

    training: sections.PhiTrainingConfig = field(default_factory=sections.PhiTrainingConfig)

    def check(self) -> None:
        super().check()
        if len(counts(self.training.phi_width)) > 1:
            raise InputError("--study=phi learns one φ. Give one --phi_width.")

    def make_stages(self) -> list[Stage]:
        phi = self.new_phi("phi", self.training, int(self.training.phi_width))
        return [dataclasses.replace(phi.stage, measure=phi.error)]

    def results(self, means: Mapping[str, list[float]]) -> dict[str, float]:
        return {}


@dataclasses.dataclass(frozen=True, kw_only=True)
class TransferStudy(WithPolicies, WithRegression):
    title: ClassVar[str] = "Transfer to a new task"

    flat_learner: sections.QLearningConfig = field(default_factory=sections.QLearningConfig)

    def make_stages(self) -> list[Stage]:
        w, keyboard = matrix(self.task.w), self._keyboard(self.weights())
        solvers, sizes = self._solvers(w=w[0].tolist()), counts(self.network.hidden_sizes)
        return [
            keyboard.stage,
            solvers.gpi("gpi_true_w", keyboard, w),
            self._regress("regressed_w", keyboard),
            solvers.q_learning("q_learning", self.pretraining, sizes, self.flat_learner.episodes),
        ]


@dataclasses.dataclass(frozen=True, kw_only=True)
class LearnedPhiStudy(WithRegression):
    title: ClassVar[str] = "Regressing w over learned cumulants"

    training: sections.PhiTrainingConfig = field(default_factory=sections.PhiTrainingConfig)
    saved: sections.SavedPhiConfig = field(default_factory=sections.SavedPhiConfig)

    def make_stages(self) -> list[Stage]:
        true, learned = None, []
        if path := self.pretraining.keyboard:
            keyboard = parts.saved_keyboard("keyboard", self._saved["keyboard"])
            if keyboard.phi and self.saved.phi:
                raise InputError(f"{path} holds the φ that it was trained on. Leave out --phi.")
            true, learned = (None, [keyboard]) if keyboard.phi else (keyboard, [])
        true = true or self.new_keyboard("true_keyboard" if learned else "keyboard")
        learned = learned or [
            self.new_keyboard(f"keyboard_{phi.width}", phi=phi) for phi in self._phis()
        ]
        stages = [true.stage, self._regress("true_phi", true)]
        for keyboard in learned:
            width = keyboard.policy_weights.shape[1]
            stages += [*keyboard.stages, self._regress(f"learned_phi_{width}", keyboard)]
        return stages

    def _phis(self) -> list[PhiPart]:
        if self.saved.phi:
            return [parts.saved_phi("phi", self._saved["phi"])]
        widths = sorted(set(counts(self.training.phi_width)))
        return [self.new_phi(f"phi_{width}", self.training, width) for width in widths]


@dataclasses.dataclass(frozen=True, kw_only=True)
class _OverSubsets(WithKeyboard):
    """GPI over subsets of the paper's five base policies, which one keyboard learns."""

    def check(self) -> None:
        super().check()
        if self.arena.num_channels != _BASIS.shape[1]:
            raise InputError("This study's base policies are for --num_channels=2.")

    def _subsets(self, names: list[str], w: np.ndarray, x: Any = None) -> list[Stage]:
        keyboard, solvers = self._keyboard(_BASIS), self._solvers()
        rows = list(map(spell, keyboard.policy_weights))
        if missing := [row for row in map(spell, _BASIS) if row not in rows]:
            raise InputError(
                f"{self.pretraining.keyboard} lacks the base policy {missing[0]}. Train one with "
                f"--policy_weights='{';'.join(map(spell, _BASIS))}' --keyboard_episodes=50000."
            )
        stages = [keyboard.stage]
        for name in names:
            policies = [rows.index(spell(_BASIS[int(digit) - 1])) for digit in name]
            stages.append(solvers.gpi(f"policies_{name}", keyboard, w, policies, x))
        return stages


@dataclasses.dataclass(frozen=True, kw_only=True)
class CoverageStudy(_OverSubsets):
    title: ClassVar[str] = "How well each basis covers the tasks"
    x_label: ClassVar[str] = "angle of w = (sin, cos), in degrees"

    def make_stages(self) -> list[Stage]:
        w = np.stack([np.sin(np.radians(_DEGREES)), np.cos(np.radians(_DEGREES))], axis=1)
        w /= np.maximum(w, 0).sum(axis=1, keepdims=True)
        return self._subsets(["12", "34", "5"], w.astype(np.float32), _DEGREES)

    def results(self, means: Mapping[str, list[float]]) -> dict[str, float]:
        """At w = (1, −1), for which the means of ten seeds are published."""
        return {name: curve[_DEGREES.index(135)] for name, curve in means.items()}


@dataclasses.dataclass(frozen=True, kw_only=True)
class BasisStudy(_OverSubsets):
    title: ClassVar[str] = "A growing basis"
    x_label: ClassVar[str] = "base policies"

    task: sections.LinearTaskConfig = field(default_factory=sections.LinearTaskConfig)

    def make_stages(self) -> list[Stage]:
        first, *curves = self._subsets(["4", "42", "425", "4251", "42513"], matrix(self.task.w))
        labels = {each.name: ", ".join(each.name.removeprefix("policies_")) for each in curves}
        return [first, *(dataclasses.replace(each, x=[labels[each.name]]) for each in curves)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class PlayerStudy(WithPolicies):
    title: ClassVar[str] = "A task that no fixed w solves"

    player: sections.PlayerConfig = field(default_factory=sections.PlayerConfig)
    flat_learner: sections.QLearningConfig = field(default_factory=sections.QLearningConfig)

    def check(self) -> None:
        super().check()
        if self.arena.num_channels > _MOST_KINDS_FOR_CHORDS:
            raise InputError(f"The player takes --num_channels up to {_MOST_KINDS_FOR_CHORDS}.")

    def make_stages(self) -> list[Stage]:
        keyboard, config = self._keyboard(self.weights()), self.pretraining
        solvers, kinds = self._solvers(rewarder=self.player.rewarder), self.arena.num_channels
        learner = config, counts(self.network.hidden_sizes), self.flat_learner.episodes
        chords, held = all_chords(kinds), self.player.call_and_return

        def view(states: Any) -> Chords:
            return Chords(solvers.env, keyboard.features(states), chords, config.discount, held)

        return [
            keyboard.stage,
            solvers.gpi("fixed_w", keyboard, np.ones((1, kinds), np.float32)),
            solvers.q_learning("player", *learner, len(chords), view),
            solvers.q_learning("q_learning", *learner),
        ]

    def results(self, means: Mapping[str, list[float]]) -> dict[str, float]:
        return {"keyboard": means["player"][-1], "q_learning": means["q_learning"][-1]}


_CADENCE: dict[str, Any] = {"log_every": 20_000, "checkpoint_every": 400_000}

STUDIES: dict[str, Study] = {
    "keyboard": KeyboardStudy().replace(**_CADENCE),
    "phi": PhiStudy().replace(**_CADENCE),
    "transfer": TransferStudy().replace(**_CADENCE),
    "learned_phi": LearnedPhiStudy().replace(**_CADENCE, phi_width="2,3,4"),
    "coverage": CoverageStudy().replace(**_CADENCE, keyboard_episodes=50_000),
    "basis": BasisStudy().replace(**_CADENCE, keyboard_episodes=50_000),
    "player": PlayerStudy().replace(**_CADENCE),
}
