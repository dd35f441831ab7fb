import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from agents import dqn
from experiments import dqn_cartpole
from experiments.recipes.dqn import presets, programs
from experiments.recipes.online.task import OnlineTask
from experiments.runs import Experiment, train
from experiments.runtime.stopwatch import Stopwatch
from tests.programs import summary
from tests.worlds import CORRIDOR, LEVER

SMALL = {"hidden_size": 8, "batch_size": 8, "num_envs": 4}
DQN = {"replay_capacity": 100, "learning_starts": 48, "update_period": 2, "target_period": 24}
COMPACT = {"network": "compact", "normalization": "feature_map", "subtract_background": True}


def trained(preset, steps, **values):
    task = OnlineTask(preset.replace(**SMALL | values), programs.make_agent, Stopwatch())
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
        trained(preset, 64, **values, optimize_for=path, replay_on=place)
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


ONE_STEP = {"n_step": 1, "target_period": 40, "learning_starts": 40, "update_period": 4}


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        (dqn.DQN, dqn.DQNConfig(**ONE_STEP, double=False)),
        (dqn.DQN, dqn.DQNConfig(**ONE_STEP, double=True, prioritized=True)),
        (dqn.PQN, dqn.PQNConfig(td_lambda=0, rollout_length=4, epochs=2)),
    ],
)
def test_a_table_learns_the_optimal_values_through_masks_and_time_limits(kind, config, tmp_path):
    def make_agent(config, env):
        # The illegal action starts high and is never corrected, so a target that saw it would show.
        table = lambda *_: jnp.zeros((4, 3)).at[:, 2].set(50), lambda q, seen: q[seen["cell"]]
        return kind(config, table, optimizer=optax.sgd(1.0))

    flags = {"discount": 0.5, "epsilon_end": 1, "num_envs": 4, "batch_size": 16, "eval_episodes": 1}
    experiment = Experiment("table", config=config, make_agent=make_agent, defaults=flags)
    run = train(experiment, env=CORRIDOR, total_steps=1600, workdir=tmp_path)
    # Moving on is worth γ^(cells left), and staying costs one more γ. Half of the random games are
    # cut off, and would pull these down if that ended the return.
    np.testing.assert_allclose(
        run.params[:3, :2], [[1 / 8, 1 / 4], [1 / 4, 1 / 2], [1 / 2, 1]], atol=0.01
    )
    assert run.summary["eval_return"] == 1


@pytest.mark.parametrize(("shape", "preset"), [((5, 7, 3), "small_images"), ((36, 40), "images")])
def test_pictures_of_any_size_and_more_than_256_actions(shape, preset, tmp_path):
    flags = {"learning_starts": 1500, "update_period": 16, "batch_size": 128, "hidden_size": 8}
    flags |= {"learning_rate": 0.03, "epsilon_end": 1, "eval_episodes": 1, "replay_capacity": 4000}
    steps = 4000 if preset == "small_images" else 1600
    run = train(
        "dqn",
        env=LEVER,
        env_args={"shape": list(shape)},
        total_steps=steps,
        workdir=tmp_path,
        **flags,
    )
    assert run.config["preset"] == preset
    assert {"picture_conv0", "input"} <= run.params["params"].keys()
    assert run.summary["updates"] == (steps - 1500) // 16
    assert preset == "images" or run.summary["eval_return"] == 1


def test_colour_stacks_come_back_from_the_replay_as_they_were_seen():
    values = DQN | {"colour": True, "frame_stack": 3, "frame_size": 24, "network": "small"}
    task = trained(
        presets.ATARI["dqn"], 40, **values, optimize_for="accelerator", replay_on="device"
    )
    seen = task._games._last
    assert seen.observation.shape == (4, 9, 24, 24)
    np.testing.assert_array_equal(task.buffer.observation(seen), seen.observation)
    assert task.frames.row_bytes == 4 * 3 * 24 * 24


@pytest.mark.parametrize("preset", presets.CARTPOLE)
def test_cartpole_is_learned(tmp_path, preset):
    dqn_cartpole.main([f"--preset={preset}", "--total_steps=40000", f"--workdir={tmp_path}"])
    # Random play scores about 22.
    assert summary(tmp_path)["best_eval_return"] > 150
