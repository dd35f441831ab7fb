import jax
import numpy as np
import pytest

from agents.keyboard import KeyboardConfig
from agents.settings import InputError
from envs.scavenger import Scavenger
from experiments import evaluate, export
from experiments.keyboards import learn_phi, load_keyboard, load_phi, train_keyboard
from experiments.runs import load_run
from tests.programs import python

ENV = Scavenger(arena_size=4, num_objects=4, max_steps=10)


@pytest.fixture(scope="module")
def arenas():
    steps = jax.vmap(ENV.reset)(jax.random.split(jax.random.key(5), 64))[1]
    return np.asarray(steps.observation["arena"])


@pytest.fixture(scope="module")
def phi():
    return learn_phi(20, width=3, env=ENV, hidden_sizes=[8])


@pytest.mark.slow
def test_one_call_trains_the_first_seed_of_the_study(keyboard_run, arenas):
    saved, config = load_keyboard(keyboard_run), KeyboardConfig(learning_rate=3e-3)
    options = {"env": ENV, "config": config, "hidden_sizes": [32]}
    trained, untrained = (train_keyboard(n, saved.policy_weights, **options) for n in (2000, 0))
    # Rounding differs with the number of seeds, and learning magnifies it.
    assert np.abs(trained.features(arenas) - saved.features(arenas)).mean() < 0.15
    assert np.abs(untrained.features(arenas) - saved.features(arenas)).mean() > 0.5


def test_a_keyboard_on_a_learned_phi_is_saved_and_loaded_with_it(phi, arenas, tmp_path):
    phi.save(tmp_path / "phi")
    keyboard = train_keyboard(2, env=ENV, phi=tmp_path / "phi", hidden_sizes=[8, 4])
    assert keyboard.policy_weights.tolist() == np.eye(3).tolist()
    keyboard.save(tmp_path / "keyboard")
    loaded = load_keyboard(tmp_path / "keyboard")
    np.testing.assert_array_equal(loaded.features(arenas), keyboard.features(arenas))
    for each in (loaded.phi, load_phi(tmp_path / "phi"), load_phi(tmp_path / "keyboard")):
        np.testing.assert_array_equal(each(arenas), phi(arenas))
    with pytest.raises(InputError, match="is not empty"):
        keyboard.save(tmp_path / "phi")


def test_what_does_not_fit_is_refused(phi, keyboard_run, cartpole_run, arenas):
    keyboard = load_keyboard(keyboard_run)
    for call, message in [
        (lambda: train_keyboard(0, phi=phi), "another arena: arena_size is 4 there and 11 here"),
        (lambda: train_keyboard(0, np.eye(2), env=ENV, phi=phi), "each of the 3 cumulants"),
        (lambda: train_keyboard(0, [[1, 0], [1]]), "rows of equal length"),
        (lambda: train_keyboard(0, env=type("Mine", (Scavenger,), {})()), "not a Mine"),
        (lambda: train_keyboard(export_to=keyboard_run), "overwrite=True"),
        (lambda: keyboard.act(arenas, (1, 0, 0)), "each of the 2 cumulants"),
        (lambda: keyboard.features(arenas[0]), r"\[batch, 4, 4, 4\], not \[4, 4, 4\]"),
        (lambda: load_keyboard(keyboard_run, seed_index=2), "seeds 0 to 1"),
        (lambda: load_keyboard(cartpole_run), "holds no keyboard"),
        (lambda: load_run(keyboard_run), "option_keyboard"),
        (lambda: evaluate.main([f"--run={keyboard_run}"]), "as --keyboard or --phi"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


@pytest.mark.slow
def test_tensorflow_alone_gives_jaxs_actions_for_new_tasks(keyboard_run, arenas, tmp_path):
    flags = [f"--run={keyboard_run}", "--seed_index=1", "--format=saved_model"]
    export.main([*flags, f"--output={tmp_path}/model"])
    w = np.random.default_rng(1).normal(size=(len(arenas), 2)).astype(np.float32)
    np.savez(tmp_path / "in.npz", observation=arenas, w=w)
    code = """
import sys
sys.modules["jax"] = None
import numpy as np, tensorflow as tf
serve = tf.saved_model.load(sys.argv[1] + "/model").signatures["serving_default"]
np.savez(sys.argv[1] + "/out.npz", **serve(**np.load(sys.argv[1] + "/in.npz")))
"""
    python(code, tmp_path)
    out, keyboard = np.load(tmp_path / "out.npz"), load_keyboard(keyboard_run, seed_index=1)
    np.testing.assert_allclose(out["successor_features"], keyboard.features(arenas), atol=1e-5)
    actions = jax.vmap(lambda arena, w: keyboard.act(arena[None], w)[0])(arenas, w)
    assert out["action"].tolist() == actions.tolist()
    assert len(set(actions.tolist())) == 4


def test_the_one_call_exports(arenas, tmp_path):
    from ai_edge_litert.interpreter import Interpreter

    keyboard = train_keyboard(0, env=ENV, hidden_sizes=[8], export_to=tmp_path / "a.tflite")
    serve = Interpreter(str(tmp_path / "a.tflite")).get_signature_runner("serving_default")
    out = serve(observation=arenas, w=np.float32([[0.3, -2]] * len(arenas)))
    assert out["action"].tolist() == keyboard.act(list(arenas), (0.3, -2)).tolist()


def test_phi_exports(phi, arenas, tmp_path):
    import onnxruntime

    phi.export(tmp_path / "a.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    np.testing.assert_allclose(session.run(["phi"], {"observation": arenas})[0], phi(arenas), 1e-5)
