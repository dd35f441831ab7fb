import jax
import numpy as np
import pytest

from experiments import dqn_cartpole
from experiments.recipes.dqn import presets
from experiments.recipes.dqn.task import QLearning
from experiments.runtime.stopwatch import Stopwatch
from tests.programs import summary

SMALL = {"hidden_size": 8, "batch_size": 8, "num_envs": 4}
DQN = {"replay_capacity": 100, "learning_starts": 48, "update_period": 2, "target_period": 24}
COMPACT = {"network": "compact", "normalization": "feature_map", "subtract_background": True}


def trained(preset, steps, **values):
    task = QLearning(preset.replace(**SMALL | values), Stopwatch())
    task.allocate()
    task.start()
    while task.step < steps:
        task.advance()
    return task


@pytest.mark.parametrize("num_envs", [1, 3, 16])
def test_schedules_are_in_steps_whatever_the_number_of_environments(num_envs):
    values = DQN | {"update_period": 4, "n_step": 1, "epsilon_steps": 288, "epsilon_end": 0}
    task = trained(presets.CARTPOLE["dqn"], 144, **values, num_envs=num_envs)
    state = task.state()
    assert state["learner.agent.updates"] == task.updates == (144 - 48) // 4
    assert task.metrics()["epsilon"] == pytest.approx(0.5)
    # 96 steps of learning are four whole periods of the target network.
    online, target = (
        state[f"learner.agent.{name}.params.output.kernel"] for name in ("params", "target_params")
    )
    np.testing.assert_array_equal(online, target)


@pytest.mark.parametrize(
    ("preset", "values"),
    [
        (presets.ATARI["dqn"], DQN | {"prioritized": True, "double": True, "n_step": 2}),
        (presets.ATARI["pqn"], COMPACT | {"rollout_length": 4, "optimizer": "adam"}),
    ],
)
def test_the_accelerator_path_learns_what_the_cpu_path_does(preset, values):
    # A large epsilon keeps Adam from magnifying rounding in gradients that are nearly 0.
    values = values | {"optimizer_epsilon": 1e-2, "learning_rate": 1e-3, "epsilon_steps": 40}
    cpu, fused = (
        trained(preset, 64, **values, path=path, replay_on=place)
        for path, place in (("cpu", "host"), ("accelerator", "device"))
    )
    assert cpu.metrics()["loss"] > 0
    assert fused.metrics() == pytest.approx(cpu.metrics(), rel=1e-3)
    # That includes parameters, the optimiser's moments, priorities and every action taken.
    for name, value in cpu.state().items():
        np.testing.assert_allclose(fused.state()[name], value, 1e-3, 1e-5, err_msg=name)


def test_bfloat16_follows_float32_and_keeps_its_parameters_in_float32():
    exact, rough = (trained(presets.CARTPOLE["dqn"], 80, **DQN, bfloat16=b) for b in (False, True))
    assert rough.metrics()["loss"] != exact.metrics()["loss"]
    assert rough.metrics()["loss"] == pytest.approx(exact.metrics()["loss"], rel=0.05)
    assert {leaf.dtype.name for leaf in jax.tree.leaves(rough.policy())} == {"float32"}


@pytest.mark.parametrize("preset", presets.CARTPOLE)
def test_cartpole_is_learned(tmp_path, preset):
    dqn_cartpole.main([f"--preset={preset}", "--total_steps=40000", f"--workdir={tmp_path}"])
    # Random play scores about 22.
    assert summary(tmp_path)["best_eval_return"] > 150
