"""The report as one HTML file, which shows everything without the files that it links to."""

import base64
import collections
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2
from markupsafe import Markup

from envs.atari_sets import RANDOM_AND_HUMAN
from experiments.reporting import drawing, methods, rankings, scoreboard, statistics, wording
from experiments.reporting.figure_files import Figures
from experiments.reporting.methods import Section
from experiments.reporting.rankings import Ranking
from experiments.reporting.results import Result
from experiments.runtime.outputs import drafted

# The gravest first.
_STATES = ("diverged", "failed", "killed", "damaged", "unfinished", "left out", "finished")


def write(
    path: Path,
    results: Sequence[Result],
    sections: Sequence[Section],
    ranked: Sequence[Ranking],
    figures: Figures,
    files: Mapping[Path, str],
) -> None:
    """`files` says what each of those beside the page holds."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = (wording.spell, wording.score, wording.steps, wording.counted, wording.slug)
    templates.filters |= {each.__name__: each for each in filters}
    templates.filters |= {"embedded": _embedded, "breakable": _breakable}
    templates.globals |= {
        "pen": drawing.pen,
        "titles": rankings.TITLES,
        "improvement": statistics.improvement,
        "score_tables": scoreboard.tables,
        "random_and_human": RANDOM_AND_HUMAN,
    }
    by_state = sorted(results, key=lambda run: _STATES.index(run.state))
    text = templates.get_template("page.html").generate(
        states=collections.Counter(run.state for run in by_state),
        uncounted=[run for run in by_state if run.state != "finished"],
        sections=sections,
        settings=methods.differences([x.runs[0] for each in sections for x in each.methods]),
        rankings={x: [each for each in ranked if each.section is x] for x in sections},
        figures=figures,
        files=files,
    )
    with drafted(path) as draft, draft.open("w", encoding="utf-8") as file:
        file.writelines(text)


def _embedded(svg: Path) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.read_bytes()).decode()}"


def _breakable(name: str) -> Markup:
    """Lets a narrow column break a name between its words, and not within a number."""
    return Markup("<wbr>").join(re.split(r"(?<=[=/_,])(?! )", name))
