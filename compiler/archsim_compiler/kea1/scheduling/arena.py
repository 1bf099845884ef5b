"""One on-chip memory, as the allocator sees it: when each cell falls free, and who used it last."""

from collections.abc import Iterable
from itertools import groupby
from math import lcm
from typing import NamedTuple

import numpy as np

from archsim.isa.kea1.arithmetic import ceil_div
from archsim_compiler.kea1.lowering.tasks import Job

_CELLS = 512
"""A memory is handed out in about this many equal cells, so that a search is one short array operation."""
_TAKEN = 2**62


class Vacancy(NamedTuple):
    first: int
    free_at: int


class Victim(NamedTuple):
    """A tenant that could be evicted."""

    cells: range
    free_at: int
    price: float
    """In cycles."""


def _window_max(values: np.ndarray, width: int) -> np.ndarray:
    """The largest of every `width` adjacent values, by doubling."""
    covered = 1
    while covered < width:
        step = min(covered, width - covered)
        values = np.maximum(values[:-step], values[step:])
        covered += step
    return values


class Arena:
    def __init__(self, size: int, alignment: int) -> None:
        step = lcm(alignment, 4)
        self.cell = max(size // _CELLS // step, 1) * step
        self.cells = size // self.cell
        self._free_at = np.zeros(self.cells, np.int64)
        self._last_tenant: list[Iterable[Job]] = [()] * self.cells
        """For each cell, the last jobs of the buffer that it held."""

    def cells_for(self, size: int) -> int:
        return ceil_div(size, self.cell)

    def soonest(self, cells: int, wanted: int, high: bool) -> Vacancy | None:
        """The span that is free soonest. Any time before `wanted` is as good."""
        if cells > self.cells:
            return None
        # Mostly some span is free by then, and a search of bytes finds the first or the last.
        is_free = (self._free_at <= wanted).tobytes()
        first = (is_free.rfind if high else is_free.find)(b"\1" * cells)
        if first >= 0:
            return Vacancy(first, wanted)
        times = _window_max(self._free_at, cells)
        first = len(times) - 1 - int(times[::-1].argmin()) if high else int(times.argmin())
        free_at = times.item(first)
        return Vacancy(first, free_at) if free_at < _TAKEN else None

    def cheapest(self, cells: int, wanted: int, victims: Iterable[Victim]) -> int | None:
        """The first cell of the span with the least sum of its lateness and the prices of the victims in it."""
        if cells > self.cells:
            return None
        free_at = self._free_at.copy()
        begun, ended = np.zeros((2, self.cells + 1))
        for span, time, price in victims:
            free_at[span.start : span.stop] = time
            begun[span.start + 1] = ended[span.stop] = price
        times = _window_max(free_at, cells)
        # A span holds the victims that begin before its end, less those that end before its start.
        scores = np.maximum(times - wanted, 0) + begun.cumsum()[cells:] - ended.cumsum()[:-cells]
        first = int(scores.argmin())
        return first if times[first] < _TAKEN else None

    def take(self, span: range) -> list[Job]:
        """Returns the jobs that must be over before the span is written."""
        self._free_at[span.start : span.stop] = _TAKEN
        tenants = groupby(self._last_tenant[span.start : span.stop])
        return [job for last_jobs, _ in tenants for job in last_jobs]

    def release(self, span: range, last_jobs: list[Job]) -> None:
        self._free_at[span.start : span.stop] = max((job.retired + 1 for job in last_jobs), default=0)
        self._last_tenant[span.start : span.stop] = [last_jobs] * len(span)
