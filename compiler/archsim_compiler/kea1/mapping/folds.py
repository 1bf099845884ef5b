"""How a kernel is cut into instructions for an array that is output-stationary, input-stationary or sparse."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.arithmetic import ceil_div
from archsim_compiler.kea1 import arrays
from archsim_compiler.kea1.arrays import Formats, Piece
from archsim_compiler.kea1.geometry import POINT, chunks, overlap, tile_shape
from archsim_compiler.kea1.kernels import Kernel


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
        width = min(width, max(widths_a_load, 1) * cols)
    most_terms = formats.most_terms(load_bytes, min(width, len(outputs)))
    if in_strips:  # all taps are one run
        window, all_channels = (POINT, POINT), kernel.taps * all_channels
    for inputs in input_chunks:
        for own in chunks(outputs, width):
            if wanted := range(all_channels) if in_strips else overlap(inputs, kernel.fan_in(own)):
                for piece in arrays.pieces(machine, window, wanted, all_channels, formats.pattern, most_terms):
                    yield Panel(inputs, piece, own)


def usual_load(machine: Kea1, load_bytes: int) -> int:
    """Sums leave an output-stationary array at the end of each load, so it gets larger ones."""
    return 2 * load_bytes if machine.mxu.dataflow == "os" else load_bytes


def panel_sizes(
    kernel: Kernel, machine: Kea1, formats: Formats, width: int, depth: int, load_bytes: int, in_strips: bool
) -> Counter[tuple[int, int]]:
    """The kept terms and the outputs of each instruction for one tile of pixels, over all chunks of `width` outputs."""
    input_chunks, sizes = chunks(range(kernel.source.channels), depth), Counter[tuple[int, int]]()
    for outputs, count in Counter(map(len, chunks(range(kernel.result.channels), width))).items():
        for panel in panels(kernel, machine, formats, input_chunks, range(outputs), load_bytes, in_strips):
            sizes[panel.piece.kept(formats.pattern), len(panel.outputs)] += count
    return sizes


def tile_sizes(kernel: Kernel, machine: Kea1, bands: int, columns: int, gap: int, most_pixels: int) -> Counter[int]:
    """The pixels of each tile, over all images."""
    result, sizes = kernel.result, Counter[int]()
    for (rows, tall), (cols, wide) in product(_even(result.height, bands), _even(result.width, columns)):
        height, width = fullest_tile(rows, cols, gap, most_pixels, arrays.fold_pixels(machine))
        for (own_rows, down), (own_cols, across) in product(_cut(rows, height), _cut(cols, width)):
            sizes[own_rows * own_cols] += result.batch * tall * wide * down * across
    return sizes


def _even(size: int, parts: int) -> list[tuple[int, int]]:
    """Each length of so many even parts, and how many have it."""
    shorter, longer_parts = divmod(size, parts)
    return [each for each in ((shorter, parts - longer_parts), (shorter + 1, longer_parts)) if all(each)]


def _cut(size: int, length: int) -> list[tuple[int, int]]:
    """The same for parts of one length, and a rest."""
    return [each for each in ((length, size // length), (size % length, 1)) if all(each)]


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
