"""Depthwise convolutions and average pools on the DWU."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from archsim.isa.kea1.fields import Space
from archsim_compiler.kea1.geometry import Box, split, tiles
from archsim_compiler.kea1.lowering import moves
from archsim_compiler.kea1.lowering.dwconv import dwconv
from archsim_compiler.kea1.lowering.on_chip import Blocks
from archsim_compiler.kea1.lowering.site import Site, int8_parts
from archsim_compiler.kea1.lowering.tasks import Buffer, Draft, Job, whole
from archsim_compiler.kea1.mapping.mappings import Chunk
from archsim_compiler.kea1.mapping.unit_costs import LARGE, SMALL


class _Stretch(NamedTuple):
    """The taps of one DWCONV, along one axis."""

    start: int
    done: int
    """Leading taps that the one before has covered."""


def _stretches(taps: int, side: int) -> list[_Stretch]:
    """The last slides back, to read nothing past the window."""
    return [_Stretch(min(first, taps - side), max(first + side - taps, 0)) for first in range(0, taps, side)]


def lower_depthwise(site: Site, box: Box, chunk: Chunk) -> Iterator[list[Job]]:
    kernel, channels, width, side = site.kernel, box.channels, site.width(box.channels), chunk.dwconv_side
    parts = list(
        product(_stretches(kernel.down.taps, side), _stretches(kernel.across.taps, side), range(kernel.planes))
    )
    part_bytes, records_size = side**2 * site.weight_bytes(channels), site.record_bytes(channels)

    def data(group: range) -> bytes:
        taps = kernel.weights[:, 0, channels.start : channels.stop].reshape(kernel.down.taps, kernel.across.taps, -1)
        planes = int8_parts(taps, kernel.planes)
        filters = np.zeros((len(group), side, side, width), np.int8)
        for target, (down, across, plane) in zip(filters, parts[group.start : group.stop], strict=True):
            covered = planes[plane][down.start : down.start + side, across.start : across.start + side]
            target[down.done :, across.done :, : len(channels)] = covered[down.done :, across.done :]
        return site.records(channels) + filters.tobytes()

    def load(group: range) -> Buffer:
        size = records_size + len(group) * part_bytes
        return moves.constant(site.tasks, kernel, Space.SPM_W, size, lambda: data(group))

    groups = split(range(len(parts)), site.mapping.load_bytes // part_bytes)
    loads = site.tasks.once((site, channels), lambda: [load(group) for group in groups])
    view = site.window(box, channels)
    for tile in tiles(box, 0, chunk.tile_pixels):
        acc = Buffer(Space.ACC, len(tile.rows) * len(tile.cols) * width, high=True)
        _, rows, cols, _ = site.input_box(tile, channels)
        shape = {"out_h": len(tile.rows), "out_w": len(tile.cols), "channels": width, "stride": kernel.down.stride - 1}
        shape |= {"a_row_stride": view.row_stride, "a_pix_stride": view.pixel_stride}
        jobs, read = [], view.access(rows, cols, width - view.pixel_stride)
        for group, weights in zip(groups, loads, strict=True):
            drafts = []
            for index in group:
                down, across, _ = parts[index]
                corner = view.at(rows.start + down.start, cols.start + across.start)
                offset = records_size + (index - group.start) * part_bytes
                drafts.append(dwconv(side, corner, (weights, offset), acc, index > 0, **shape))
            jobs.append(site.tasks.job(kernel, drafts, [read, whole(weights)], [whole(acc)]))
        yield [*jobs, *site.drain(tile, acc, width, (loads[-1], 0))]


def lower_global_pool(site: Site, box: Box, chunk: Chunk) -> Iterator[list[Job]]:
    """Sum into ACC and requantise once, because VPOOL and a rescale would round twice."""
    kernel, tasks, source, channels = site.kernel, site.tasks, site.sources[0], box.channels
    width, most_taps, one = site.width(channels), chunk.dwconv_side**2, int(kernel.weights.flat[0])

    def load_mask() -> Buffer:
        """Zeros and then ones, so that a DWCONV's weights can start where they have as many ones as are wanted."""
        half = most_taps * width
        return moves.constant(tasks, kernel, Space.SPM_W, 2 * half, lambda: bytes(half) + bytes([one]) * half)

    mask = tasks.once(("ones", width, most_taps, one), load_mask)
    records = tasks.once((site, channels), lambda: site.load_records(channels))
    image = Box(box.image, range(kernel.source.height), range(kernel.source.width), channels)
    if isinstance(source, Blocks):
        parts = [piece.box for piece in source.pieces(image)]
    else:
        parts = tiles(image, 0, chunk.tile_pixels)
    acc = Buffer(Space.ACC, width, high=True)
    jobs: list[Job] = []
    for part in parts:
        view = source.window(kernel, part)
        read, pixel = view.access(part.rows, part.cols, width - view.pixel_stride), view.pixel_stride
        drafts: list[Draft] = []
        for side, first, ones, step in _sums(len(part.rows) * len(part.cols), most_taps):
            strides = {"a_row_stride": side * step * pixel, "a_pix_stride": step * pixel}
            pixels = read.buffer, read.low + first * pixel
            weights = mask, (most_taps + ones - side**2) * width
            drafts.append(dwconv(side, pixels, weights, acc, bool(jobs or drafts), channels=width, **strides))
        jobs.append(tasks.job(kernel, drafts, [read, whole(mask)], [whole(acc)]))
    yield [*jobs, *site.drain(box, acc, width, (records, 0))]


class _Sum(NamedTuple):
    """A DWCONV that adds up adjacent pixels."""

    side: int
    first_pixel: int
    ones: int
    """How many of its taps count: the last ones."""
    step: int
    """Pixels between taps."""


def _sums(pixels: int, most_taps: int) -> list[_Sum]:
    for side in (LARGE, SMALL):
        if side**2 <= min(pixels, most_taps):
            return [_Sum(side, start, side**2 - done, step=1) for start, done in _stretches(pixels, side**2)]
    return [_Sum(SMALL, pixel, ones=1, step=0) for pixel in range(pixels)]
