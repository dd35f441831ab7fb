"""The run folder: its settings, checkpoints and metrics, and the migrations of earlier formats."""
