"""The regions that a program's TRACE instructions mark, in cycles."""

from collections.abc import Iterator

import numpy as np

from archsim.isa.kea1.program import Kea1Program
from archsim.kernel.timeline import Region
from archsim.machines.kea1.times import Times


def regions(program: Kea1Program, times: Times) -> Iterator[Region]:
    """A region closes in the first cycle after its end in which its unit has drained. One without an end never does."""
    marked_units = {bracket.unit for bracket in program.brackets}
    drained = {unit: _drained(np.flatnonzero(program.code.units == unit), times) for unit in marked_units}
    for unit, tag, begin_pc, end_pc in program.brackets:
        if begin_pc is None:
            continue
        close = times.cycles
        if end_pc is not None:
            firsts, lasts = drained[unit]
            after_end = int(times.start[end_pc]) + 1
            close = max(after_end, int(firsts[np.searchsorted(lasts, after_end)]))
        yield Region(program.region_name(tag), int(times.start[begin_pc]), close)


def _drained(pcs: np.ndarray, times: Times) -> tuple[np.ndarray, np.ndarray]:
    """The first and last cycle of each stretch in which all that a unit started earlier has retired."""
    pcs = pcs[times.started[pcs]]
    all_earlier_retired = np.r_[0, np.maximum.accumulate(times.retired[pcs])]
    next_start = np.r_[times.start[pcs], np.iinfo(np.int64).max]
    is_gap = all_earlier_retired <= next_start
    return all_earlier_retired[is_gap], next_start[is_gap]


def unmatched_traces(program: Kea1Program) -> Iterator[str]:
    for _, tag, begin_pc, end_pc in program.brackets:
        if begin_pc is not None and end_pc is None:
            yield f"{program.locate(begin_pc)} marks {program.region_name(tag)}, which is never ended."
        if begin_pc is None and end_pc is not None:
            yield f"{program.locate(end_pc)} marks {program.region_name(tag)}, which was never begun."
