"""What KEA-1's instructions are made of, and its programs in memory, as text and as binary files.

Each instruction is defined beside the unit that runs it, in archsim.units. The readers here are given that list.
"""
