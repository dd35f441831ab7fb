"""Agents as pure functions of explicit state: no files, flags, clocks or emulators."""
