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
