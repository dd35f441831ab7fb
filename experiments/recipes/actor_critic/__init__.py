"""The presets of SAC and PPO."""
