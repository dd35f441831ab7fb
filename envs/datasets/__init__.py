"""Recorded episodes: a reader for each file format, and the windows over them."""
