"""A DRAM controller's load counter, for any machine's port."""

import numpy as np


class LoadCounter:
    """Counts the bytes in a port's spans, which move at an even rate within each."""

    def __init__(self, spans: np.ndarray, peak_bytes_per_tick: float) -> None:
        self._spans = spans
        self._peak = peak_bytes_per_tick

    def moved(self, column: str, edges: np.ndarray) -> np.ndarray:
        """The `read_bytes` or `written_bytes` between each tick of `edges` and the next."""
        amounts = self._spans[column] * self._spans["scale"]
        after = np.cumsum(amounts)
        times = np.r_[0, np.column_stack([self._spans["start"], self._spans["end"]]).ravel()]
        return np.diff(np.interp(edges, times, np.r_[0, np.column_stack([after - amounts, after]).ravel()]))

    def load(self, edges: np.ndarray) -> np.ndarray:
        """Those bytes together, as a share of the peak."""
        return (self.moved("read_bytes", edges) + self.moved("written_bytes", edges)) / (np.diff(edges) * self._peak)
