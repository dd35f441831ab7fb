"""Traces a user's world once, and refuses one that does not have the form of a `World`."""

import numbers
from collections.abc import Mapping

import jax
import numpy as np

from agents.keyboard.worlds import World, as_dictionary
from agents.observations import ACTION_MASK
from agents.settings import InputError
from agents.types import TimeStep, Tree


def check_world(world: World, needs_cumulants: bool) -> TimeStep:
    """Returns the shapes and types of one of its time steps."""
    name = type(world).__name__
    if isinstance(world, type):
        raise InputError(f"env must be a world, not its class. Pass {world.__name__}().")
    if missing := [
        x for x in ("reset", "step", "num_actions", "max_steps") if not hasattr(world, x)
    ]:
        raise InputError(
            f"env must be an agents.keyboard.World, and this {name} has no {', '.join(missing)}. "
            "For a Gymnasium or EnvPool environment, use agents.keyboard.ReplayedKeyboard."
        )
    for count in ("num_actions", "max_steps"):
        if not isinstance(value := getattr(world, count), numbers.Integral) or int(value) < 1:
            raise InputError(f"{name}.{count} must be a positive whole number, not {value!r}.")
    before = _checked(f"{name}.reset", jax.eval_shape(lambda: world.reset(jax.random.key(0))))
    after = _checked(f"{name}.step", jax.eval_shape(world.step, before[0], np.int32(0)))
    _check_same_form(name, before, after)
    _check_observation(name, as_dictionary(after[1].observation), needs_cumulants)
    return after[1]


def _checked(method: str, result: Tree) -> tuple[Tree, TimeStep]:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], TimeStep)):
        raise InputError(f"{method} must return a pair: its state, and an agents.types.TimeStep.")
    for field in ("reward", "discount", "score", "game_over", "time_limit"):
        value, is_flag = getattr(result[1], field), field in ("game_over", "time_limit")
        if getattr(value, "shape", None) != () or (is_flag and value.dtype != bool):
            raise InputError(
                f"{method} must give {field} as one {'bool' if is_flag else 'number'}, with no "
                f"batch axis, and it gives {_described(value)}."
            )
    return result


def _check_same_form(name: str, before: Tree, after: Tree) -> None:
    first, later = (
        {
            label + jax.tree_util.keystr(path): x
            for label, tree in zip(("state", "step"), both, strict=True)
            for path, x in jax.tree.leaves_with_path(tree)
        }
        for both in (before, after)
    )
    for path in first | later:
        old: Tree = first.get(path)
        new: Tree = later.get(path)
        fits = old is not None and new is not None and old.shape == new.shape
        # In a loop, JAX gives a Python number the type that it meets.
        if not (fits and (old.weak_type or old.dtype == new.dtype)):
            raise InputError(
                f"{name}.reset and {name}.step must give the same shapes and types, and {path} is "
                f"{_described(old)} from reset and {_described(new)} from step."
            )


def _check_observation(name: str, observation: Mapping[str, Tree], needs_cumulants: bool) -> None:
    if not hasattr(observation.get("arena"), "shape"):
        raise InputError(
            f"{name}'s observation must be one array, or a dictionary whose 'arena' is the one "
            f"array that the networks see. It has {', '.join(map(repr, observation))}, and its "
            f"arena is {_described(observation.get('arena'))}."
        )
    if ACTION_MASK in observation:
        raise InputError(
            f"{name}'s observation has an {ACTION_MASK}, which would be ignored: every action of "
            "a World is legal. Leave it out, or use agents.keyboard.ReplayedKeyboard."
        )
    cumulants: Tree = observation.get("cumulants")
    if needs_cumulants and not (getattr(cumulants, "ndim", 0) == 1 and cumulants.size):
        raise InputError(
            f"{name}'s observation must have 'cumulants', a vector, and it has "
            f"{_described(cumulants)}. Add one, or pass a function as cumulants=."
        )


def _described(value: Tree) -> str:
    if hasattr(value, "shape"):
        return f"{value.dtype} {list(value.shape)}"
    return "nothing" if value is None else f"a {type(value).__name__}"
