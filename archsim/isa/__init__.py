"""Instruction sets as tables, with their text and binary forms and their static checks."""
