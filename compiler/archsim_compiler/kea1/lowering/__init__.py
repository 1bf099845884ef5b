"""Turns mappings into tasks of instructions, whose buffers have no address yet."""
