"""Images, windows and boxes, and ways to cut them."""

from itertools import pairwise
from typing import NamedTuple

from archsim.isa.kea1.arithmetic import ceil_div
from archsim.workloads.dtypes import DType


class Image(NamedTuple):
    """A tensor's extents, as a batch of images."""

    batch: int
    height: int
    width: int
    channels: int
    dtype: DType

    @property
    def pixels(self) -> int:
        return self.batch * self.height * self.width

    @property
    def pixel_bytes(self) -> int:
        return self.dtype.nbytes(self.channels)

    @property
    def nbytes(self) -> int:
        return self.pixels * self.pixel_bytes

    def __str__(self) -> str:
        return f"{self.dtype}[{self.batch}, {self.height}, {self.width}, {self.channels}]"


class Axis(NamedTuple):
    """A sliding window, along one axis."""

    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def halo(self) -> int:
        """The inputs that neighbouring outputs share."""
        return max(self.span - self.stride, 0)

    @property
    def border(self) -> int:
        """The wider of its two paddings."""
        return max(self.before, self.after)

    def extent(self, outputs: int) -> int:
        return (outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    def count_read(self, outputs: int, size: int) -> int:
        """How many of `size` inputs lie behind so many outputs."""
        if self.dilation == 1 and self.taps >= self.stride:
            return len(overlap(self.reads(range(outputs)), range(size)))
        taps = (tap * self.dilation - self.before for tap in range(self.taps))
        read = {first + output * self.stride for first in taps for output in range(outputs)}
        return sum(0 <= position < size for position in read)

    def reads(self, outputs: range) -> range:
        """The input positions behind these outputs, padding included."""
        taps, stride, dilation, before, _ = self
        first = outputs.start * stride - before
        return range(first, first + (len(outputs) - 1) * stride + (taps - 1) * dilation + 1)


POINT = Axis()


class Box(NamedTuple):
    """Part of one image of a tensor. Rows and columns outside the image are padding."""

    image: int
    rows: range
    cols: range
    channels: range


def round_up(amount: int, step: int) -> int:
    return amount + -amount % step


def overlap(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))


def ranges(cuts: list[int]) -> list[range]:
    return [range(start, stop) for start, stop in pairwise(cuts)]


def even_cuts(whole: range, parts: int) -> list[int]:
    return [whole.start + len(whole) * part // parts for part in range(parts + 1)]


def split(whole: range, most: int) -> list[range]:
    """Into the fewest parts of at most `most`, as equal as they can be."""
    return ranges(even_cuts(whole, ceil_div(len(whole), max(most, 1))))


def chunks(whole: range, width: int) -> list[range]:
    """Into parts of `width`, and a last one of the rest."""
    return [whole[start : start + width] for start in range(0, len(whole), width)]


def tile_shape(rows: int, cols: int, gap: int, most_pixels: int) -> tuple[int, int]:
    """The most rows and columns of an ACC tile, whose rows are `gap` pixels apart."""
    if cols > most_pixels:
        return 1, max(most_pixels, 1)
    return min(rows, (most_pixels + gap) // (cols + gap)), cols


def tiles(box: Box, gap: int, most_pixels: int) -> list[Box]:
    most_rows, most_cols = tile_shape(len(box.rows), len(box.cols), gap, most_pixels)
    if most_rows == len(box.rows) and most_cols == len(box.cols):
        return [box]
    return [
        Box(box.image, rows, cols, box.channels)
        for rows in split(box.rows, most_rows)
        for cols in split(box.cols, most_cols)
    ]
