"""The report's tables in LaTeX. The file needs no package, and compiles alone or in a paper."""

import collections
import re
import unicodedata
from collections.abc import Iterator, Sequence

from experiments.reporting import rankings, scoreboard, wording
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
_MOST_COLUMNS, _MOST_METHODS, _MOST_GAMES = 4, 12, 20
# LaTeX fails when about 50 tables wait for a page, and a paper has its own.
_MOST_FLOATS = 16
# In a paper of two columns, a table that needs more of the page's width than this spans both.
_NARROW = 0.7
_AFTER_CAPTION = r"\smallskip\centering\footnotesize\setlength{\tabcolsep}{3pt}"
_ESCAPES = {
    **{c: f"\\{c}" for c in "#$%&{}"},
    # A long name may break after these.
    **{c: f"{c}\\allowbreak{{}}" for c in "=/:"},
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
    return re.sub("-(?=-)", "-{}", "".join(map(_character, text)))


def _character(character: str) -> str:
    if character in _ESCAPES or " " <= character <= "~":
        return _ESCAPES.get(character, character)
    parts = unicodedata.normalize("NFD", character)
    letter, accent = parts[0], parts[1:]
    if letter.isascii() and letter.isalpha() and accent in _ACCENTS:
        return f"\\{_ACCENTS[accent]}{{{letter}}}"
    return f"U+{ord(character):04X}"


def _ranking(ranking: Ranking) -> Iterator[str]:
    caption = ranking.subject + (", with 95% intervals. " if ranking.has_intervals else ". ")
    runs = [count for each in ranking.entries for count in each.runs]
    fewest = f"{min(runs)} to " if min(runs) < max(runs) else ""
    caption += f"Each method has {fewest}{wording.counted(max(runs), 'run')} per game. "
    caption += " ".join(ranking.warnings())
    for start in range(0, len(ranking.columns), _MOST_COLUMNS):
        names = ranking.columns[start : start + _MOST_COLUMNS]
        header = ["Method", "Steps", *(rankings.TITLES[name] for name in names)]
        rows = [
            [
                escape(each.method.name),
                wording.steps(each.method.steps),
                *(_estimate(each.aggregates[name], ranking) for name in names),
            ]
            for each in ranking.entries
        ]
        widths = [0.27, 0.1, *[0.155] * len(names)]
        yield from _tables(caption, ranking.section, widths, header, rows, _MOST_METHODS)


def _scores(section: Section, kind: str) -> Iterator[str]:
    for columns in scoreboard.tables(section, kind, _MOST_COLUMNS):
        sources = {x.reference.baseline.source.credit: None for x in columns if x.reference}
        caption = f"Final {kind} scores: the mean over runs, then the lowest and the highest."
        if failed := sum(x.method.failures(g) for x in columns if x.method for g in section.games):
            caption += f" They leave out {wording.counted(failed, 'failed run')}."
        caption += f" Published scores are from {'; '.join(sources)}." if sources else ""
        header = ["Game", *(escape(f"{x.name}; {x.note}" if x.note else x.name) for x in columns)]
        rows = [
            [escape(game), *(_score(column.scores[row]) for column in columns)]
            for row, game in enumerate(section.games)
        ]
        widths = [0.235, *[0.19] * len(columns)]
        yield from _tables(caption, section, widths, header, rows, _MOST_GAMES)


def _tables(
    caption: str,
    section: Section,
    widths: list[float],
    header: list[str],
    rows: list[list[str]],
    most_rows: int,
) -> Iterator[str]:
    """One for each page that the rows fill. `widths` are shares of the page's."""
    caption += f" Protocol: {wording.spell(section.own_protocol)}." if section.own_protocol else ""
    environment, total = "table*", sum(widths)
    if total < _NARROW:
        environment, widths = "table", [0.99 * width / total for width in widths]
    layout = "".join(rf"p{{\dimexpr{width:.3f}\linewidth-2\tabcolsep}}" for width in widths)

    def line(cells: list[str]) -> str:
        aligned = [rf"\raggedright {cells[0]}", *(rf"\raggedleft {cell}" for cell in cells[1:])]
        return " & ".join(aligned) + r" \tabularnewline"

    for start in range(0, len(rows), most_rows):
        lines = [
            rf"\begin{{{environment}}}[tbp]",
            rf"\caption{{{escape(caption.strip())}{' (Continued.)' if start else ''}}}",
            _AFTER_CAPTION,
            rf"\begin{{tabular}}{{{layout}}}",
            *(r"\hline", line(header), r"\hline"),
            *map(line, rows[start : start + most_rows]),
            *(r"\hline", r"\end{tabular}", rf"\end{{{environment}}}"),
        ]
        yield "\n".join(lines) + "\n"


def _estimate(estimate: Estimate, ranking: Ranking) -> str:
    return _cell(*(ranking.spell(x) for x in estimate if x is not None))


def _score(score: Score | None) -> str:
    if score is None:
        return "--"
    shown = score[:3] if score.low is not None and score.runs != 1 else score[:1]
    return _cell(*(wording.score(x) for x in shown if x is not None))


def _cell(*numbers: str) -> str:
    value, *interval = (re.sub("^-", "$-$", number) for number in numbers)
    return rf"{value}\\{{\tiny {' to '.join(interval)}}}" if interval else value
