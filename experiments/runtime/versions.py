"""The version of the stored formats."""

# Of everything in a run folder. A release that raises it must still open the earlier ones.
FORMAT_VERSION = 1
