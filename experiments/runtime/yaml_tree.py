"""A YAML file as lists, dictionaries and scalars that keep their text, within fixed limits."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from ruamel.yaml import YAML, YAMLError, events, nodes, reader

from agents.settings import InputError, check_commas

# An alias counts as all that it stands for.
MOST_BYTES = 1_000_000
MOST_VALUES = 20_000
MOST_LEVELS = 20

_TAG = "tag:yaml.org,2002:"
# A setting as qdeck writes it, which means the same in any file: a value, or a list of values.
_VALUE = rb"(?:-?[\w./](?:[\w./:=,+-]*[\w./])?|'[ -&(-~]*'|\[\])"
_ENTRY = re.compile(rb"([a-z][a-z0-9_]*):(?: %b\n|\n(?:- %b\n)+)" % (_VALUE, _VALUE))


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


def load_stored(path: Path) -> Node | None:
    """The same as `load` but for line numbers, and quick for many files that share their lines.

    Parsing a run's settings takes longer than reading its metrics, and a sweep has thousands.
    """
    if path.stat().st_size < MOST_VALUES:
        text = re.sub(rb"\A#[ -~]*\n", b"", path.read_bytes())
        entries = {found[1]: found[0] for found in _ENTRY.finditer(text)}
        if text and b"".join(entries.values()) == text:
            return dict(map(_entry, entries.values()))
    return load(path)


@functools.lru_cache(maxsize=4096)
def _entry(text: bytes) -> tuple[Scalar, Node]:
    mapping = _Builder(Path(), text).document()
    assert isinstance(mapping, dict)
    return mapping.popitem()


def load(path: Path) -> Node | None:
    """The file's one document, if it has one."""
    with path.open("rb") as file:
        data = file.read(MOST_BYTES + 1)
    if len(data) > MOST_BYTES:
        raise InputError(
            f"{path} is over {MOST_BYTES:,} bytes, the limit for settings. Is it the right file?"
        )
    try:
        return _Builder(path, data).document()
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


class _TabsAsSpaces(reader.Reader):
    """YAML allows a tab wherever a space separates, and ruamel.yaml's scanner does not.

    The scanner finds tokens with `peek` and copies their text with `prefix`, which keeps its tabs.
    """

    def peek(self, index: int = 0) -> str:
        character = super().peek(index)
        return " " if character == "\t" else character


def _check_indentation(path: Path, mark: Any) -> None:
    if re.match(r" *\t", mark.buffer[mark.pointer - mark.column : mark.pointer]):
        raise InputError(f"{path}, line {mark.line + 1} is indented with a tab. Use spaces.")


class _Anchored(NamedTuple):
    node: Node
    values: int
    characters: int


class _Builder:
    """Builds from the parser's events, so that it stops as soon as a limit is passed."""

    def __init__(self, path: Path, data: bytes) -> None:
        self._path = path
        self._yaml = YAML(typ="safe", pure=True)
        self._yaml.Reader = _TabsAsSpaces
        self._events = self._yaml.parse(data)
        self._anchors: dict[str, _Anchored | None] = {}
        self._values = self._characters = 0

    def document(self) -> Node | None:
        starts = (each for each in self._events if isinstance(each, events.DocumentStartEvent))
        root = self._node(next(self._events), 0) if next(starts, None) else None
        if second := next(starts, None):
            raise self._error(second, "a second document begins. Keep one in each file.")
        return root

    def _node(self, event: Any, level: int) -> Node:
        if isinstance(event, events.AliasEvent):
            return self._alias(event, level)
        values, characters = self._values, self._characters
        self._count(event, 1, len(getattr(event, "value", "")), level)
        if event.anchor:
            self._anchors[event.anchor] = None
        node: Node
        if isinstance(event, events.ScalarEvent):
            node = self._scalar(event)
        elif event.tag not in (None, "!", f"{_TAG}seq", f"{_TAG}map"):
            raise self._unknown_tag(event)
        elif isinstance(event, events.SequenceStartEvent):
            node = self._list(event, level)
        else:
            node = self._mapping(event, level)
        if event.anchor:
            size = self._values - values, self._characters - characters
            self._anchors[event.anchor] = _Anchored(node, *size)
        return node

    def _alias(self, event: Any, level: int) -> Node:
        name = event.anchor
        if name not in self._anchors:
            raise self._error(event, f"*{name} has no &{name} before it. Put text in quotes.")
        if not (anchored := self._anchors[name]):
            raise self._error(event, f"the alias *{name} contains itself. Write the values out.")
        self._count(event, anchored.values, anchored.characters, level + _height(anchored.node))
        return anchored.node

    def _count(self, event: Any, values: int, characters: int, level: int) -> None:
        self._values += values
        self._characters += characters
        if level > MOST_LEVELS:
            raise self._error(event, f"values nest over {MOST_LEVELS} levels deep. Flatten them.")
        if self._values > MOST_VALUES or self._characters > MOST_BYTES:
            raise self._error(
                event,
                f"with its aliases written out, the file passes the limit of {MOST_VALUES:,} "
                f"values or {MOST_BYTES:,} characters. Use fewer.",
            )

    def _scalar(self, event: Any) -> Scalar:
        text = value = event.value
        tagged = event.tag not in (None, "!")
        tag = event.tag
        if not tagged:
            tag = str(self._yaml.resolver.resolve(nodes.ScalarNode, text, event.implicit))
        kind = tag.removeprefix(_TAG)
        if kind in ("null", "bool", "int", "float"):
            try:
                value = self._yaml.constructor.construct_object(nodes.ScalarNode(tag, text))
            except (LookupError, ValueError):
                if tagged:
                    raise self._error(event, f"{text!r} is no !!{kind}. Remove the tag.") from None
            # A file that declares YAML 1.1 means 8 by 010, 90 by 1:30 and true by y.
            if self._yaml.version == (1, 1) and re.match(r"[-+]?0\d|.*:|[yYnN]$", text):
                text = str(value)
        elif tagged and kind != "str":
            raise self._unknown_tag(event)
        return Scalar(text, value, not (tagged or event.style), event.start_mark.line + 1)

    def _list(self, start: Any, level: int) -> list[Node]:
        children = list(self._children(start, level))
        # The spaces are all that tells [1,500, 2,500] from four numbers.
        typed, end = "", -1
        for event, node in children:
            is_plain = isinstance(event, events.ScalarEvent) and not event.style
            typed += "," if event.start_mark.index == end + 1 else ", "
            typed += node.text if is_plain and isinstance(node, Scalar) else "_"
            end = event.end_mark.index
        if start.flow_style:
            check_commas(f"{self._path}, line {start.start_mark.line + 1}", typed)
        return [node for _, node in children]

    def _mapping(self, start: Any, level: int) -> dict[Scalar, Node]:
        own: dict[Scalar, Node] = {}
        merged: dict[Scalar, Node] = {}
        children = self._children(start, level)
        for (event, key), (_, value) in zip(children, children, strict=True):
            if not isinstance(key, Scalar):
                raise self._error(event, "a key must be a name, as in 'seed: 0'.")
            if key.plain and key.text == "<<":
                for source in value if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise self._error(event, "<< takes a mapping, as in '<<: *defaults'.")
                    merged = source | merged
            elif key in own:
                first = next(each.line for each in own if each == key)
                raise self._error(
                    event, f"{key.text} is a duplicate key: line {first} sets it too. Keep one."
                )
            else:
                own[key] = value
        return merged | own

    def _children(self, start: Any, level: int) -> Iterator[tuple[Any, Node]]:
        inside = itertools.takewhile(
            lambda event: not isinstance(event, events.CollectionEndEvent), self._events
        )
        for event in inside:
            if not start.flow_style:
                _check_indentation(self._path, event.start_mark)
            yield event, self._node(event, level + 1)

    def _unknown_tag(self, event: Any) -> InputError:
        tag = event.tag.replace(_TAG, "!!")
        return self._error(event, f"the tag {tag} is not valid YAML for settings. Remove it.")

    def _error(self, event: Any, problem: str) -> InputError:
        return InputError(f"{self._path}, line {event.start_mark.line + 1}: {problem}")


def _height(node: Node) -> int:
    if isinstance(node, Scalar):
        return 0
    return 1 + max(map(_height, node.values() if isinstance(node, dict) else node), default=0)
