"""Scratchpads whose banks each serve one word a cycle."""

from collections.abc import Sequence
from math import ceil
from operator import itemgetter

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
        still_running = (each for each in self._active if each[0] > start)
        self._active = sorted(still_running, key=itemgetter(0))
        taken = max(cycles, 1)
        demand = sum((shares for _, shares in self._active), start=words / taken)
        if (demand > 1).any():
            taken = max(taken, self._served_by(words, start) - start)
        self._active.append((start + taken, words / taken))
        self.stall_cycles += taken - cycles
        return taken

    def _served_by(self, words: np.ndarray, start: int) -> int:
        """When its slowest bank is done, as the older instructions end one by one and leave it more."""
        left, tick = words.astype(np.float64), start
        for index, (end, _) in enumerate(self._active):
            taken = np.sum([shares for _, shares in self._active[index:]], axis=0)
            free = (1 - taken).clip(1e-9)  # not zero, so that it can divide
            if (needed := (left / free).max()) <= end - tick:
                return tick + ceil(needed)
            left, tick = left - free * (end - tick), end
        return tick + ceil(left.max())
