"""What both back ends share for an array that is output-stationary, input-stationary or sparse.

Each instruction of such an array takes a `Piece` of a product's terms, for a whole tile of pixels and outputs.
"""

from math import gcd, lcm
from typing import NamedTuple

import numpy as np

from archsim.config.kea1 import Kea1
from archsim.config.sparsity import Pattern
from archsim.errors import InputError
from archsim.isa.kea1.arithmetic import ceil_div, pack_int4
from archsim.isa.kea1.op import Op
from archsim.workloads.dtypes import DType
from archsim_compiler.kea1.geometry import Axis, chunks, split

Window = tuple[Axis, Axis]


def is_folded(machine: Kea1, pattern: Pattern) -> bool:
    """Whether a product takes the instructions of units/arrays.py."""
    return machine.mxu.dataflow != "ws" or pattern.is_sparse


def instruction(machine: Kea1) -> Op:
    from archsim.units.arrays import BY_DATAFLOW

    return BY_DATAFLOW[machine.mxu.dataflow]


def fold_pixels(machine: Kea1) -> int:
    """How many pixels the array holds at once. Fewer take as long."""
    return {"os": machine.mxu.rows, "is": machine.mxu.cols}.get(machine.mxu.dataflow, 1)


def fold_terms(machine: Kea1, pattern: Pattern) -> int:
    """The fewest terms that are whole blocks, and that leave no row of the array empty."""
    rows = 1 if machine.mxu.dataflow == "os" else machine.mxu.rows
    return rows // gcd(rows, pattern.kept) * pattern.block


class Formats(NamedTuple):
    activations: DType
    weights: DType
    pattern: Pattern

    def cycles(self, machine: Kea1, pixels: int, kept: int, outputs: int, accumulates: bool = True) -> int:
        """Of one instruction, with `kept` stored weights for each output."""
        from archsim.units.arrays import BY_DATAFLOW

        operands = self.fields | {"acc_mode": int(accumulates)}
        return BY_DATAFLOW[machine.mxu.dataflow].cycles_of(pixels, kept, outputs, operands, machine)

    @property
    def fields(self) -> dict[str, int]:
        from archsim.units.general.operands import CODE_OF

        types = {"a_type": CODE_OF[self.activations], "w_type": CODE_OF[self.weights]}
        return types | {"kept": self.pattern.kept, "block": self.pattern.block}

    def most_terms(self, size: int, outputs: int) -> int:
        """Those whose weights for so many outputs fit `size` bytes, with their indices."""
        kept, block = self.pattern
        return max(8 * size // (outputs * (self.weights.bits + self.pattern.index_bits)) * block // kept, 1)


class Piece(NamedTuple):
    """Some channels of some taps of a window."""

    rows: range
    cols: range
    channels: range
    start: int
    """The place of its first term in the whole sum, which runs over rows, columns and channels."""

    @property
    def terms(self) -> int:
        return len(self.rows) * len(self.cols) * len(self.channels)

    def kept(self, pattern: Pattern) -> int:
        return pattern.kept_of(self.terms, self.start)

    def of(self, weights: np.ndarray) -> np.ndarray:
        """Its part of [outputs, rows, columns, channels], as [outputs, terms]."""
        own = (slice(each.start, each.stop) for each in (self.rows, self.cols, self.channels))
        return weights[:, *own].reshape(len(weights), -1)

    def offset(self, window: Window, row_stride: int, pixel_stride: int) -> int:
        """From a window's first pixel to its own."""
        down, across = window
        return self.rows.start * down.dilation * row_stride + self.cols.start * across.dilation * pixel_stride

    def fields(self, window: Window, pattern: Pattern) -> dict[str, int]:
        found = {"k": len(self.channels), "block_start": self.start % pattern.block}
        for name, axis, taps in zip(("outer", "inner"), window, (self.rows, self.cols), strict=True):
            dilation = axis.dilation if len(taps) > 1 else 1
            found |= {f"{name}_taps": len(taps), f"{name}_step": axis.stride, f"{name}_dilation": dilation}
        return found


def pieces(
    machine: Kea1,
    window: Window,
    channels: range,
    all_channels: int,
    pattern: Pattern,
    most_terms: int,
    is_scaled: bool = False,
) -> list[Piece]:
    """The fewest that cover `channels` of every tap.

    Taps share a piece only where that keeps its blocks whole, and the groups of weights that are scaled.
    """
    down, across = window
    keeps_blocks = not any(edge % pattern.block for edge in (channels.start, channels.stop, all_channels))
    joins = len(channels) == all_channels or (keeps_blocks and not is_scaled)
    most_taps = max(most_terms // len(channels), 1) if joins else 1
    if machine.mxu.dataflow == "ws":  # it reads a row's terms at once, so they must lie side by side
        most_taps = min(most_taps, across.taps if across.dilation == 1 else 1)
    most_channels = len(channels)
    if most_channels > most_terms:  # an even number, so that int4 activations are cut between bytes
        step = lcm(fold_terms(machine, pattern), 2)
        most_channels = most_terms // step * step or max(most_terms // 2 * 2, 2)
    return [
        Piece(rows, cols, own, (rows.start * across.taps + cols.start) * all_channels + own.start)
        for rows in split(range(down.taps), most_taps // across.taps)
        for cols in split(range(across.taps), most_taps)
        for own in chunks(channels, most_channels)
    ]


def stored_sizes(formats: Formats, kept: int, outputs: int) -> tuple[int, int]:
    """The bytes of a row of kept weights for each output, and those of all their indices."""
    return outputs * formats.weights.nbytes(kept), ceil_div(outputs * kept * formats.pattern.index_bits, 8)


def stored(matrix: np.ndarray, dtype: DType, pattern: Pattern, start: int, zero_point: int, layer: str) -> bytes:
    """Weights of [outputs, terms], whose first term is `start`, as `stored_sizes` counts them."""
    indices = b""
    if pattern.is_sparse:
        from archsim.units.sparse_weights import compress

        is_nonzero = matrix.astype(np.float32) != zero_point
        terms, indices = compress(is_nonzero, pattern, start)
        if np.take_along_axis(is_nonzero, terms, axis=1).sum() < is_nonzero.sum():
            raise InputError(f"{layer}: its weights are marked as {pattern}, but are denser. Remove its sparsity.")
        matrix = np.take_along_axis(matrix, terms, axis=1)
    return (pack_int4(matrix.astype(np.int8)) if dtype is DType.INT4 else matrix).tobytes() + indices
