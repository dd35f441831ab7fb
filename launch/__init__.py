"""Starts `python -m experiments.X` as other processes. Knows no algorithm."""
