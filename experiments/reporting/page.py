"""The report as one HTML file that needs no other."""

import collections
from collections.abc import Sequence

import jinja2

from envs.atari_sets import RANDOM_AND_HUMAN
from experiments.reporting import charts
from experiments.reporting.methods import Section, spell
from experiments.reporting.published import PUBLISHED
from experiments.reporting.results import KINDS, Result


def render(results: Sequence[Result], sections: Sequence[Section]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"spell": spell, "score": _score}
    return templates.get_template("page.html").render(
        results=results,
        states=collections.Counter(run.state for run in results),
        sections=sections,
        kinds=KINDS,
        charts=charts,
        references=RANDOM_AND_HUMAN,
        published=PUBLISHED,
    )


def _score(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
