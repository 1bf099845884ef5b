"""Decides how each kernel runs: its unit, its tiles, their order and what stays on chip."""
