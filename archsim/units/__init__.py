"""Hardware units as SimPy processes.

Each keeps its own cycle, never behind the clock, and yields only for what it shares with others.
"""
