"""The small environments that qdeck brings: Scavenger for Gymnasium, Trip and the arm."""
