"""gymnax's conventions, translated once into `TimeStep`."""

import dataclasses
import functools
import importlib.util
import inspect
import re
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from agents import specs
from agents.observations import ACTION_MASK, EnvSpec
from agents.settings import InputError, suggest
from agents.types import TimeStep, Tree
from envs import action_spaces, arguments, modules, names, spaces
from envs.config import DEFAULT_TIME_LIMIT

TIME_LIMIT = "max_steps_in_episode"

# These show the agent the time, and end when it is up. gymnax reports that as a truncation.
_FINITE_HORIZON = {"discounting_chain", "bernoulli_bandit", "gaussian_bandit", "meta_maze"}


class Adapter:
    """One gymnax environment with its parameters, as a `DeviceEnv`."""

    def __init__(self, env: Any, params: Any, name: str) -> None:
        from gymnax.environments.spaces import gymnax_space_to_gym_space as convert

        self._env, self._params, self._name = env, params, name
        with warnings.catch_warnings(), jax.numpy_rank_promotion("allow"):
            warnings.filterwarnings("ignore", ".*precision lowered")
            self.actions = action_spaces.read(convert(env.action_space(params)), name)
            action = self.actions.spec
            declared = spaces.layout(convert(env.observation_space(params)), action, name)
            shown = jax.eval_shape(lambda: env.reset(jax.random.key(0), params)[0])
        given, described = len(jax.tree.leaves(shown)), len(declared.entries)
        if given != described:
            raise InputError(
                f"{name} gives {given} arrays as an observation, and its observation_space has "
                f"{described}. Declare each of them there."
            )
        entries = {
            key: dataclasses.replace(entry, spec=_as_shown(entry.spec, entry.pick(shown, None)))
            for key, entry in declared.entries.items()
        }
        self.layout = spaces.Layout(entries)
        limit = getattr(params, TIME_LIMIT, np.inf)
        self.time_limit = int(limit) if np.isfinite(limit) else DEFAULT_TIME_LIMIT
        owners = {kind.__module__ for kind in type(env).__mro__}
        ours = {name.rpartition(".")[2] for name in owners if name.startswith("gymnax.")}
        self._ends_at_limit = bool(ours & _FINITE_HORIZON)
        is_minatar = type(env).__module__.startswith("gymnax.environments.minatar.")
        spec = self.layout.spec
        self.described = EnvSpec(observation=spec, action=action, name=name, binary=is_minatar)

    def spec(self) -> EnvSpec:
        return self.described

    def reset(self, key: Array) -> tuple[Tree, TimeStep]:
        with jax.numpy_rank_promotion("allow"):
            seen, state = self._env.reset(key, self._params)
        return state, TimeStep.restart(self._observation(seen))

    def step(self, state: Tree, action: Array, key: Array) -> tuple[Tree, TimeStep]:
        """gymnax begins the next episode within the last step, so its observation is in `info`."""
        played = self.actions.as_played(jnp.asarray(action)[None])[0]
        with jax.numpy_rank_promotion("allow"):
            _, state, *numbers, info = self._play(key, state, played)
        reward, terminated, truncated = (jnp.reshape(jnp.float32(x), ()) for x in numbers)
        ended = terminated + truncated * self._ends_at_limit
        seen = self._observation(info["final_observation"])
        return state, TimeStep.transition(seen, reward, ended, truncated)

    def _play(self, key: Array, state: Tree, action: Tree) -> Tree:
        result = self._env.step(key, state, action, self._params)
        if len(result) != 6 or "final_observation" not in result[5]:
            raise InputError(
                f"{self._name}'s step must return (observation, state, reward, terminated, "
                "truncated, info) with info['final_observation'], as in gymnax 1.1. Subclass "
                "gymnax's Environment, and write step_env and reset_env."
            )
        has_mask = ACTION_MASK in result[5] or hasattr(self._env, "action_masks")
        if has_mask and ACTION_MASK not in self.layout.entries:
            raise InputError(
                f"{self._name} has a mask of legal actions outside its observation. Make the "
                f"observation a dictionary, with the mask under {ACTION_MASK!r}."
            )
        return result

    def _observation(self, seen: Tree) -> Tree:
        entries = self.layout.entries.items()
        return self.layout.join(
            {key: jnp.asarray(each.pick(seen, None), each.spec.dtype) for key, each in entries}
        )


def built_in_id(name: str) -> str:
    """gymnax's own spelling of `name`, if it has one. The version or the suite may be left out."""
    if not importlib.util.find_spec("gymnax"):
        return name

    def letters(text: str) -> str:
        return re.sub(r"[\W_]", "", text).lower()

    ids = _gymnax().registered_envs
    parts = {id: [letters(part) for part in id.rpartition("-")[::2]] for id in ids}
    found = [id for id, (a, b) in parts.items() if letters(name) in (a, a + b, b + a)]
    return found[0] if len(found) == 1 and name not in ids else name


@functools.cache
def load(module: str, id: str, env_args: str, time_limit: int) -> Adapter:
    gymnax, given = _gymnax(), arguments.parse(env_args)
    if module:
        modules.import_for_env(module, names.GYMNAX)
    if id not in gymnax.registered_envs:
        own = f"If a module registers it, name that: --env={names.GYMNAX}MODULE:{id}."
        remedy = f"{module} must call gymnax.register({id!r}, YourEnv)." if module else own
        raise InputError(
            f"gymnax has no environment {id}. {suggest(id, gymnax.registered_envs)}\n{remedy}"
        )
    env, params, changes = _make(id, given)
    known = [field.name for field in dataclasses.fields(params)]
    named = [*known, *inspect.signature(type(env)).parameters]
    arguments.refuse_unknown([name for name in changes if name not in known], named, id)
    if time_limit and TIME_LIMIT not in known:
        raise InputError(f"--max_episode_steps needs a field {TIME_LIMIT} in {id}'s parameters.")
    for name, value in changes.items():
        changes[name] = _like(getattr(params, name), value, name)
    if not time_limit and _inherits_time_limit(params):
        raise InputError(
            f"{id} would end every game after one step, which is gymnax's default. Declare "
            f"{TIME_LIMIT} in its EnvParams and return those from default_params, or add "
            "--max_episode_steps=N."
        )
    if time_limit:
        # BernoulliBandit computes with its limit, and needs a float.
        is_float = isinstance(getattr(params, TIME_LIMIT), float)
        changes[TIME_LIMIT] = float(time_limit) if is_float else time_limit
    return Adapter(env, dataclasses.replace(params, **changes), id)


def _gymnax() -> Any:
    if not importlib.util.find_spec("gymnax"):
        raise InputError(
            "This needs the gymnax extra. In qdeck's checkout, run: pip install '.[gymnax]'\n"
            "Anywhere else, run: pip install gymnax"
        )
    import gymnax

    return gymnax


def _make(id: str, given: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    """The environment, its default parameters, and what its constructor did not take."""
    taken = dict(given)
    while True:
        try:
            env, params = _gymnax().make(id, **taken)
            return env, params, {name: x for name, x in given.items() if name not in taken}
        except TypeError as error:
            if missing := re.search(r"__init__\(\) missing \d+ required .*?'(\w+)'", str(error)):
                remedy = f"Add --env_args={missing[1]}=VALUE."
                raise InputError(f"{id} needs an argument. {remedy}") from error
            unknown = re.search(r"unexpected keyword argument '(\w+)'", str(error))
            if taken and "takes no arguments" in str(error):
                taken.clear()
            elif unknown and unknown[1] in taken:
                del taken[unknown[1]]
            else:
                raise


def _inherits_time_limit(params: Any) -> bool:
    """Whether it is the 1 of gymnax's base class, which nobody chose."""
    owners = [kind for kind in type(params).__mro__ if TIME_LIMIT in vars(kind)]
    return owners == [_gymnax().EnvParams] and getattr(params, TIME_LIMIT) == 1


def _like(default: Any, value: Any, name: str) -> Any:
    """A parameter's value from `--env_args`, which must be of its default's kind."""
    if default is None or isinstance(default, str):
        return value
    is_fraction = type(default) is int and isinstance(value, float) and not value.is_integer()
    if (
        np.asarray(value).dtype.kind not in "biuf"
        or np.ndim(value) != np.ndim(default)
        or is_fraction
    ):
        raise InputError(f"--env_args: {name} must be a number like {default}, not {value!r}.")
    return jnp.asarray(value) if isinstance(default, Array | np.ndarray) else value


def _as_shown(spec: Any, shown: Any) -> Any:
    """Several of gymnax's environments declare another shape or type than they give."""
    if jnp.issubdtype(shown.dtype, jnp.floating):
        return specs.Array(shown.shape, "float32")
    return dataclasses.replace(spec, shape=shown.shape)
