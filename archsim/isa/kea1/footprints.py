"""The footprints of all of a program's instructions, as one table."""

from dataclasses import dataclass, fields
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from archsim.config.kea1 import WORD_BYTES, Kea1
from archsim.isa.kea1.code import Code
from archsim.isa.kea1.fields import Space


@dataclass(frozen=True)
class Footprints:
    """A row for each Touch, sorted by pc."""

    pc: np.ndarray
    space: np.ndarray
    reads: np.ndarray
    writes: np.ndarray
    base: np.ndarray
    run: np.ndarray
    inner_count: np.ndarray
    inner_stride: np.ndarray
    outer_count: np.ndarray
    outer_stride: np.ndarray

    @cached_property
    def low(self) -> np.ndarray:
        inner, outer = self._reaches
        return self.base + np.minimum(inner, 0) + np.minimum(outer, 0)

    @cached_property
    def high(self) -> np.ndarray:
        """One past the last address."""
        inner, outer = self._reaches
        return self.base + self.run + np.maximum(inner, 0) + np.maximum(outer, 0)

    @cached_property
    def _reaches(self) -> tuple[np.ndarray, np.ndarray]:
        """From the first run to the last in each dimension, clipped far outside any memory so that sums cannot wrap."""
        return _reach(self.inner_count, self.inner_stride), _reach(self.outer_count, self.outer_stride)

    @property
    def run_count(self) -> np.ndarray:
        return self.inner_count * self.outer_count

    @cached_property
    def moved_bytes(self) -> np.ndarray:
        """In each direction that the row has."""
        return self.run * self.run_count * np.where(self.space == Space.ACC, WORD_BYTES, 1)

    def dram_bytes(self, instructions: int) -> tuple[np.ndarray, np.ndarray]:
        """What each instruction reads from DRAM, and what it writes there."""
        rows = np.flatnonzero(self.space == Space.DRAM)
        moved = self.moved_bytes[rows]
        read, written = np.zeros((2, instructions), np.int64)
        np.add.at(read, self.pc[rows], moved * self.reads[rows])
        np.add.at(written, self.pc[rows], moved * self.writes[rows])
        return read, written

    def run_starts(self, row: int, *, repeats: bool) -> np.ndarray:
        """Where each run of a row starts, in order. Without `repeats`, a dimension whose stride is 0 counts once."""

        def steps(count: int, stride: int) -> np.ndarray:
            return np.arange(count if stride or repeats else 1) * stride

        inner = steps(self.inner_count[row], self.inner_stride[row])
        outer = steps(self.outer_count[row], self.outer_stride[row])
        return (self.base[row] + outer[:, None] + inner).ravel()


def _reach(count: np.ndarray, stride: np.ndarray) -> np.ndarray:
    most_steps = 2**60 // np.maximum(np.abs(stride), 1)
    return np.minimum(count - 1, most_steps) * stride


_COLUMNS = [column.name for column in fields(Footprints)]
_KNOWN: WeakKeyDictionary[Code, tuple[Kea1, Footprints]] = WeakKeyDictionary()


def footprints(code: Code, machine: Kea1) -> Footprints:
    """Kept while the code lives, since validating, timing and executing it each ask."""
    known_for, table = _KNOWN.get(code, (None, None))
    if table is None or known_for is not machine:
        table = _tabulate(code, machine)
        _KNOWN[code] = machine, table
    return table


def _tabulate(code: Code, machine: Kea1) -> Footprints:
    blocks = [np.zeros((len(_COLUMNS), 0), np.int64)]
    for op, (pcs, operands) in code.columns.items():
        for touch in op.footprint(operands, machine):
            columns = pcs, touch.space, touch.reads, touch.writes, touch.base, touch.run, *touch.inner, *touch.outer
            blocks.append(np.array(np.broadcast_arrays(*columns), np.int64))
    table = np.concatenate(blocks, axis=1)
    unsorted = Footprints(*table)
    used = np.flatnonzero(unsorted.reads | unsorted.writes)  # a fill, for one, has a source that it does not read
    in_order = used[np.argsort(unsorted.pc[used], kind="stable")]
    return Footprints(*table.take(in_order, axis=1))
