"""Sets of ticks, held as sorted half-open intervals."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Intervals:
    start: np.ndarray
    end: np.ndarray

    @staticmethod
    def union(start: np.ndarray, end: np.ndarray) -> "Intervals":
        """The ticks that any of the given intervals covers."""
        kept = np.flatnonzero(end > start)
        if not len(kept):
            return Intervals(start[:0], end[:0])
        kept = kept[np.argsort(start[kept], kind="stable")]
        start, reach = start[kept], np.maximum.accumulate(end[kept])
        breaks = start[1:] > reach[:-1]
        return Intervals(start[np.r_[True, breaks]], reach[np.r_[breaks, True]])

    @property
    def length(self) -> int:
        return int((self.end - self.start).sum())

    def before(self, ticks: np.ndarray) -> np.ndarray:
        """How much of the set lies before each tick."""
        if not len(self.start):
            return np.zeros_like(ticks)
        total = np.r_[0, np.cumsum(self.end - self.start)]
        begun = np.searchsorted(self.start, ticks, side="right")
        return total[begun] - np.where(begun > 0, np.maximum(self.end[begun - 1] - ticks, 0), 0)

    def within(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """How much of the set lies in each interval."""
        return self.before(end) - self.before(start)
