"""How a kernel is cut into instructions for an array that is output-stationary, input-stationary or sparse."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.arithmetic import ceil_div
from archsim_compiler.kea1 import arrays
from archsim_compiler.kea1.arrays import Formats, Piece
from archsim_compiler.kea1.geometry import POINT, chunks, overlap, tile_shape
from archsim_compiler.kea1.kernels import Kernel

_LOADS_FOR_A_WHOLE_SUM = 3
"""A load may be this much larger than usual, where that lets sums stay in the array until they are whole."""


class Panel(NamedTuple):
    """The weights of one instruction."""

    inputs: range
    """The chunk that it reads."""
    piece: Piece
    outputs: range


def panels(
    kernel: Kernel,
    machine: Kea1,
    formats: Formats,
    input_chunks: Sequence[range],
    outputs: range,
    load_bytes: int,
    in_strips: bool = False,
) -> Iterator[Panel]:
    """For a chunk of outputs. Weights that exceed a load are cut along the size that does not stream."""
    window, all_channels, cols = (kernel.down, kernel.across), kernel.source.channels, machine.mxu.cols
    width = cols if kernel.groups > 1 else len(outputs)
    if machine.mxu.dataflow == "os":
        widths_a_load = formats.most_terms(load_bytes, cols) // (kernel.taps * len(input_chunks[0]))
        width, load_bytes = min(width, max(widths_a_load, 1) * cols), _LOADS_FOR_A_WHOLE_SUM * load_bytes
    most_terms = formats.most_terms(load_bytes, min(width, len(outputs)))
    if in_strips:  # all taps are one run
        window, all_channels = (POINT, POINT), kernel.taps * all_channels
    for inputs in input_chunks:
        for own in chunks(outputs, width):
            if wanted := range(all_channels) if in_strips else overlap(inputs, kernel.fan_in(own)):
                for piece in arrays.pieces(machine, window, wanted, all_channels, formats.pattern, most_terms):
                    yield Panel(inputs, piece, own)


@cache
def fullest_tile(rows: int, cols: int, gap: int, most_pixels: int, fold_pixels: int) -> tuple[int, int]:
    """The rows and columns of the ACC tile that covers a box in the fewest folds."""
    most_rows, most_cols = tile_shape(rows, cols, gap, most_pixels)
    if most_cols < cols:
        return 1, most_cols // fold_pixels * fold_pixels or most_cols

    def folds(height: int) -> int:
        whole, rest = divmod(rows, height)
        return whole * ceil_div(height * cols, fold_pixels) + ceil_div(rest * cols, fold_pixels)

    even = ceil_div(rows, ceil_div(rows, most_rows))
    heights = range(most_rows, max(even - fold_pixels, most_rows // 2), -1)
    return min(heights, key=lambda height: (folds(height), ceil_div(rows, height), height)), cols
