"""The presets and the program of `experiments.offline`."""
