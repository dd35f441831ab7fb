"""One short program for each command, and the runtime that they share."""
