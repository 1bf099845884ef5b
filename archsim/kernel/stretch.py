"""A long run, told as the pieces of a shorter one that was simulated. Some of them occur many times."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Stretch:
    lengths: np.ndarray
    """The ticks of each simulated piece."""
    sources: np.ndarray
    """For each piece of the long run, the simulated one that stands for it."""

    @cached_property
    def cuts(self) -> np.ndarray:
        """The edges of the simulated pieces."""
        return np.r_[0, np.cumsum(self.lengths)]

    @cached_property
    def long_cuts(self) -> np.ndarray:
        return np.r_[0, np.cumsum(self.lengths[self.sources])]

    @property
    def ticks(self) -> int:
        return int(self.long_cuts[-1])

    @cached_property
    def delays(self) -> np.ndarray:
        """For each piece of the long run, how much later it is than its source."""
        return np.asarray(self.long_cuts[:-1] - self.cuts[self.sources])

    @cached_property
    def added(self) -> np.ndarray:
        """For each simulated piece, how many more times the long run has it."""
        return np.bincount(self.sources, minlength=len(self.lengths)) - 1

    def piece_at(self, ticks: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.long_cuts[1:-1], ticks, "right")

    def in_sample(self, ticks: np.ndarray) -> np.ndarray:
        """The simulated ticks that stand for these of the long run."""
        return np.asarray(ticks - self.delays[self.piece_at(ticks)])

    def between(
        self, edges: np.ndarray, up_to: Callable[[np.ndarray], np.ndarray], amounts: np.ndarray | None = None
    ) -> np.ndarray:
        """How much of something accrues between each tick of the long run and the next.

        `up_to` gives the total at ticks of the simulated run. `amounts` overrules it for each piece of the long one:
        a smaller amount is scaled down, and a larger one has the rest spread evenly.
        """
        pieces = self.piece_at(edges)
        at_cuts, at_edges = up_to(self.cuts), up_to(self.in_sample(edges))
        own = np.diff(at_cuts)[self.sources]
        amounts = own if amounts is None else amounts
        factor = np.divide(amounts, own, out=np.ones(len(own)), where=amounts < own)
        rest_per_tick = np.maximum(amounts - own, 0) / np.maximum(np.diff(self.long_cuts), 1)
        within = factor[pieces] * (at_edges - at_cuts[self.sources[pieces]])
        within += rest_per_tick[pieces] * (edges - self.long_cuts[pieces])
        return np.diff(np.r_[0, np.cumsum(amounts)][pieces] + within)


def clipped(table: np.ndarray, start: int, end: int) -> np.ndarray:
    """The parts of spans that lie between two ticks. Only their times and layers still hold."""
    inside = table[(table["start"] < end) & (table["end"] > start)]
    inside["start"], inside["end"] = inside["start"].clip(min=start), inside["end"].clip(max=end)
    return inside


def untangled(table: np.ndarray, ticks: int) -> np.ndarray:
    """One resource's spans, in order, each trimmed to follow the last. One that vanishes leaves it its amounts."""
    if not len(table):
        return table
    table = table[np.argsort(table["start"], kind="stable")]
    table["end"] = np.maximum.accumulate(table["end"]).clip(max=ticks)
    table["start"][1:] = np.maximum(table["start"][1:], table["end"][:-1])
    kept = np.flatnonzero(np.r_[True, table["end"][1:] > table["start"][1:]])
    result = table[kept]
    for column in ("read_bytes", "written_bytes", "macs"):
        result[column] = np.add.reduceat(table[column], kept)
    return result
