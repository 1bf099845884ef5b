"""Machines: one validated, frozen model for each kind, read from YAML."""

HIGHEST_EFFORT = 3
"""Of the compiler. It stands here so that the command line can name it without loading NumPy."""
