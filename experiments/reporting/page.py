"""The report as one HTML file, which shows everything without the files that it links to."""

import base64
import collections
import dataclasses
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from envs.atari_sets import RANDOM_AND_HUMAN
from experiments.reporting import (
    captions,
    drawing,
    methods,
    rankings,
    scoreboard,
    statistics,
    wording,
)
from experiments.reporting.figure_files import Figures
from experiments.reporting.methods import Section
from experiments.reporting.rankings import Ranking
from experiments.reporting.results import Result
from experiments.reporting.search_charts import Tuning

# The gravest first.
_STATES = (
    "diverged",
    "failed",
    "killed",
    "damaged",
    "unfinished",
    "pruned",
    "left out",
    "finished",
)
# More settings that only some of the agents have would bury those that were varied.
_MOST_PARTIAL = 8


def write(
    path: Path,
    results: Sequence[Result],
    sections: Sequence[Section],
    ranked: Sequence[Ranking],
    figures: Figures,
    files: Mapping[Path, str],
    tunings: Sequence[Tuning] = (),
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
        "captions": captions,
        "score_range": scoreboard.RANGE,
        "pen": drawing.pen,
        "titles": rankings.TITLES,
        "improvement": statistics.improvement,
        "score_tables": scoreboard.tables,
        "random_and_human": RANDOM_AND_HUMAN,
    }
    by_state = sorted(results, key=lambda run: _STATES.index(run.state))
    settings = methods.differences([x.runs[0] for each in sections for x in each.methods])
    partial = _partial(settings)
    text = templates.get_template("page.html").generate(
        states=collections.Counter(run.state for run in by_state),
        uncounted=list(_uncounted(by_state)),
        inexact=[run for run in results if run.state == "finished" and run.note],
        sections=sections,
        settings={name: row for name, row in settings.items() if name not in partial},
        partial_settings=partial,
        rankings={x: [each for each in ranked if each.section is x] for x in sections},
        figures=figures,
        files=files,
        tunings=tunings,
    )
    with path.open("w", encoding="utf-8") as file:
        file.writelines(text)


def _uncounted(runs: Sequence[Result]) -> Iterator[Result]:
    """The seeds of one folder share a row if they all ended alike."""
    folders = collections.defaultdict(list)
    for run in runs:
        folders[run.folder or run.name].append(run)
    for run in runs:
        members = folders[run.folder or run.name]
        if run.state == "finished":
            continue
        if len(members) == 1 or any((x.state, x.note) != (run.state, run.note) for x in members):
            yield run
        elif run is members[0]:
            yield dataclasses.replace(run, name=f"{run.folder} (all {len(members)} runs)")


def _partial(settings: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """The settings that have one value wherever a method has them, if there are many."""
    found = {k: row for k, row in settings.items() if len({*map(repr, row)} - {"None"}) == 1}
    return found if len(found) > _MOST_PARTIAL else {}


def _embedded(svg: bytes) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"


@functools.lru_cache(maxsize=1024)
def _breakable(name: str) -> Markup:
    """Breaks between settings. One that is too wide alone breaks too, but not within a number."""
    words = [Markup("<wbr>").join(re.split(r"(?<=[=/_,])(?=.)", x)) for x in name.split(" ")]
    return Markup(" ").join(Markup("<span>%s</span>") % x if "<wbr>" in x else x for x in words)
