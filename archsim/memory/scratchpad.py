"""Scratchpads whose banks each serve one word a cycle."""

from collections.abc import Sequence
from math import ceil

import numpy as np


class Banks:
    """An instruction spreads its accesses over its run, and gets what older ones leave of each bank."""

    def __init__(self, words: Sequence[np.ndarray | None]) -> None:
        """For each instruction, its words in every bank of every scratchpad."""
        self.stall_cycles = 0
        self._words = words
        self._active: list[tuple[int, np.ndarray]] = []  # when each ends, and its share of every bank

    def claim(self, pc: int, start: int, cycles: int) -> int:
        """Returns how long the instruction takes, which is `cycles` if no bank holds it up."""
        if (words := self._words[pc]) is None:
            return cycles
        self._active = active = sorted((each for each in self._active if each[0] > start), key=lambda each: each[0])
        taken = max(cycles, 1)
        if (sum((shares for _, shares in active), words / taken) > 1).any():
            taken = max(taken, self._served_by(words, start) - start)
        active.append((start + taken, words / taken))
        self.stall_cycles += taken - cycles
        return taken

    def _served_by(self, words: np.ndarray, start: int) -> int:
        left, tick = words.astype(np.float64), start
        for index, (end, _) in enumerate(self._active):
            free = (1 - np.sum([shares for _, shares in self._active[index:]], axis=0)).clip(1e-9)
            if (needed := (left / free).max()) <= end - tick:
                return tick + ceil(needed)
            left, tick = left - free * (end - tick), end
        return tick + ceil(left.max())
