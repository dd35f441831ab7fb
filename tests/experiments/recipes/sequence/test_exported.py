import json
import shutil

import jax
import numpy as np
import onnxruntime
import pytest

from agents.settings import InputError
from experiments import export, formats
from experiments.policies import load_policy
from experiments.recipes.sequence.exported import make_model
from tests import robots
from tests.programs import ROOT

# As the Open X-Embodiment notebook runs RT-1.
TF_AGENTS = """
import json, sys, numpy as np
from tf_agents.policies.py_tf_eager_policy import SavedModelPyTFEagerPolicy
from tf_agents.specs import array_spec
from tf_agents.trajectories import time_step

seen, starts, plays = dict(np.load(sys.argv[2])), json.loads(sys.argv[3]), []
for compiled in (False, True):
    policy = SavedModelPyTFEagerPolicy(
        sys.argv[1], load_specs_from_pbtxt=True, use_tf_function=compiled
    )
    state, actions = policy.get_initial_state(batch_size=1), []
    for time in range(len(seen["image"])):
        observation = {key: seen[key][time, 0] for key in policy.time_step_spec.observation}
        step = time_step.transition(observation, reward=np.zeros((), np.float32))
        step = time_step.restart(observation) if time in starts else step
        action, state, _ = policy.action(step, state)
        assert array_spec.check_arrays_nest(action, policy.action_spec)
        actions.append(action)
    plays.append({key: [each[key].tolist() for each in actions] for key in action})
bounds = {k: [x.minimum.tolist(), x.maximum.tolist()] for k, x in policy.action_spec.items()}
print(json.dumps([plays, bounds, int(policy.get_train_step())]))
"""


def exported(format, path):
    formats.export(make_model(robots.policy(), format), format, path)
    return path


@pytest.fixture(scope="module")
def saved_model(tmp_path_factory):
    return exported("saved_model", tmp_path_factory.mktemp("saved") / "policy")


def test_onnx_hands_its_history_from_step_to_step(tmp_path):
    session = onnxruntime.InferenceSession(exported("onnx", tmp_path / "policy.onnx"))
    empty = {
        each.name: np.zeros([2, *each.shape[1:]], "int32" if "int" in each.type else "float32")
        for each in session.get_inputs()
        if each.name.startswith("history/")
    }
    assert empty.keys() == {"history/tokens", "history/length"}
    seen, names = robots.observations(2), [each.name for each in session.get_outputs()]
    expected, history = robots.expected_actions(seen), empty
    for time in range(robots.STEPS):
        inputs = {f"observation/{name}": x[time] for name, x in seen.items()}
        inputs |= empty if time in robots.STARTS else history
        outputs = dict(zip(names, session.run(names, inputs), strict=True))
        history = {name: outputs[f"next_{name}"] for name in history}
        for name, wanted in expected.items():
            np.testing.assert_allclose(outputs[f"action/{name}"], wanted[time], atol=1e-6)


def test_a_saved_model_is_called_with_a_time_step_and_a_state(saved_model):
    import tensorflow as tf

    from experiments.formats.agents_policy import TimeStep

    policy, seen = tf.saved_model.load(str(saved_model)), robots.observations(2)
    expected, state = robots.expected_actions(seen), policy.get_initial_state(batch_size=2)
    for time in range(robots.STEPS):
        kind = tf.fill([2], int(time not in robots.STARTS))
        observation = {name: tf.constant(x[time]) for name, x in seen.items()}
        step = TimeStep(kind, tf.zeros(2), tf.ones(2), observation)
        action, state, _ = policy.action(step, state)
        for name, wanted in expected.items():
            np.testing.assert_allclose(action[name], wanted[time], atol=1e-6)


@robots.needs_robot_python
def test_tf_agents_loads_the_saved_model_and_acts_as_jax_does(saved_model, tmp_path):
    np.savez(tmp_path / "seen.npz", **(seen := robots.observations(2)))
    with robots.robot_python(
        TF_AGENTS, saved_model, tmp_path / "seen.npz", list(robots.STARTS)
    ) as process:
        said = process.communicate()[0]
    assert process.returncode == 0
    (eager, compiled), bounds, step = json.loads(said.splitlines()[-1])
    assert eager == compiled
    for name, wanted in robots.expected_actions(seen).items():
        np.testing.assert_allclose(eager[name], wanted[:, 0], atol=1e-6)
    assert bounds == {"stop": [0, 1], "move": [[-1, 0], [1, 5]], "grip": [-1, 1]}
    assert step == 120


def test_tflite_is_refused():
    with pytest.raises(InputError, match="exports as saved_model or onnx"):
        make_model(robots.policy(), "tflite")


def test_a_released_run_exports_with_its_own_actions(tmp_path):
    shutil.unpack_archive(ROOT / "tests/stored/format1_sweep_of_a_clone.zip", tmp_path)
    export.main([f"--run={tmp_path}/seed=1", f"--output={tmp_path}/clone.onnx"])
    session = onnxruntime.InferenceSession(tmp_path / "clone.onnx")
    released, policy = np.load(tmp_path / "expected.npz"), load_policy(tmp_path / "seed=1")
    images = released["observations"][:, 0]
    empty = jax.device_get(policy.agent.initial_history(policy.params, len(images)))
    inputs = {"history/tokens": empty.tokens, "history/length": empty.length}
    (actions,) = session.run(["action/action"], inputs | {"observation/image": images})
    np.testing.assert_array_equal(actions, released["logits"][:, 0, 0].argmax(axis=-1))
