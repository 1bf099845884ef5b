"""Readers of other tools' model files. Each keeps its format's own rounding."""
