"""Memories and the ports through which units reach them."""
