"""Numbers, settings and lists as the report writes them."""

import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any


def spell(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())


def score(value: float) -> str:
    """
    >>> score(12345.6), score(-20.66666)
    ('12,346', '-20.67')
    """
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{round(value, 10) + 0.0:.4g}"


def steps(count: float) -> str:
    """
    >>> steps(49_750_000), steps(100_000), steps(200)
    ('49.75M', '100k', '200')
    """
    size, unit = next(((s, u) for s, u in ((1e6, "M"), (1e3, "k")) if count >= s), (1, ""))
    return f"{count / size:g}{unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(names: Sequence[str], most: int = 5) -> str:
    """
    >>> listed("abc"), listed("abcd", most=2)
    ('a, b and c', 'a, b and 2 more')
    """
    *first, last = names if len(names) <= most + 1 else [*names[:most], f"{len(names) - most} more"]
    return f"{', '.join(first)} and {last}" if first else last


def factored(names: Sequence[str]) -> tuple[str, list[str]]:
    """What the names of methods repeat, and each one's values. Unlike names stay whole.

    >>> factored(["dqn a=1, b=[2, 3]", "dqn a=4, b=[5]"])
    ('dqn a, b', ['1, [2, 3]', '4, [5]'])
    >>> factored(["dqn a=1", "pqn a=2"])
    ('', ['dqn a=1', 'pqn a=2'])
    """
    parts = [re.split(r",? (\w+)=", name) for name in names]
    if len({(each[0], *each[1::2]) for each in parts}) != 1 or len(parts[0]) == 1:
        return "", list(names)
    return f"{parts[0][0]} {', '.join(parts[0][1::2])}", [", ".join(each[2::2]) for each in parts]


def slug(name: str) -> str:
    """For a file or a link. A hash is added if any character had to be replaced."""
    plain = re.sub(r"[^A-Za-z0-9-]+", "_", name)[-60:]
    return name if plain == name else f"{plain}-{zlib.crc32(ascii(name).encode()):08x}"


def printable(text: str) -> str:
    r"""With escapes for the characters that SVG, LaTeX or UTF-8 cannot hold.

    >>> printable("é\x00")
    'é\\x00'
    """
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
