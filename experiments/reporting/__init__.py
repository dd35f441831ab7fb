"""From run folders to the page, figures and tables of `experiments.report`."""

from experiments.reporting.tables import read_table

__all__ = ["read_table"]
