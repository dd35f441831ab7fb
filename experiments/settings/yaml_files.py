"""Settings from YAML: the files that users write, and a run's own `config.yaml`."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

from ruamel.yaml import YAML, YAMLError, composer, events, nodes, reader

from agents.settings import InputError, check_commas
from experiments.settings.versions import FORMAT_VERSION, refuse_later

# An alias counts at its expanded size.
MOST_BYTES = 1_000_000
MOST_VALUES = 20_000
MOST_LEVELS = 20

# The one setting that may be a mapping. It goes to an environment, which declares no types.
ENV_ARGS = "env_args"
_TRUTH = {"yes": True, "on": True, "no": False, "off": False}
_TAG = "tag:yaml.org,2002:"
_TYPED = ("!!null", "!!bool", "!!int", "!!float")


@dataclasses.dataclass(frozen=True)
class Scalar:
    """
    Attributes:
        text: What was typed, less any quotes.
        value: The number, boolean or None that YAML takes it for, or else the text.
        plain: Whether it has neither quotes nor a tag.
        line: Where it is, from 1.
    """

    text: str
    value: Any = dataclasses.field(compare=False)
    plain: bool = dataclasses.field(compare=False)
    line: int = dataclasses.field(compare=False)


Node: TypeAlias = Scalar | list["Node"] | dict[Scalar, "Node"]


def read_settings(path: Path) -> dict[str, Any]:
    """The settings in a user's file, by the names of their flags.

    Each is the text that was typed, or a list of such, so that the setting's type decides what
    `1.10` means. A mapping under `env_args` is a dictionary with YAML's own types.
    """
    return _read(path, load(path), as_typed)


def read_yaml(path: Path) -> dict[str, Any]:
    """The settings in a file that qdeck wrote, with YAML's own types."""

    def convert(path: Path, name: str, node: Node) -> Any:
        _check_flat(path, name, node)
        return _values(node, lambda scalar: scalar.value)

    return _read(path, _load_stored(path), convert)


def load(path: Path) -> Node | None:
    """The file's one document, if it has one."""
    with path.open("rb") as file:
        data = file.read(MOST_BYTES + 1)
    if len(data) > MOST_BYTES:
        raise InputError(
            f"{path} is over {MOST_BYTES:,} bytes, the limit for settings. Is it the right file?"
        )
    return _compose(path, data)


def flag_name(key: object) -> str:
    return str(key).strip().lstrip("-").replace("-", "_").lower()


def by_flag(path: Path, node: Node | None, otherwise: str) -> dict[str, Node]:
    """A mapping's entries by the names of their flags. `otherwise` refuses anything else."""
    if node is None or _is_null(node):
        return {}
    if not isinstance(node, dict):
        raise InputError(otherwise)
    entries = {}
    for key, value in node.items():
        if (name := flag_name(key.text)) in entries:
            raise InputError(
                f"{path} sets {name} twice: {key.text} on line {key.line} is a duplicate key. "
                "Keep one."
            )
        entries[name] = value
    return entries


def as_typed(path: Path, name: str, node: Node) -> Any:
    """The value of the setting `name`, as `read_settings` gives it."""

    _check_flat(path, name, node)
    return _values(node, _argument if isinstance(node, dict) else lambda scalar: scalar.text)


def _read(
    path: Path, tree: Node | None, convert: Callable[[Path, str, Node], Any]
) -> dict[str, Any]:
    expected = f"{path} must hold lines such as 'learning_rate: 1e-4'."
    entries = by_flag(path, tree, expected)
    # First, since a later format may hold anything.
    if "format_version" in entries:
        _check_version(path, entries.pop("format_version"))
    for name, node in entries.items():
        if _is_null(node):
            raise InputError(
                f"{path}: {name} has no value. Give one, '' for empty text, or remove the line."
            )
    return {name: convert(path, name, node) for name, node in entries.items()}


def _check_version(path: Path, node: Node) -> None:
    text = node.text.removesuffix(".0") if isinstance(node, Scalar) else ""
    if not text.isdecimal() or float(text) < 1:
        raise InputError(f"{path}: format_version must be a number from 1 to {FORMAT_VERSION}.")
    refuse_later(path, int(text[:20]))


def _check_flat(path: Path, name: str, node: Node, in_list: bool = False) -> None:
    if isinstance(node, list):
        for each in node:
            _check_flat(path, name, each, in_list=True)
    elif isinstance(node, dict) and (in_list or name != ENV_ARGS):
        raise InputError(f"{path}: {name} needs a single value. Settings are not nested.")


def _argument(scalar: Scalar) -> Any:
    # YAML 1.2 makes text of "no", which an environment would take for true.
    return _TRUTH.get(scalar.text.lower(), scalar.value) if scalar.plain else scalar.value


def _is_null(node: Node) -> bool:
    return isinstance(node, Scalar) and node.value is None


def _values(node: Node, read: Callable[[Scalar], Any]) -> Any:
    if isinstance(node, dict):
        return {key.value: _values(value, read) for key, value in node.items()}
    return [_values(each, read) for each in node] if isinstance(node, list) else read(node)


def _load_stored(path: Path) -> Node | None:
    """The same as `load` but for line numbers, and quick for many files that share their lines.

    Parsing a run's settings takes longer than reading its metrics, and a sweep has thousands.
    """
    if path.stat().st_size < MOST_VALUES:
        data = re.sub(rb"\A#[ -~]*\n", b"", path.read_bytes())
        entries = re.findall(rb"(?m)^[a-z][ -~]*\n(?:- [ -~]*\n)*", data)
        # Aliases count towards the limits of the whole file.
        if b"".join(entries) == data and b"*" not in data:
            with contextlib.suppress(InputError):
                if len(tree := dict(map(_entry, entries))) == len(entries):
                    return tree
    return load(path)


@functools.lru_cache(maxsize=4096)
def _entry(data: bytes) -> tuple[Scalar, Node]:
    if not isinstance(tree := _compose(Path(), data), dict):
        raise InputError("These lines are no setting on their own.")
    return tree.popitem()


def _compose(path: Path, data: bytes) -> Node | None:
    yaml = YAML(typ="safe", pure=True)
    yaml.Reader = _TabsAsSpaces
    _Composer(path, yaml)  # A composer attaches itself to its loader.
    try:
        root: nodes.Node | None = yaml.compose(data)
    except InputError:
        raise
    except AssertionError as error:  # How ruamel.yaml refuses a version.
        raise InputError(
            f"{path} declares a version other than YAML 1.1 or 1.2. Remove its %YAML line."
        ) from error
    except (YAMLError, ValueError, OverflowError) as error:
        if not (mark := getattr(error, "problem_mark", None)):
            problem = str(error).splitlines()[0]
            raise InputError(f"{path} is not valid YAML in UTF-8: {problem}.") from error
        _check_indentation(path, mark)
        problem = getattr(error, "problem", "")
        if "\xa0" in mark.buffer:
            line = mark.buffer.count("\n", 0, mark.buffer.index("\xa0")) + 1
            problem += f". Line {line} has a no-break space: type a plain one"
        raise InputError(f"{path}, line {mark.line + 1} is not valid YAML: {problem}.") from error
    return _tree(path, yaml, root) if root else None


class _TabsAsSpaces(reader.Reader):
    """YAML allows a tab wherever a space separates, and ruamel.yaml's scanner does not.

    The scanner finds tokens with `peek` and copies their text with `prefix`, which keeps its tabs.
    """

    def peek(self, index: int = 0) -> str:
        character = super().peek(index)
        return " " if character == "\t" else character


class _Composer(composer.Composer):
    """Checks each node as it is composed, so that it stops as soon as a limit is passed."""

    def __init__(self, path: Path, loader: YAML) -> None:
        super().__init__(loader)
        self.warn_double_anchors = False
        self._path = path
        self._level = self._values = self._characters = 0

    def compose_document(self) -> Any:
        root = super().compose_document()
        if isinstance(event := self.parser.peek_event(), events.DocumentStartEvent):
            raise _error(self._path, event, "a second document begins. Keep one in each file.")
        return root

    def compose_node(self, parent: Any, index: Any) -> Any:
        path, event = self._path, self.parser.peek_event()
        if parent and not parent.flow_style:
            _check_indentation(path, event.start_mark)
        if isinstance(event, events.AliasEvent):
            name = event.anchor
            if not (node := self.anchors.get(name)):
                raise _error(path, event, f"*{name} has no &{name} before it. Put text in quotes.")
            if not node.end_mark:
                raise _error(path, event, f"*{name} contains itself. Write the values out.")
            self._count(event, node.value, self._level)
            return super().compose_node(parent, index)
        self._count(event, getattr(event, "value", ""), self._level)
        self._level += 1
        node = super().compose_node(parent, index)
        self._level -= 1
        if (tag := (event.tag or "!").replace(_TAG, "!!")) != "!":
            if tag not in ((*_TYPED, "!!str") if node.id == "scalar" else ("!!seq", "!!map")):
                raise _error(path, event, f"the tag {tag} is not valid YAML here. Remove it.")
            if node.id == "scalar":
                node.style = "!"  # Nothing else in a node tells `!!str no` from `no`.
        return node

    def _count(self, event: Any, value: str | list[Any], level: int) -> None:
        """Counts a node's value: its text, its items, or its pairs of a key and a value."""
        self._values += 1
        self._characters += len(value) if isinstance(value, str) else 0
        if level > MOST_LEVELS:
            raise _error(self._path, event, f"values nest over {MOST_LEVELS} levels. Flatten them.")
        if self._values > MOST_VALUES or self._characters > MOST_BYTES:
            raise _error(
                self._path,
                event,
                f"with its aliases written out, the file passes the limit of {MOST_VALUES:,} "
                f"values or {MOST_BYTES:,} characters. Use fewer.",
            )
        for item in value if isinstance(value, list) else []:
            for child in item if isinstance(item, tuple) else [item]:
                self._count(event, child.value, level + 1)


def _tree(path: Path, yaml: YAML, node: nodes.Node) -> Node:
    if isinstance(node, nodes.ScalarNode):
        return _scalar(path, yaml, node)
    if isinstance(node, nodes.MappingNode):
        return _mapping(path, yaml, node)
    # The spaces are all that tells [1,500, 2,500] from four numbers.
    typed, end = "", -1
    for item in node.value:
        typed += "," if item.start_mark.index == end + 1 else ", "
        typed += item.value if item.id == "scalar" and not item.style else "_"
        end = item.end_mark.index
    if getattr(node, "flow_style", False):
        check_commas(f"{path}, line {node.start_mark.line + 1}", typed)
    return [_tree(path, yaml, item) for item in node.value]


def _scalar(path: Path, yaml: YAML, node: nodes.ScalarNode) -> Scalar:
    text = value = node.value
    if (tag := str(node.tag).replace(_TAG, "!!")) in _TYPED:
        try:
            value = yaml.constructor.construct_non_recursive_object(node)
        except (LookupError, ValueError):
            if node.style == "!":
                raise _error(path, node, f"{text!r} is no {tag}. Remove the tag.") from None
        # A file that declares YAML 1.1 means 8 by 010, 90 by 1:30 and true by y.
        if yaml.version == (1, 1) and re.match(r"[-+]?0\d|.*:|[yYnN]$", text):
            text = str(value)
    return Scalar(text, value, not node.style, node.start_mark.line + 1)


def _mapping(path: Path, yaml: YAML, node: nodes.MappingNode) -> dict[Scalar, Node]:
    own: dict[Scalar, Node] = {}
    merged: dict[Scalar, Node] = {}
    for pair in node.value:
        key, value = (_tree(path, yaml, each) for each in pair)
        if not isinstance(key, Scalar):
            raise _error(path, pair[0], "a key must be a name, as in 'seed: 0'.")
        if key.plain and key.text == "<<":
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise _error(path, pair[0], "<< takes a mapping, as in '<<: *defaults'.")
                merged = source | merged
        elif key in own:
            first = next(each.line for each in own if each == key)
            problem = f"{key.text} is a duplicate key: line {first} sets it too. Keep one."
            raise _error(path, pair[0], problem)
        else:
            own[key] = value
    return merged | own


def _check_indentation(path: Path, mark: Any) -> None:
    if re.match(r" *\t", mark.buffer[mark.pointer - mark.column : mark.pointer]):
        raise InputError(f"{path}, line {mark.line + 1} is indented with a tab. Use spaces.")


def _error(path: Path, where: nodes.Node | events.Event, problem: str) -> InputError:
    return InputError(f"{path}, line {where.start_mark.line + 1}: {problem}")
