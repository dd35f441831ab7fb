"""DQN and PQN on EnvPool: their settings and presets, and the task that the loop runs."""
