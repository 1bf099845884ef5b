"""Where each array lives: dense in DRAM, or in SPM_A as blocks of a band of rows by a chunk of columns."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.arithmetic import ceil_div
from archsim_compiler.conversions import unconverted
from archsim_compiler.kea1.arrays import fold_pixels
from archsim_compiler.kea1.general.kernels import Copy, Lookup, Product, Segment
from archsim_compiler.kea1.general.mapping.settings import Settings
from archsim_compiler.kea1.general.mapping.tiles import bands, rows_in
from archsim_compiler.kea1.general.views import Array, Box, View, replaced, whole_box
from archsim_compiler.kea1.geometry import round_up

_LARGE = 1 / 4
"""Of SPM_A."""


class Extent(NamedTuple):
    """The rows and columns of an array that a box of a view lies within, both ends included."""

    top: int
    bottom: int
    left: int
    right: int

    def meets(self, other: "Extent") -> bool:
        rows_meet = self.top <= other.bottom and other.top <= self.bottom
        return rows_meet and self.left <= other.right and other.left <= self.right

    def joined(self, other: "Extent") -> "Extent":
        top, left = min(self.top, other.top), min(self.left, other.left)
        return Extent(top, max(self.bottom, other.bottom), left, max(self.right, other.right))


@dataclass(frozen=True)
class Layout:
    """The array is taken as rows of `width`. Each axis of each of its views runs down the rows or along one."""

    in_dram: bool
    width: int
    row_cuts: tuple[int, ...]
    chunk: int
    is_banded: bool = False
    """For a constant, such as a causal mask, whose bands of rows are all alike and the same along each diagonal.

    DRAM holds only the first column and row of one band.
    """
    is_kept: bool = False
    """For a small constant that passes read many times over: it stays in SPM_W for as long as each kernel runs."""

    def extent(self, view: View, box: Box) -> Extent:
        width = self.width
        top, left = bottom, right = divmod(view.origin(box), width)
        for part, stride in zip(box, view.strides, strict=True):
            reach = (len(part) - 1) * stride
            if stride % width:
                left, right = (left + reach, right) if reach < 0 else (left, right + reach)
            else:
                top, bottom = (top + reach // width, bottom) if reach < 0 else (top, bottom + reach // width)
        return Extent(top, bottom, left, right)

    def band_of(self, row: int) -> int:
        return bisect_right(self.row_cuts, row) - 1

    def pieces(self, view: View, box: Box) -> list[Box]:
        """The box, cut so that each part lies in one block."""
        if len(self.row_cuts) == 2 and self.chunk >= self.width:
            return [box]
        found, waiting = [], [box]
        while waiting:
            box = waiting.pop()
            top, bottom, left, right = self.extent(view, box)
            next_row, next_column = self.row_cuts[self.band_of(top) + 1], (left // self.chunk + 1) * self.chunk
            if bottom >= next_row:
                waiting += self._cut(view, box, beyond=(bottom - next_row) * self.width, is_down=True)
            elif right >= next_column:
                waiting += self._cut(view, box, beyond=right - next_column, is_down=False)
            else:
                found.append(box)
        return found

    def _cut(self, view: View, box: Box, beyond: int, is_down: bool) -> list[Box]:
        """In two, the later part first. The box's last element is `beyond` elements past a block's edge."""
        crossing = [
            axis
            for axis, stride in enumerate(view.strides)
            if len(box[axis]) > 1 and stride and (stride % self.width == 0) == is_down
        ]
        axis = max(crossing, key=lambda each: abs(view.strides[each]))
        part, stride = box[axis], view.strides[axis]
        outside = min(beyond // abs(stride) + 1, len(part) - 1)
        at = len(part) - outside if stride > 0 else outside
        return [replaced(box, axis, part[at:]), replaced(box, axis, part[:at])]


Layouts = Mapping[Array, Layout]


def pieces(layouts: Layouts, views: Iterable[View], box: Box) -> list[Box]:
    """The box, cut so that each part lies in one block of every view."""
    found = [box]
    for view in views:
        layout = layouts[view.array]
        found = [piece for each in found for piece in layout.pieces(view, each)]
    return found


def lay_out(
    segment: Segment, machine: Kea1, settings: Settings, on_chip: bool, too_large: Collection[Array] = ()
) -> dict[Array, Layout]:
    views: dict[Array, list[View]] = defaultdict(list)
    by_whole_rows, tables = set(), set()
    for kernel in segment.kernels:
        for view in (*kernel.sources, *kernel.targets):
            views[view.array].append(view)
            if kernel.reduces:
                by_whole_rows.add(view.array)
        if isinstance(kernel.head, Lookup):
            tables.add(kernel.head.table.array)
    of_heads = {view.array for kernel in segment.kernels for view in kernel.head_sources}
    head_widths = _head_widths(segment, machine)
    layouts, first = {}, segment.kernels[0].head if segment.kernels else None
    preloaded = first.target.array if isinstance(first, Copy) and first.is_preload else None
    for array, own in views.items():
        may_stay = array is preloaded or (on_chip and array not in too_large)
        in_dram = array.is_end or array.constant is not None or array in tables or not may_stay
        layout = layouts[array] = _layout(
            array, own, in_dram, array in by_whole_rows, head_widths.get(array), machine, settings
        )
        is_small = array.constant and array.nbytes <= 2 * settings.load_bytes(machine)
        if is_small and array not in of_heads and all(prod(view.shape) > array.size for view in own):
            layouts[array] = replace(layout, is_kept=True)
    return layouts


def _head_widths(segment: Segment, machine: Kea1) -> dict[Array, int]:
    """For large arrays whose heads lie side by side. A block then holds one head, so that the others can spill."""
    found = {}
    for kernel in segment.kernels:
        if isinstance(kernel.head, Product) and kernel.head.is_batched:
            for view in (*kernel.head_sources, *kernel.targets):
                if 0 < view.strides[0] < view.array.shape[-1] and view.array.nbytes > _LARGE * machine.spm_a.size:
                    found[view.array] = round_up(machine.mxu.cols, view.strides[0])
    return found


def _layout(
    array: Array,
    views: Sequence[View],
    in_dram: bool,
    by_whole_rows: bool,
    head_width: int | None,
    machine: Kea1,
    settings: Settings,
) -> Layout:
    width, most_bytes = array.shape[-1], settings.block_bytes(machine)
    if not all(_is_regular(view, width) for view in views):
        return Layout(in_dram or array.nbytes > most_bytes, array.size, (0, 1), array.size)
    if in_dram:
        mask = array.constant if by_whole_rows and array.nbytes > most_bytes else None
        period = _period_of_diagonals(unconverted(mask).value.reshape(-1, width)) if mask else 0
        rows = array.size // width
        return Layout(True, width, tuple(range(0, rows + 1, period or rows)), width, is_banded=bool(period))
    widest = head_width if head_width and not by_whole_rows else width
    row_bytes, tile_width = array.dtype.nbytes(widest), settings.tile_width(machine)
    rows = max(settings.band_rows(machine), most_bytes // 4 // row_bytes)
    narrowest = row_bytes if by_whole_rows else array.dtype.nbytes(min(widest, tile_width))
    cuts = [0]
    for band in bands(whole_box(array.shape), max(min(rows, most_bytes // narrowest), 1), fold=fold_pixels(machine)):
        cuts.append(cuts[-1] + rows_in(band))
    tallest = max(later - earlier for earlier, later in pairwise(cuts))
    fitting = max(most_bytes // array.dtype.nbytes(tallest), 1)
    if by_whole_rows or fitting >= widest:
        return Layout(False, width, tuple(cuts), widest)
    step = tile_width if fitting >= tile_width else 1
    chunks = ceil_div(width, fitting // step * step)
    return Layout(False, width, tuple(cuts), round_up(ceil_div(width, chunks), step))


def _period_of_diagonals(matrix: np.ndarray) -> int:
    """After how many rows the matrix repeats itself, if each row till then is the one before, moved along. Else 0."""
    follows = (matrix[1:, 1:] == matrix[:-1, :-1]).all(axis=1)
    period = len(matrix) if follows.all() else int(follows.argmin()) + 1
    if period == 1 or len(matrix) % period:
        return 0
    return period if (matrix.reshape(-1, period, matrix.shape[1]) == matrix[:period]).all() else 0


def _is_regular(view: View, width: int) -> bool:
    """Whether no axis runs off the end of one row into the next."""
    reaches = [(size - 1) * stride for size, stride in zip(view.shape, view.strides, strict=True) if stride % width]
    column = view.offset % width
    left, right = column + sum(min(each, 0) for each in reaches), column + sum(max(each, 0) for each in reaches)
    return left >= 0 and right < width and (view.shape[-1] == 1 or width > 1 or view.strides[-1] == 0)
