from tests.programs import TINY_CARTPOLE, python


def test_agents_start_no_backend_and_load_no_emulator_or_flag():
    code = """
import sys, jax
from absl import flags
import agents.dqn, agents.keyboard, agents.replay
print({"envpool", "tensorflow", "orbax"} & sys.modules.keys())
print([name for name in flags.FLAGS.flags_by_module_dict() if name.startswith("agents")])
# This is refused once a backend has started.
jax.config.update("jax_num_cpu_devices", 2)
"""
    assert python(code).split() == ["set()", "[]"]


def test_training_imports_no_extra(tmp_path):
    code = """
import sys
from experiments import dqn_cartpole
dqn_cartpole.main(sys.argv[1:])
print({"onnx", "onnxruntime", "tensorflow", "torch", "wandb"} & sys.modules.keys())
"""
    flags = [*TINY_CARTPOLE, "--total_steps=120", f"--workdir={tmp_path}"]
    assert python(code, *flags) == "set()\n"
