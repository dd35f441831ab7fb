"""For each family of agents: its presets, and how its agent and its data fit together."""
