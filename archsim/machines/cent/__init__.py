"""CENT: processing in memory, over CXL."""
