"""How full the on-chip memories are over time. Data is live from its write to its last read before the next write."""

import numpy as np

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.fields import ON_CHIP
from archsim.isa.kea1.footprints import Footprints
from archsim.machines.kea1.times import Times

_CELLS = 1024
"""Each memory is followed as this many equal cells."""
_NEVER = -1


def live_shares(touched: Footprints, machine: Kea1, times: Times, edges: np.ndarray) -> dict[str, np.ndarray]:
    """For each memory, the mean share of it that is live between each edge and the next."""
    start, free = times.start[touched.pc], times.free[touched.pc]
    in_order = np.argsort(start, kind="stable")
    in_order = in_order[times.started[touched.pc[in_order]]]
    shares = {}
    for space in ON_CHIP:
        size = space.size(machine)
        first_cell, end_cell = touched.low * _CELLS // size, -(-touched.high * _CELLS // size)
        accesses = np.column_stack([first_cell, end_cell, touched.reads, touched.writes, start, free])
        born, died = _lives(accesses[in_order[touched.space[in_order] == space]].tolist())
        cell_cycles_so_far = _time_since(born, edges) - _time_since(died, edges)
        shares[space.name] = np.diff(cell_cycles_so_far) / np.diff(edges) / _CELLS
    return shares


def _lives(accesses: list[list[int]]) -> tuple[np.ndarray, np.ndarray]:
    """When each life of each cell began, and when it ended."""
    written_at, last_read_at = np.full((2, _CELLS), _NEVER)
    births, deaths = [], []
    for first_cell, end_cell, reads, writes, start, free in accesses:
        written, last_read = written_at[first_cell:end_cell], last_read_at[first_cell:end_cell]  # views
        if not writes:
            last_read[:] = free
        elif not reads:  # adding to a cell neither begins nor ends a life
            is_over = last_read > written
            births.append(written[is_over])
            deaths.append(last_read[is_over])
            written[is_over | (written == _NEVER)] = start
            last_read[:] = _NEVER
    is_over = last_read_at > written_at
    born, died = np.concatenate([*births, written_at[is_over]]), np.concatenate([*deaths, last_read_at[is_over]])
    was_written = born != _NEVER
    return born[was_written], died[was_written]


def _time_since(ticks: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """For each edge, the sum of its distances from all earlier ticks."""
    ticks = np.sort(ticks)
    how_many_earlier = np.searchsorted(ticks, edges)
    sum_of_first = np.r_[0, np.cumsum(ticks)]
    return how_many_earlier * edges - sum_of_first[how_many_earlier]
