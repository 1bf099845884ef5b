"""What a tile of a kernel reads and writes."""

from collections.abc import Iterator

from archsim.config.kea1 import Kea1
from archsim_compiler.kea1 import arrays
from archsim_compiler.kea1.arrays import Piece
from archsim_compiler.kea1.general.kernels import Copy, Depthwise, Kernel, Lookup, PixelTotal, Product, Weights, Window
from archsim_compiler.kea1.general.views import Box, View, replaced, whole_box
from archsim_compiler.kea1.geometry import overlap


def window_box(window: Window, tile: Box, channels: range) -> Box:
    """The input pixels behind a tile of an image, padding included."""
    images, rows, cols, _ = tile
    return images, window.down.reads(rows), window.across.reads(cols), channels


def inside(view: View, box: Box) -> Box:
    return tuple(overlap(part, range(size)) for part, size in zip(box, view.shape, strict=True))


def weights_box(weights: View, tile: Box, terms: range) -> Box:
    return tile[0] if weights.shape[0] > 1 else range(1), terms, tile[-1]


def reads_of(kernel: Kernel, tile: Box) -> Iterator[tuple[View, Box]]:
    match head := kernel.head:
        case Product(source=source, weights=weights, window=window):
            terms = range(source.shape[-1])
            yield source, inside(source, window_box(window, tile, terms)) if window else replaced(tile, -1, terms)
            if isinstance(weights, View):
                yield weights, weights_box(weights, tile, terms)
        case Depthwise(source=source):
            yield source, inside(source, window_box(head.window, tile, tile[-1]))
        case PixelTotal(source=source):
            yield source, (tile[0], *whole_box(source.shape)[1:3], tile[-1])
        case Copy(source=source):
            yield source, tile
        case Lookup(table=table, indices=indices):
            yield table, whole_box(table.shape)
            yield indices, (tile[1],)
    for view in kernel.reads.values():
        yield view, tile


def window_pieces(machine: Kea1, head: Product, channels: range, outputs: int, load_bytes: int) -> list[Piece]:
    """The terms of each instruction over these channels of a window."""
    assert head.window
    assert isinstance(head.weights, Weights)
    all_channels, formats = head.source.shape[-1], head.formats
    most_terms = max(formats.most_terms(load_bytes, outputs), len(channels))
    reads_one_run = not arrays.is_folded(machine, formats.pattern)  # as a GEMM does: a tap, or a whole row of them
    if reads_one_run and (len(channels) < all_channels or most_terms < head.window.across.taps * all_channels):
        most_terms = len(channels)
    is_scaled = head.weights.scales is not None
    return arrays.pieces(machine, head.window, channels, all_channels, formats.pattern, most_terms, is_scaled)
