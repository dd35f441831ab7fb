import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from agents.keyboard import KeyboardConfig
from agents.settings import InputError
from envs.scavenger import Scavenger
from experiments import evaluate, export, option_keyboard
from experiments.keyboards import learn_phi, load_keyboard, load_phi, train_keyboard
from experiments.runs import load_run
from tests.agents.keyboard.ring import EXACT, GAMMA, STATES, WEIGHTS, Ring
from tests.programs import TINY_ARENA, python

ENV = Scavenger(arena_size=4, num_objects=4, max_steps=10)


PLACES = np.eye(STATES, dtype=np.float32)[:, :, None]


@dataclasses.dataclass(frozen=True)
class Changed(Ring):
    """The ring, with `change` applied to each time step."""

    change: object = None

    def _arrive(self, *arguments):
        state, step = super()._arrive(*arguments)
        return state, self.change(step)


def showing(observation):
    return Changed(change=lambda step: step._replace(observation=observation(**step.observation)))


# It shows one array, [states, 1], and has no cumulants.
BARE = showing(lambda arena, cumulants: arena[:, None])


def arrived(observation, action, step):
    """The ring's cumulants, the first from where the action began and the second from its end."""
    before, after = observation[:, :, 0], step.observation[:, :, 0]
    first = jnp.where(action == 0, before[:, 1], before[:, 6])
    return jnp.stack([first, 0.6 * after[:, 2] + after[:, 4]], axis=1)


@pytest.fixture(scope="module")
def arenas():
    steps = jax.jit(jax.vmap(ENV.reset))(jax.random.split(jax.random.key(5), 64))[1]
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
    with pytest.raises(InputError, match=r"Load it with .*load_phi"):
        load_run(tmp_path / "phi")
    with pytest.raises(InputError, match="is not empty"):
        keyboard.save(tmp_path / "phi")


def test_what_does_not_fit_is_refused(phi, keyboard_run, cartpole_run, arenas):
    keyboard = load_keyboard(keyboard_run)
    for call, message in [
        (lambda: train_keyboard(0, phi=phi), "another arena: arena_size is 4 there and 11 here"),
        (lambda: train_keyboard(0, np.eye(2), env=ENV, phi=phi), "each of the 3 cumulants"),
        (lambda: train_keyboard(0, [[1, 0], [1]]), "rows of equal length"),
        (lambda: train_keyboard(0, env=Ring(), phi=phi), "world Scavenger .* not the world Ring"),
        (lambda: train_keyboard(0, env=ENV, phi=phi, cumulants=arrived), "Give only one"),
        (lambda: train_keyboard(export_to=keyboard_run), "overwrite=True"),
        (lambda: keyboard.act(arenas, (1, 0, 0)), "each of the 2 cumulants"),
        (lambda: keyboard.features(arenas[0]), r"\[batch, 4, 4, 4\], not \[4, 4, 4\]"),
        (lambda: load_keyboard(keyboard_run, seed_index=2), "seeds 0 to 1"),
        (lambda: load_keyboard(cartpole_run), "holds no keyboard. Load it with .*load_run"),
        (lambda: evaluate.main([f"--run={cartpole_run}", "--w=1"]), "takes no task"),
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


def test_a_users_world_and_cumulants_give_the_exact_features_without_their_code(tmp_path):
    import onnxruntime

    config = KeyboardConfig(discount=GAMMA, epsilon=0.7, learning_rate=3e-3)
    options = {"env": BARE, "cumulants": arrived, "config": config, "hidden_sizes": [32]}
    train_keyboard(3000, WEIGHTS, **options).save(run := tmp_path / "run")
    keyboard, w = load_keyboard(run), np.float32([1, -1])
    np.testing.assert_allclose(jax.jit(keyboard.features)(PLACES), EXACT, rtol=0.04, atol=0.1)
    # The two actions are equally good in the first state alone.
    actions = (EXACT[1:] @ w).max(axis=1).argmax(axis=1).tolist()
    assert jax.jit(keyboard.act)(PLACES, w)[1:].tolist() == actions

    export.main([f"--run={run}", f"--output={tmp_path}/a.onnx"])
    inputs = {"observation": PLACES, "w": np.tile(w, (STATES, 1))}
    served = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(["action"], inputs)[0]
    assert served[1:].tolist() == actions
    study = ["--study=transfer", f"--keyboard={run}", f"--workdir={tmp_path}/study"]
    for call, message in [
        (lambda: keyboard.features(PLACES[:, :, 0]), r"\[batch, 7, 1\], not \[7, 7\]"),
        (lambda: option_keyboard.main(study), "made for the world Changed"),
        (lambda: evaluate.main([f"--run={run}"]), "whose code it does not hold"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_the_studies_refuse_a_keyboard_on_a_users_cumulants_for_scavenger(tmp_path):
    def swapped(observation, action, step):
        return step.observation["cumulants"][:, ::-1]

    train_keyboard(0, env=ENV, cumulants=swapped, hidden_sizes=[8]).save(tmp_path / "run")
    flags = [*TINY_ARENA, f"--keyboard={tmp_path}/run", f"--workdir={tmp_path}/study"]
    with pytest.raises(InputError, match="cumulant function swapped"):
        option_keyboard.main(["--study=transfer", *flags])


@pytest.mark.slow
def test_phi_is_learned_in_a_users_world_and_serves_a_keyboard_there(tmp_path):
    phi = learn_phi(20, 3, env=BARE, cumulants=arrived, hidden_sizes=[8])
    train_keyboard(2, env=BARE, phi=phi, hidden_sizes=[8]).save(tmp_path)
    assert load_keyboard(tmp_path).features(PLACES).shape == (STATES, 3, 2, 3)
    np.testing.assert_array_equal(load_phi(tmp_path)(PLACES), phi(PLACES))


class Drifting(Ring):
    def step(self, state, action):
        (at, steps, score), step = super().step(state, action)
        return (at[None], steps, score), step


@pytest.mark.parametrize(
    ("world", "message"),
    [
        (Ring, r"Pass Ring\(\)"),
        ("CartPole-v1", "this str has no reset, step, num_actions, max_steps"),
        (Ring(max_steps=2.5), "max_steps must be a positive whole number"),
        (Changed(change=tuple), "reset must return a pair"),
        (Changed(change=lambda s: s._replace(reward=s.reward[None])), "reward as one number"),
        (Changed(change=lambda s: s._replace(game_over=0.0)), "game_over as one bool"),
        (Drifting(), r"state\[0\] is int32 \[\] from reset and int32 \[1\] from step"),
        (showing(lambda arena, cumulants: {"board": arena}), "It has 'board'"),
        (showing(lambda **both: both | {"action_mask": jnp.ones(2)}), "would be ignored"),
        (BARE, "pass a function as cumulants="),
    ],
)
def test_a_world_of_the_wrong_form_is_refused(world, message):
    with pytest.raises(InputError, match=message):
        train_keyboard(1, env=world)
