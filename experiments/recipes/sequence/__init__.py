"""The sequence policy as an experiment: its data sources, its training and its stored runs."""
