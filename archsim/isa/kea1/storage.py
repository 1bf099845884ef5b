"""The values in a core's memories, and the strided patterns in which instructions reach them."""

from typing import Generic, NamedTuple

import numpy as np

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.arithmetic import Ints
from archsim.isa.kea1.fields import Space

Dimension = tuple[Ints | int, Ints | int]
"""A count and a stride."""

ONCE = (1, 0)


class Touch(NamedTuple, Generic[Ints]):
    """`outer` by `inner` runs of `run` addresses, from `base`. One that both reads and writes adds to what is there.

    An address is a byte, or in ACC a word, whatever the size of the elements.
    """

    space: Ints | int
    base: Ints | int
    run: Ints | int
    inner: Dimension[Ints]
    outer: Dimension[Ints]
    reads: Ints | int
    writes: Ints | int


class Storage:
    """Memories start as zeros, which is how an unwritten one reads."""

    def __init__(self, machine: Kea1, dram_bytes: int, rounds_once: bool = False) -> None:
        self.machine = machine
        self.memories: dict[int, np.ndarray] = {
            Space.SPM_A: np.zeros(machine.spm_a.size, np.int8),
            Space.SPM_W: np.zeros(machine.spm_w.size, np.int8),
            Space.ACC: np.zeros(machine.acc_words, np.int32),
            Space.DRAM: np.zeros(dram_bytes, np.int8),
        }
        # float32 goes through BLAS, and holds any sum of up to 1,024 int8 products exactly.
        self.weight_banks = np.zeros((machine.mxu.banks, machine.mxu.rows, machine.mxu.cols), np.float32)
        self.unrounded_sums = np.zeros(machine.acc_words, np.float64) if rounds_once else None
        """For verification alone: ACC's float sums in full, so that they do not depend on the order of the tiles."""

    def run(self, touch: Touch[int]) -> np.ndarray:
        """A view of a touch that is a single run."""
        return self.memories[touch.space][touch.base : touch.base + touch.run]

    def view(self, touch: Touch[int]) -> np.ndarray:
        """A view with the axes outer, inner and run."""
        space, base, run, (inner, inner_stride), (outer, outer_stride), _, _ = touch
        memory = self.memories[space]
        size = memory.itemsize
        strides = outer_stride * size, inner_stride * size, size
        return np.ndarray((outer, inner, run), memory.dtype, memory, base * size, strides)  # `strided`, but faster

    def store(self, touch: Touch[int], values: np.ndarray) -> None:
        """Writes or adds the runs as if one after another."""
        target = self.view(touch)
        values = values.reshape(target.shape)
        # NumPy adds only once where the runs of a view overlap, so those go one at a time.
        pieces = np.ndindex(target.shape[:2]) if _runs_may_overlap(touch) else [...]
        for piece in pieces:
            if touch.reads:
                target[piece] += values[piece]
            else:
                target[piece] = values[piece]


def strided(memory: np.ndarray, base: int, *dimensions: Dimension[int]) -> np.ndarray:
    """A view of `memory` from the address `base`, with an axis for each dimension."""
    size = memory.itemsize
    shape = [count for count, _ in dimensions]
    strides = [stride * size for _, stride in dimensions]
    return np.ndarray(shape, memory.dtype, memory, base * size, strides)


def _runs_may_overlap(touch: Touch[int]) -> bool:
    """They cannot where each stride, the shorter first, steps over all that is covered so far."""
    (_, inner_stride), (_, outer_stride) = touch.inner, touch.outer
    by_stride = (touch.inner, touch.outer) if abs(inner_stride) <= abs(outer_stride) else (touch.outer, touch.inner)
    covered = touch.run
    for count, stride in by_stride:
        if count > 1 and abs(stride) < covered:
            return True
        covered += abs(stride) * (count - 1)
    return False
