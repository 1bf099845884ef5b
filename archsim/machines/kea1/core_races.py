"""Finds accesses by two cores to the same address of DRAM that no CORE_SIGNAL and CORE_WAIT put in order.

An access is over for another core once that has learned, directly or through others, of a signal which the access's
core sent after it had retired.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate, permutations
from typing import NamedTuple

import numpy as np

from archsim.isa.kea1.fields import Space
from archsim.isa.kea1.footprints import Footprints
from archsim.isa.kea1.op import Unit
from archsim.isa.kea1.program import Kea1Program
from archsim.machines.kea1.races import near_pairs, shared_address, vector_clocks
from archsim.units.progress import CORE_SIGNAL, CORE_WAIT


class _Knowledge:
    """What one core's instructions are sure to follow."""

    def __init__(self, stream: Kea1Program, order: np.ndarray, cores: int) -> None:
        code = stream.code
        self._passed = vector_clocks(code, order)
        """By pc and unit: the last pc that the unit is known to have passed."""
        pcs = np.arange(len(code))
        self._passed[pcs, code.units] = self._passed[:, Unit.CTRL] = pcs
        self._units, self.signals = code.units, code.of(CORE_SIGNAL).pcs
        self.waits = dict(code.of(CORE_WAIT).rows())
        # For each unit, its CORE_WAITs and the counts that it knows after each, beginning with one above the program.
        self._wait_pcs: list[list[int]] = [[-1] for _ in Unit]
        self._counts = [[np.zeros(cores, np.int64)] for _ in Unit]

    def learn(self, pc: int, counts: np.ndarray) -> None:
        unit = self._units[pc]
        self._wait_pcs[unit].append(pc)
        self._counts[unit].append(np.maximum(self._counts[unit][-1], counts))

    def known(self, pcs: np.ndarray) -> np.ndarray:
        """For each of these, how many signals every core is known to have sent."""
        by_unit = [
            np.array(self._counts[unit])[np.searchsorted(self._wait_pcs[unit], self._passed[pcs, unit], "right") - 1]
            for unit in Unit
        ]
        return np.asarray(np.max(by_unit, axis=0))

    def announced_by(self, unit: Unit, pcs: np.ndarray) -> np.ndarray:
        """For each of these, the number of the first signal that follows its retirement. It may never be sent."""
        return 1 + np.searchsorted(self._passed[self.signals, unit], pcs)


class _Accesses(NamedTuple):
    """Of one engine, in order."""

    core: int
    rows: np.ndarray
    announced_by: np.ndarray
    known: np.ndarray

    def only(self, chosen: np.ndarray) -> "_Accesses":
        return _Accesses(self.core, self.rows[chosen], self.announced_by[chosen], self.known[chosen])


def races_between_cores(program: Kea1Program, touched: Footprints, order: np.ndarray) -> Iterator[str]:
    """`touched` and `order` are those of the whole program."""
    first_pcs = list(accumulate(map(len, program.streams), initial=0))
    core_of = np.searchsorted(first_pcs, np.arange(len(program)), "right") - 1
    cores = _knowledge(program, order, first_pcs, core_of)
    engines = []
    for core, knowledge in enumerate(cores):
        own = (touched.space == Space.DRAM) & (core_of[touched.pc] == core)
        for unit in (Unit.DMA0, Unit.DMA1):
            rows = np.flatnonzero(own & (program.code.units[touched.pc] == unit))
            pcs = touched.pc[rows] - first_pcs[core]
            engines.append(_Accesses(core, rows, knowledge.announced_by(unit, pcs), knowledge.known(pcs)))
    for one, other in permutations(engines, 2):
        if one.core == other.core:
            continue
        mine = one.only(touched.writes[one.rows] == 1)
        theirs = other if one.core < other.core else other.only(touched.writes[other.rows] == 0)  # each pair once
        # Theirs that are unordered with one of mine form a range, as within a core.
        firsts = np.searchsorted(theirs.announced_by, mine.known[:, other.core], "right")
        stops = np.searchsorted(theirs.known[:, one.core], mine.announced_by)
        for write, access in near_pairs(touched, mine.rows, theirs.rows, firsts, stops):
            if (address := shared_address(touched, write, access)) is not None:
                writer, reader = program.streams[one.core], program.streams[other.core]
                write_pc, pc = int(touched.pc[write] - first_pcs[one.core]), touched.pc[access] - first_pcs[other.core]
                yield (
                    f"{reader.locate(int(pc))} {'writes' if touched.writes[access] else 'reads'} DRAM address "
                    f"{address}, which {writer.describe(write_pc)} of core {one.core} writes, and nothing orders "
                    "them. Put a CORE_SIGNAL after the one and a CORE_WAIT before the other."
                )


def _knowledge(
    program: Kea1Program, order: np.ndarray, first_pcs: Sequence[int], core_of: np.ndarray
) -> list[_Knowledge]:
    count = len(program.streams)
    cores = [
        _Knowledge(stream, order[core_of[order] == core] - first_pcs[core], count)
        for core, stream in enumerate(program.streams)
    ]
    carried: list[list[np.ndarray]] = [[] for _ in cores]
    """For each signal of each core, the counts that a waiter learns from it."""
    between = np.r_[program.code.of(CORE_SIGNAL).pcs, program.code.of(CORE_WAIT).pcs]
    for whole_pc in order[np.isin(order, between)].tolist():
        core = int(core_of[whole_pc])
        pc = whole_pc - first_pcs[core]
        if wait := cores[core].waits.get(pc):
            cores[core].learn(pc, carried[wait["core"]][wait["count"] - 1])
        else:
            [counts] = cores[core].known(np.array([pc]))
            counts[core] = len(carried[core]) + 1
            carried[core].append(counts)
    return cores
