"""Claims and records as Markdown tables, which also read well in a terminal."""

from collections.abc import Mapping, Sequence

from experiments.reproduction.claims import Claim
from experiments.reproduction.records import Record

_NOT_RUN = "not run"
_WIDEST = 110


def scores(claims: Mapping[str, Claim], records: Sequence[Record]) -> str:
    """A row for each figure of each run."""
    rows = [["Name", "Figure", "Published", "Ours", "Seed", "Verdict"]]
    for name, claim in claims.items():
        for index, (label, published, _) in enumerate(claim.figures):
            start = ["" if index else f"`{name}`", label, str(published)]
            runs = [run for run in records if run.name == name and label in run.scores]
            for run in runs:
                score = run.scores[label]
                rows.append([*start, str(score), str(run.seed), published.verdict(score)])
            if not runs:
                rows.append([*start, _NOT_RUN, "", ""])
    return _table(rows)


def runs(claims: Mapping[str, Claim], records: Sequence[Record]) -> str:
    """A row for each run, with its cost."""
    rows = [["Name", "Source", "Cost", "Measured with", "`python -m experiments.`"]]
    for name, claim in claims.items():
        own = [run for run in records if run.name == name]
        for run in own:
            cores = f", {run.cores} core{'s' if run.cores > 1 else ''}" if run.cores else ""
            minutes = f"{run.minutes:.0f}" if run.minutes >= 1 else f"{run.minutes:.1f}"
            cost = f"{minutes} min" + (f" ({run.note})" if run.note else "")
            machine, command = f"{run.processor}{cores}, jax {run.jax}", run.command
            rows.append(
                [f"`{name}`", claim.source, cost, machine, f"`{command} --seed={run.seed}`"]
            )
        if not own:
            rows.append(
                [f"`{name}`", claim.source, claim.cost or _NOT_RUN, "", f"`{claim.command}`"]
            )
    return _table(rows)


def _table(rows: list[list[str]]) -> str:
    # One long command would otherwise pad every row of its table.
    widths = [min(max(map(len, column)), _WIDEST) for column in zip(*rows, strict=True)]
    header, *body = rows
    padded = (map(str.ljust, row, widths) for row in (header, ["-" * n for n in widths], *body))
    return "\n".join(f"| {' | '.join(row)} |" for row in padded)
