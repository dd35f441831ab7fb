"""Starts `python -m experiments.X` as other processes. Imports no agent."""
