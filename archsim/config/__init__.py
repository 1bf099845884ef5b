"""Machines: one validated, frozen model for each kind, read from YAML."""
