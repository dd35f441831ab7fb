"""The ids of environments as people type them, and what a mistyped one may have meant."""

import difflib
import functools
import os
import re

import envpool
import gymnasium

from agents.settings import InputError
from envs.atari_games import GAMES

GYMNASIUM, GYMNAX = "gymnasium:", "gymnax:"

_VERSION = re.compile(r"[-_ ]v(\d+)$", re.IGNORECASE)


def envpool_id(name: str) -> str | None:
    """The id of the EnvPool task that `name` means. Atari's games are not among them.

    Without a version it is the latest, as in Gymnasium.

    >>> envpool_id("lunar_lander"), envpool_id("Jumanji/Snake-v1"), envpool_id("Acrobot-v9")
    ('LunarLander-v3', 'Snake-v1', None)
    """
    letters, version = _split(name)
    versions = _envpool_ids().get(letters, {})
    return versions.get(max(versions, default=0) if version is None else version)


def with_prefix(name: str, prefix: str) -> str:
    """The one spelling of PREFIX:ID or PREFIX:MODULE:ID.

    >>> with_prefix(" Gymnax: ./maze.py : Maze-v0", GYMNAX)
    'gymnax:maze.py:Maze-v0'
    """
    text = name.strip()
    text = text[len(prefix) :] if text.lower().startswith(prefix) else text
    module, colon, id = (part.strip() for part in text.rpartition(":"))
    is_file = module.endswith(".py")
    is_module = all(part.replace("-", "_").isidentifier() for part in module.split("."))
    if not id or id.endswith(".py") or (colon and not (is_file or is_module)):
        raise InputError(
            f"--env={name} must be {prefix}ID or {prefix}MODULE:ID, where MODULE is a module's "
            f"name or a path that ends in .py, as {prefix}maze.py:Maze-v0."
        )
    return f"{prefix}{os.path.normpath(module) if is_file else module}{colon}{id}"


def has_version(name: str) -> bool:
    return _split(name)[1] is not None


def nearest(name: str, prefer_gymnasium: bool = False) -> list[str]:
    """Up to three values of `--env` that look like `name`, from every family."""
    letters, name = _split(name)[0], name.strip()
    if name in gymnasium.registry and not envpool_id(name):
        return [GYMNASIUM + name, *filter(None, [envpool_id(letters)])]
    # Of the ids that share their letters, the latest one without a namespace comes last.
    ids = sorted(gymnasium.registry, key=lambda id: ("/" not in id, id))
    known = {_split(id)[0]: GYMNASIUM + id for id in ids}
    if prefer_gymnasium and letters in known:
        return [known[letters]]
    known |= {key: versions[max(versions)] for key, versions in _envpool_ids().items()}
    if letters not in known:
        known |= {game.lower(): game for game in GAMES}
    if letters in known:
        return [known[letters]]
    longer = sorted((key for key in known if len(letters) > 3 and letters in key), key=len)
    similar = difflib.get_close_matches(letters, known, cutoff=0.7)
    return [known[key] for key in dict.fromkeys(longer + similar)][:3]


def advice(name: str) -> str:
    """A sentence on what to type in place of `name`, which no family knows."""
    if re.search(r"(?i)minatar|bsuite", name):
        return f"For gymnax's environments, write --env={GYMNAX}{name.strip()}."
    if ":" in name:
        rest = re.sub(r"(?i)^gym:", "", name.strip())
        return f"For a Gymnasium environment, write --env={GYMNASIUM}{rest}."
    if found := nearest(name):
        return f"Did you mean {' or '.join(found)}?"
    return (
        "Name an Atari game (Pong), an EnvPool id (Acrobot-v1), gymnax:ID, gymnasium:ID, or "
        "gymnasium:MODULE:ID for your own."
    )


def _split(name: str) -> tuple[str, int | None]:
    """An id's letters and digits in lower case, without its namespace, and its version."""
    name = name.strip().rpartition("/")[2]
    version = _VERSION.search(name)
    letters = re.sub(r"[\W_]", "", _VERSION.sub("", name)).lower()
    return letters, int(version[1]) if version else None


@functools.cache
def _envpool_ids() -> dict[str, dict[int, str]]:
    """Each task's id by its letters and its version. EnvPool lists an id before its aliases."""
    atari = {f"{game}-v5" for game in GAMES}
    ids: dict[str, dict[int, str]] = {}
    for id in envpool.list_all_envs():
        if id not in atari:
            letters, version = _split(id)
            ids.setdefault(letters, {}).setdefault(version or 0, id)
    return ids
