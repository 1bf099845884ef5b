"""The bytes of a port's spans, resampled into windows for plots and tables."""

import numpy as np


def moved_between(port: np.ndarray, column: str, edges: np.ndarray) -> np.ndarray:
    """The `read_bytes` or `written_bytes` between each tick of `edges` and the next. A span moves its own evenly."""
    return np.diff(moved_up_to(port, column, edges))


def moved_up_to(port: np.ndarray, column: str, edges: np.ndarray) -> np.ndarray:
    amounts = port[column] * port["scale"]
    total_at_end = np.cumsum(amounts)
    ticks = np.column_stack([port["start"], port["end"]]).ravel()
    totals = np.column_stack([total_at_end - amounts, total_at_end]).ravel()
    return np.asarray(np.interp(edges, np.r_[0, ticks], np.r_[0, totals]))
