"""The KEA-1 instruction set."""
