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
        start, latest_end = start[kept], np.maximum.accumulate(end[kept])
        # A gap follows an interval if the next one starts after all so far have ended.
        gap_follows = start[1:] > latest_end[:-1]
        opens, closes = np.concatenate([[True], gap_follows]), np.concatenate([gap_follows, [True]])
        return Intervals(start[opens], latest_end[closes])

    @property
    def length(self) -> int:
        return int((self.end - self.start).sum())
