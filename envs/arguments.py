"""An environment's own arguments, between the text of `--env_args` and Python values."""

import ast
import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from agents.settings import InputError, suggest
from envs import secret_names

HELP = "The environment's own arguments, as size=5,slippery=false or as JSON."

_HIDDEN = "hidden"
# Those of an absolute path, which may follow a prefix such as "gymnasium:".
_FOLDERS = re.compile(r"(^|[:=,;\s])(?!//[^/])(~[^/]*)?/(.*/(?=.))?")
_MAX_DEPTH = 16
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\\n]|\\.)*'"""
_BARE_KEY = r"""[^][(){}<>,=:'"]+"""
_BARE_VALUE = r"""[^][(){}<>,='"]+"""
_WHOLE = r"[-+]?(0|[1-9]\d*(_\d+)*)"
_REAL = r"(?i)[-+]?((\d+\.\d*|\.\d+)(e[-+]?\d+)?|\d+e[-+]?\d+|inf|infinity|nan)"
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def parse(text: str) -> dict[str, Any]:
    """Reads name=value pairs, JSON, a YAML flow mapping or a printed Python dictionary.

    >>> parse("size=5, rows=[SF, FG]") == parse("{'rows': ['SF', 'FG'], 'size': 5}")
    True
    """
    reader = _Reader(text)
    arguments = reader.mapping(r"\}" if reader.take(r"\{") else r"\Z", 0)
    reader.expect(r"\Z")
    for name in arguments:
        if not (isinstance(name, str) and name.isidentifier()):
            raise InputError(f"--env_args has {name!r}, which cannot be the name of an argument.")
    return arguments


def canonical(text: str) -> str:
    """The one spelling of these arguments, which `parse` reads back.

    >>> canonical('{"slippery": false, "map": "4x4", "level": "7"}')
    'level="7",map=4x4,slippery=false'
    """
    return spelled(parse(text))


def spelled(arguments: Mapping[str, Any]) -> str:
    return ",".join(f"{name}={_spell(value)}" for name, value in sorted(arguments.items()))


def has_secret(value: Any) -> bool:
    return any(secret_names.find(str(value)))


def hidden(value: Any, name: object = "") -> Any:
    """Settings, or the value of the one called `name`, with a word in place of each secret.

    >>> hidden({"env_args": "db={password:x,port:1}", "url": "ftp://me:x@host", "seed": 1})
    {'env_args': 'db={password:hidden,port:1}', 'url': 'hidden', 'seed': 1}
    """
    if not has_secret({name: value}):
        return value
    if name == "env_args":
        return spelled(hidden(parse(value)))
    if isinstance(value, Mapping) and not secret_names.is_secret(str(name)):
        return {key: hidden(each, key) for key, each in value.items()}
    return _HIDDEN


def without_folders(value: Any, name: object = "") -> Any:
    """Settings with each absolute path cut to its last part."""
    if name == "env_args":
        return spelled(without_folders(parse(value)))
    if isinstance(value, dict):
        return {key: without_folders(each, key) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(without_folders, value))
    return _FOLDERS.sub(r"\1", value) if isinstance(value, str) else value


def hidden_in(message: str, env_args: str) -> str:
    """A message without the secrets that it names, or that are among `env_args`."""
    for _, value in secret_names.find(f"{env_args} {message}"):
        message = message.replace(value, _HIDDEN) if value else message
    return message


def refuse_flags(arguments: Collection[str], flags: Mapping[str, str]) -> None:
    """Refuses an argument that a flag sets. `flags` has the flag's name for each of those."""
    for name in arguments:
        if name in flags:
            raise InputError(f"--env_args cannot set {name}. Use --{flags[name]}.")


def refuse_unknown(arguments: Collection[str], known: Collection[str], env: str) -> None:
    for name in arguments:
        if name not in known:
            remedy = suggest(name, known) if known else "It takes none."
            raise InputError(f"--env_args has {name}, which is no argument of {env}. {remedy}")


class _Reader:
    """The four spellings differ in too many small ways for a JSON or YAML parser to read all."""

    def __init__(self, text: str) -> None:
        self._text, self._at = text.strip(), 0

    def take(self, pattern: str) -> re.Match[str] | None:
        """Moves past `pattern`, if it comes next."""
        match = re.compile(rf"\s*+({pattern})").match(self._text, self._at)
        if match:
            self._at = match.end()
        return match

    def expect(self, pattern: str) -> str:
        if match := self.take(pattern):
            return match[1]
        raise self._error()

    def mapping(self, end: str, depth: int) -> dict[Any, Any]:
        values = {}
        while not self.take(end):
            key = self._scalar(_BARE_KEY)
            if key in values:
                raise InputError(f"--env_args sets {key} twice.")
            self.expect("[=:]")
            values[key] = self._value(depth)
            self.expect(f",|(?={end})")
        return values

    def _sequence(self, end: str, depth: int) -> list[Any]:
        values = []
        while not self.take(end):
            values.append(self._value(depth))
            self.expect(f",|(?={end})")
        return values

    def _value(self, depth: int) -> Any:
        if depth > _MAX_DEPTH:
            raise InputError(f"--env_args is nested more than {_MAX_DEPTH} levels deep.")
        if self.take(r"\{"):
            return self.mapping(r"\}", depth + 1)
        if self.take(r"\["):
            return self._sequence(r"\]", depth + 1)
        if self.take(r"\("):
            return tuple(self._sequence(r"\)", depth + 1))
        # NumPy's scalars print as np.float64(0.5) and np.True_.
        if self.take(r"np\.\w+\("):
            value = self._scalar(_BARE_VALUE)
            self.expect(r"\)")
            return value
        if truth := self.take(r"np\.(True|False)_"):
            return truth[2] == "True"
        return self._scalar(_BARE_VALUE)

    def _scalar(self, bare: str) -> Any:
        quoted = self.take(_QUOTED)
        if not quoted:
            return _typed(self.expect(bare).strip())
        try:
            return _unquoted(quoted[1])
        except (SyntaxError, ValueError) as error:
            raise self._error() from error

    def _error(self) -> InputError:
        # The message would show it.
        secret_names.refuse(self._text)
        rest = self._text[self._at :].strip()
        where = f"at {rest[:30]!r}" if rest else "to its end"
        return InputError(
            f"--env_args={self._text[:200]!r} cannot be read {where}. Write name=value pairs, as "
            "size=5,goals=[1,2],map=small. Values are numbers, true, false, null, text and lists."
        )


def _unquoted(text: str) -> str:
    try:
        return json.loads(text)
    except ValueError:
        return ast.literal_eval(text)


def _typed(word: str) -> Any:
    """The value of a word that has no quotes."""
    if word in ("null", "None", "~"):
        return None
    if re.fullmatch(_WHOLE, word):
        return int(word)
    if re.fullmatch(_REAL, word):
        return float(word)
    return _TRUTH.get(word.lower(), word)


def _spell(value: Any) -> str:
    if isinstance(value, dict):
        pairs = sorted(f"{_spell(key)}:{_spell(each)}" for key, each in value.items())
        return "{" + ",".join(pairs) + "}"
    if isinstance(value, list | tuple):
        items = ",".join(map(_spell, value))
        return f"[{items}]" if isinstance(value, list) else f"({items})"
    plain = isinstance(value, str) and re.fullmatch(r"(?!np\.)[\w./-]+", value, re.ASCII)
    return value if plain and _typed(value) == value else json.dumps(value)
