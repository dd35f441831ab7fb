"""From run folders to the page and the CSV files of `experiments.report`."""
