"""The report's tables in LaTeX. The file needs no package, and compiles alone or in a paper."""

import collections
import math
import re
import sys
import unicodedata
from collections.abc import Iterator, Sequence

from experiments.reporting import captions, rankings, scoreboard, wording
from experiments.reporting.methods import Section
from experiments.reporting.published import Score
from experiments.reporting.rankings import Ranking
from experiments.reporting.statistics import Estimate

# LaTeX makes \@nodocument do nothing once a document has begun.
_HEAD = r"""% Compile this file with pdflatex, \input it in a paper, or copy one table from it.
\expandafter\ifx\csname @nodocument\endcsname\relax
  \def\qdeckbegin{}\def\qdeckbreak{}\def\qdeckend{}
\else
  \documentclass{article}
  \def\qdeckbegin{\begin{document}}\def\qdeckbreak{\clearpage}\def\qdeckend{\end{document}}
\fi
\qdeckbegin
"""
# What fits a page.
_MOST_STATISTICS, _MOST_COLUMNS, _MOST_LINES = 4, 8, 52
# LaTeX fails when about 50 tables wait for a page, and a paper has its own.
_MOST_FLOATS = 16
# In a paper of two columns, a table that needs more of the page's width than this spans both.
_NARROW = 0.7
# A space at which only a narrow column breaks.
_TIE = r"\penalty900\ "
_AFTER_CAPTION = r"\smallskip\centering\footnotesize\setlength{\tabcolsep}{3pt}"
_ESCAPES = {
    **{c: f"\\{c}" for c in "#$%&{}"},
    # A long name may break after these.
    **{c: f"{c}\\allowbreak{{}}" for c in "=/:+"},
    "_": r"\_\allowbreak{}",
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "[": "{[}",
    "*": "{*}",
    "\n": " ",
    "“": "``",
    "”": "''",
    **dict(zip("–—‘’", ("--", "---", "`", "'"), strict=True)),
    **{
        c: f"${x}$"
        for c, x in zip("−×±†→≤≥", r"- \times \pm \dagger \to \le \ge".split(), strict=True)
    },
    **{
        c: f"$\\{name if c.islower() else name.capitalize()}$"
        for c in "αβγδζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
        for name in [unicodedata.name(c).split()[-1].lower().replace("lamda", "lambda")]
    },
    "ε": r"$\varepsilon$",
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030c\u0327", "`'^~\"vc", strict=True))


def document(sections: Sequence[Section], ranked: Sequence[Ranking], name: str) -> str:
    """The tables are labelled as `tab:NAME-protocol1-ranking-evaluation`, then with -2, -3..."""
    groups: dict[str, list[str]] = collections.defaultdict(list)
    for each in ranked:
        groups[f"protocol{each.section.number}-ranking-{each.kind}"] += _ranking(each)
    for section in sections:
        for kind in section.kinds:
            groups[f"protocol{section.number}-scores-{kind}"] += _scores(section, kind)
    tables = []
    for subject, group in groups.items():
        label = f"tab:{re.sub('[^A-Za-z0-9_-]+', '-', name)}-{subject}"
        for number, table in enumerate(group, 1):
            own = label if number == 1 else f"{label}-{number}"
            tables.append(table.replace(_AFTER_CAPTION, f"\\label{{{own}}}\n{_AFTER_CAPTION}"))
    starts = range(0, len(tables), _MOST_FLOATS)
    batches = ("\\qdeckbreak\n\n".join(tables[start : start + _MOST_FLOATS]) for start in starts)
    body = "\\clearpage\n\n".join(batches) or "No run has a final score.\n"
    return f"{_HEAD}\n{body}\n\\qdeckend\n"


def escape(text: str) -> str:
    r"""A character that pdflatex's own fonts lack is written as its code point.

    >>> escape("5% é 語")
    "5\\% \\'{e} U+8A9E"
    """
    escaped = "".join(
        _character(c) + "{}" * (text[at : at + 2] == "--") for at, c in enumerate(text)
    )
    return escaped.replace(r"\allowbreak{} ", " ")


def _character(character: str) -> str:
    if character in _ESCAPES or " " <= character <= "~":
        return _ESCAPES.get(character, character)
    parts = unicodedata.normalize("NFD", character)
    letter, accent = parts[0], parts[1:]
    if letter.isascii() and letter.isalpha() and accent in _ACCENTS:
        return f"\\{_ACCENTS[accent]}{{{letter}}}"
    return f"U+{ord(character):04X}"


def _ranking(ranking: Ranking) -> Iterator[str]:
    intervals = ", with 95% confidence intervals in brackets" if ranking.has_intervals else ""
    caption = " ".join([f"{ranking.subject}{intervals}.", ranking.protocol, *ranking.warnings()])
    for start in range(0, len(ranking.columns), _MOST_STATISTICS):
        names = ranking.columns[start : start + _MOST_STATISTICS]
        header = ["Method", "Length", f"Runs per {ranking.section.noun}"]
        header += (rankings.TITLES[name] for name in names)
        rows = [
            [
                escape(each.method.name),
                captions.lengths([each.method]),
                _cell(_span(each.runs), f"{len(each.missing)} left out" * bool(each.missing)),
                *(_estimate(each.aggregates[name], ranking) for name in names),
            ]
            for each in ranking.entries
        ]
        widths = [
            0.21,
            0.11,
            0.15 if ranking.scale == rankings.RAW else 0.125,
            *[0.1375] * len(names),
        ]
        yield from _tables([caption], widths, header, rows)


def _scores(section: Section, kind: str) -> Iterator[str]:
    """With few games, or as many methods, the methods are the rows."""
    games = section.games
    is_turned = len(games) < _MOST_COLUMNS and len(games) <= max(2, len(section.methods))
    for columns in scoreboard.tables(section, kind, sys.maxsize if is_turned else _MOST_COLUMNS, 2):
        names = [_cell(escape(x.name), escape(x.note)) for x in columns]
        cells = [
            [_score(x.scores[row], x.missing(game)) for x in columns]
            for row, game in enumerate(games)
        ]
        table = [[section.noun.capitalize(), *names]]
        # ChopperCommand may break between its words.
        broken = (re.sub("(?<=[a-z])(?=[A-Z][a-z])", r"\\-", escape(game)) for game in games)
        table += [[game, *row] for game, row in zip(broken, cells, strict=True)]
        if is_turned:
            table = list(map(list, zip(["Method", *names], *table[1:], strict=True)))
        count = len(table[0]) - 1
        first = 0.3 if is_turned and count <= 3 else 0.19
        widths = [first, *[min(0.25 if is_turned else 0.19, (0.995 - first) / count)] * count]
        yield from _tables(_caption(section, kind, columns), widths, table[0], table[1:])


def _caption(section: Section, kind: str, columns: Sequence[scoreboard.Column]) -> list[str]:
    """What each part of the table says, and then what only the first does."""
    if own := [column.method for column in columns if column.method]:
        runs = [x.runs or 0 for each in columns if each.method for x in each.scores if x] or [0]
        said = [
            f"Final {kind} scores of {_span(runs)} runs, in the order of the ranking: "
            f"{scoreboard.RANGE}. {captions.conditions(own)}",
            *captions.caveats(own, section.unplaced),
        ]
    else:
        said = [
            f"Published {kind} scores, as a guide to runs with these conditions. "
            + captions.conditions(section.methods)
        ]
    references = (column.reference for column in columns if column.reference)
    for each in {x.baseline.source.name: x for x in references}.values():
        source, differences = each.baseline.source, wording.spell(each.differences)
        said.append(f"{source.name} is from {source.credit}.")
        said += [f"It differs in {differences}."] * bool(differences)
    return said


def _tables(
    said: list[str], widths: list[float], header: list[str], rows: list[list[str]]
) -> Iterator[str]:
    """One for each page that the rows fill. `widths` are shares of the page's."""
    pages: list[tuple[str, list[list[str]]]] = []
    room = 0.0
    for row in rows:
        if (room := room - _height(row, widths)) < 0:
            caption = f"{said[0]} (Continued.)" if pages else " ".join(said)
            pages.append((caption, []))
            room = _MOST_LINES - len(caption) / 55 - _height(header, widths) - _height(row, widths)
        pages[-1][1].append(row)
    environment, total = "table*", sum(widths)
    if total < _NARROW:
        environment, widths = "table", [0.99 * width / total for width in widths]
    layout = "".join(rf"p{{\dimexpr{width:.3f}\linewidth-2\tabcolsep}}" for width in widths)

    def line(cells: list[str]) -> str:
        aligned = [rf"\raggedright {cells[0]}", *(rf"\raggedleft {cell}" for cell in cells[1:])]
        return " & ".join(aligned) + r" \tabularnewline"

    for caption, own in pages:
        lines = [
            rf"\begin{{{environment}}}[tbp]",
            rf"\caption{{{escape(caption.strip())}}}",
            _AFTER_CAPTION,
            rf"\begin{{tabular}}{{{layout}}}",
            *(r"\hline", line(header), r"\hline"),
            *map(line, own),
            *(r"\hline", r"\end{tabular}", rf"\end{{{environment}}}"),
        ]
        yield "\n".join(lines) + "\n"


def _height(cells: Sequence[str], widths: Sequence[float]) -> int:
    """Roughly, in lines."""

    def lines(cell: str, width: float) -> int:
        parts = (re.sub(r"\\[a-z]+\d*|[{}$]", "", part) for part in cell.split(r"\\"))
        # A line holds fewer letters of a cell's text than of the notes below it.
        return sum(
            math.ceil(len(x) / (width * (110 if n else 80) - 2)) for n, x in enumerate(parts)
        )

    return max(map(lines, cells, widths))


def _span(counts: Sequence[int]) -> str:
    return f"{min(counts)} to {max(counts)}" if min(counts) < max(counts) else str(max(counts))


def _estimate(estimate: Estimate, ranking: Ranking) -> str:
    value, *ends = (_signed(ranking.spell(x)) for x in estimate if x is not None)
    return _cell(value, f"{{[}}{', '.join(ends)}]" if ends else "")


def _score(score: Score | None, missing: str) -> str:
    if score is None:
        return _cell("--", missing)
    mean, *ends = (_signed(wording.score(x)) for x in score[:3] if x is not None)
    spread = f"min{_TIE}{ends[0]} max{_TIE}{ends[1]}" if ends and score.runs != 1 else ""
    return _cell(mean, spread, missing)


def _signed(number: str) -> str:
    return re.sub("^-", "$-$", number)


def _cell(text: str, *notes: str) -> str:
    """The empty space lets LaTeX hyphenate a first word."""
    start = r"\hspace{0pt}" if text[:1].isalpha() else ""
    return r"\\".join([start + text, *(rf"{{\tiny {note}}}" for note in notes if note)])
