import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from agents import dqn
from agents.settings import InputError
from experiments import dqn_cartpole
from experiments.hardware import kernels
from experiments.recipes.dqn import presets, programs
from experiments.runs import Experiment, train
from experiments.training import frames, packing
from experiments.training.buffer import Buffer
from experiments.training.host_driver import HostDriver
from experiments.training.stopwatch import Stopwatch
from tests.programs import IN_CI, summary
from tests.worlds import CORRIDOR, LEVER

pytestmark = pytest.mark.long

SMALL = {"hidden_size": 8, "batch_size": 8, "num_envs": 4}
DQN = {"replay_capacity": 100, "learning_starts": 48, "update_period": 2, "target_period": 24}
COMPACT = {"network": "compact", "normalization": "feature_map", "subtract_background": True}


def trained(preset, steps, **values):
    task = HostDriver(preset.replace(**SMALL | values), programs.make_agent, Stopwatch())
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


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize(
    ("preset", "values"),
    [
        (presets.ATARI["dqn"], DQN | {"prioritized": True, "double": True, "n_step": 2}),
        (presets.ATARI["pqn"], COMPACT | {"rollout_length": 4, "optimizer": "adam"}),
    ],
)
def test_a_memory_in_the_state_teaches_what_one_kept_apart_does(preset, values, monkeypatch):
    # A large epsilon keeps Adam from magnifying rounding in gradients that are nearly 0.
    values = values | {"optimizer_epsilon": 1e-2, "learning_rate": 1e-3, "epsilon_steps": 40}
    fused, init = trained(preset, 64, **values, optimize_for="accelerator"), Buffer.__init__
    monkeypatch.setattr(
        Buffer, "__init__", lambda x, *given: init(x, *given) or setattr(x, "is_apart", True)
    )
    cpu = trained(preset, 64, **values, optimize_for="cpu")
    assert cpu.metrics()["loss"] > 0
    assert fused.metrics() == pytest.approx(cpu.metrics(), rel=1e-3)
    # That includes parameters, the optimiser's moments, priorities and every action taken.
    for name, value in cpu.state().items():
        np.testing.assert_allclose(fused.state()[name], value, 1e-3, 1e-5, err_msg=name)


@pytest.mark.parametrize("own_reward", [False, True])
def test_a_step_copies_no_replay_and_has_no_branch(own_reward, monkeypatch):
    if own_reward:
        monkeypatch.setattr(dqn.DQN, "reward", lambda _, seen, *rest: seen.mean(axis=(1, 2, 3)))
    values = DQN | COMPACT | {"replay_capacity": 4_000, "prioritized": True}
    task = trained(presets.ATARI["dqn"], 0, **values, optimize_for="accelerator")
    state, packed = (
        task._learner.state,
        packing.pack(jax.tree.map(jnp.zeros_like, task._sent), task._sent),
    )
    for lowered in (
        task._act.lower(state, packed),
        task._learner._learn.lower(state, None, 0, False),
    ):
        assert not re.search(r"stablehlo\.(case|if)\b", lowered.as_text())
        assert lowered.compile().memory_analysis().temp_size_in_bytes < task._buffer.size / 2


@pytest.mark.parametrize("seed", range(5))
def test_any_tree_survives_packing(seed):
    rng = np.random.default_rng(seed)
    kinds = rng.permutation(["bool", "uint8", "int8", "int32", "float32", "float32"])
    tree = [rng.normal(1, 9, rng.integers(1, 4, rng.integers(3))).astype(kind) for kind in kinds]
    unpacked = jax.jit(lambda packed: packing.unpack(packed, tree))(packing.pack(tree, tree))
    np.testing.assert_equal(jax.device_get(unpacked), tree)


def test_an_option_that_xla_lacks_is_left_out(monkeypatch):
    monkeypatch.setitem(kernels._CPU_KERNELS, "xla_cpu_option_that_was_removed", True)
    assert kernels.jit(lambda x: x + 1)(1) == 2


@pytest.mark.parametrize("limit", [1, pytest.param(2**31, marks=pytest.mark.slow)])
def test_the_last_row_of_a_large_replay_is_tried_and_left_blank(limit, monkeypatch):
    monkeypatch.setattr(frames, "_LARGE", limit)
    task = trained(presets.ATARI["dqn"], 0, **DQN | {"replay_capacity": 100 + limit // 84**2})
    assert not task.stored.ring.frame[-1].any()
    monkeypatch.setattr(frames, "_marked", lambda frames, row, value: frames.at[0].set(1))
    with pytest.raises(InputError, match="Add --replay_on=host"):
        task.frames.check_last_row()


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
@pytest.mark.slow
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
    seen = task.training_envs._last
    assert seen.observation.shape == (4, 9, 24, 24)
    np.testing.assert_array_equal(
        task.training.memory.observation(task.stored, seen._replace(observation=None)),
        seen.observation,
    )
    assert task.frames.row_bytes == 4 * 3 * 24 * 24


@pytest.mark.parametrize("preset", presets.CARTPOLE)
def test_cartpole_is_learned(tmp_path, preset):
    dqn_cartpole.main([f"--preset={preset}", "--total_steps=40000", f"--workdir={tmp_path}"])
    # Random play scores about 22.
    assert summary(tmp_path)["best_eval_return"] > 150


@pytest.mark.parametrize(
    ("values", "shares"),
    [
        ({}, True),
        pytest.param({"prioritized": True, "munchausen": True}, True, marks=IN_CI),
        pytest.param({"double": True}, False, marks=IN_CI),
    ],
)
def test_updates_that_share_their_work_learn_what_those_in_turn_do(values, shares):
    # The target changes within some steps, and between others.
    values = (
        DQN | {"double": False, "num_envs": 8, "update_period": 2, "target_period": 22} | values
    )
    alone, together = (
        trained(presets.CARTPOLE["dqn"], 160, **values, optimize_for=choice)
        for choice in ("cpu", "accelerator")
    )
    steps = [range(first, first + 4) for first in range(0, together.updates, 4)]
    assert set(map(together.training.can_share, steps)) == {False, shares}
    jax.tree.map(
        lambda x, y: np.testing.assert_allclose(x, y, atol=1e-5), alone.policy(), together.policy()
    )
