"""The studies of `experiments.benchmark`."""
