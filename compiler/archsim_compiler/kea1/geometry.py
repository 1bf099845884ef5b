"""Ranges and boxes, and ways to cut them."""

from itertools import pairwise
from typing import NamedTuple

from archsim.isa.kea1.arithmetic import ceil_div
from archsim_compiler.kea1.kernels import Axis
from archsim_compiler.kea1.lowering.tasks import Access, Buffer


class Box(NamedTuple):
    """Part of one image of a tensor. Rows and columns outside the image are padding."""

    image: int
    rows: range
    cols: range
    channels: range


class View(NamedTuple):
    """Where a box lies in a buffer. `origin` is where pixel (0, 0) would be."""

    buffer: Buffer
    origin: int
    row_stride: int
    pixel_stride: int

    def at(self, row: int, col: int) -> tuple[Buffer, int]:
        return self.buffer, self.origin + row * self.row_stride + col * self.pixel_stride

    def access(self, rows: range, cols: range, overreach: int = 0) -> Access:
        end = self.at(rows[-1], cols.stop)[1] + overreach
        return Access(self.buffer, self.at(rows.start, cols.start)[1], min(end, self.buffer.size))


def round_up(amount: int, step: int) -> int:
    return ceil_div(amount, step) * step


def overlap(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))


def ranges(cuts: list[int]) -> list[range]:
    return [range(start, stop) for start, stop in pairwise(cuts)]


def even_cuts(whole: range, parts: int) -> list[int]:
    return [whole.start + len(whole) * part // parts for part in range(parts + 1)]


def split(whole: range, most: int) -> list[range]:
    """Into the fewest parts of at most `most`, as equal as they can be."""
    return ranges(even_cuts(whole, ceil_div(len(whole), max(most, 1))))


def chunks(count: int, width: int) -> list[range]:
    return [range(start, min(start + width, count)) for start in range(0, count, width)]


def needed_cuts(axis: Axis, cuts: list[int], size: int) -> list[int]:
    """For each cut of a layer's output, how much of its input must exist by then."""
    inner = [min(max(axis.reads(range(cut)).stop, 0), size) if cut else 0 for cut in cuts[1:-1]]
    return [0, *inner, size]


def tile_shape(rows: int, cols: int, gap: int, most_pixels: int) -> tuple[int, int]:
    """The most rows and columns of an ACC tile, whose rows are `gap` pixels apart."""
    if cols > most_pixels:
        return 1, max(most_pixels, 1)
    return min(rows, (most_pixels + gap) // (cols + gap)), cols


def tiles(box: Box, gap: int, most_pixels: int) -> list[Box]:
    most_rows, most_cols = tile_shape(len(box.rows), len(box.cols), gap, most_pixels)
    return [
        Box(box.image, rows, cols, box.channels)
        for rows in split(box.rows, most_rows)
        for cols in split(box.cols, most_cols)
    ]
