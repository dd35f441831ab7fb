"""The loop, the three drivers and evaluation. None of it names an algorithm."""
