"""`experiments.offline`: the settings that follow from a data set, and the agent of each preset."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import numpy as np

from agents import offline
from agents.agent import AnyAgent
from agents.dqn import make_network
from agents.observations import EnvSpec
from agents.settings import Config, InputError, setting
from agents.specs import Array, Bounded, MultiDiscrete
from envs import catalog as envs
from experiments.recipes import catalog
from experiments.recipes.kinds import kind_of
from experiments.recipes.offline.presets import PRESETS
from experiments.settings import config, entry, flags
from experiments.training.agent_program import AgentProgram, ProtocolFlags
from experiments.training.offline_settings import steps_of

_AGENTS: dict[type, Any] = {
    offline.BCConfig: offline.BC,
    offline.CQLConfig: lambda config, env: offline.CQL(config, make_network(config, env)),
    offline.ContinuousCQLConfig: offline.ContinuousCQL,
    offline.IQLConfig: offline.IQL,
    offline.DecisionTransformerConfig: offline.DecisionTransformer,
}
# For observations that the torso of a kind's preset would not suit.
_TORSOS = {"small_images": "small", "grids": "minatar"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class _EvaluateFlags(ProtocolFlags):
    topic: ClassVar[str] = "A Decision Transformer"

    target_return: str = setting(
        "", "The return to ask for, in the rewards that it learned from. By default the run's."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Whose(Config):
    experiment: str = setting("", "Your own experiment's .py file, in place of a --preset here.")


class _Program(AgentProgram):
    evaluate_flags = _EvaluateFlags()

    def main(self, argv: Sequence[str] | None = None) -> None:
        """With `--experiment=FILE`, that file's agent learns from the data."""
        if argv is None:
            entry.run(self.main)
        elif file := flags.parse_known(_Whose(), argv).experiment:
            if not catalog.own_file(file):
                raise InputError(f"--experiment={file} is no file of yours. Give a .py file.")
            rest = flags.divide(argv, ["experiment"])[0]
            if not any(word.startswith(("--data", "--config", "--h", "-h")) for word in rest):
                raise InputError("Say what to learn from: --data=PATH.")
            catalog.find(file).main(rest)
        else:
            super().main(argv)

    def resolve(self, given: dict[str, Any]) -> Any:
        family = envs.family(given.get("env", ""))
        env = family(**{name: given[name] for name in given.keys() & vars(family()).keys()})
        steps = steps_of(given.get("data", ""), env)
        spec = steps.described
        seen = kind_of(spec.observation, env.on_device)
        kind = "images" if seen == "images" else "vectors"
        given.setdefault("data_kind", "continuous" if isinstance(spec.action, Bounded) else kind)
        settings = config.resolve(self.name, self.presets, given)
        is_cql = isinstance(settings.agent, offline.CQLConfig | offline.ContinuousCQLConfig)
        if is_cql and isinstance(spec.action, MultiDiscrete):
            raise InputError("cql cannot learn several discrete actions. Use --preset=iql or bc.")
        if (given["data_kind"] == "continuous") != isinstance(spec.action, Bounded):
            raise InputError(f"--data_kind={given['data_kind']} does not suit the data's actions.")
        found: dict[str, Any] = {}
        entries = jax.tree.leaves(spec.observation)
        if not any(isinstance(x, Array) and x.dtype == "float32" for x in entries):
            found["normalize_observations"] = False
        if torso := _TORSOS.get(seen) or (seen == "images" != given["data_kind"] and "nature"):
            found["network"] = torso
        if isinstance(settings.agent, offline.DecisionTransformerConfig):
            lengths, returns, *_ = steps.survey
            found["target_return"] = float(f"{returns.max():.6g}")
            found["return_scale"] = float(f"{np.abs(returns).max() or 1:.6g}")
            found["time_scale"] = float(lengths.max())
        known = settings.flat().keys() - given.keys()
        return settings.replace(**{name: x for name, x in found.items() if name in known})


def make_agent(config: Any, env: EnvSpec) -> AnyAgent:
    return _AGENTS[type(config)](config, env)


PROGRAM = _Program("offline", PRESETS, make_agent)
