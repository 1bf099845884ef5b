"""Depthwise convolutions and average pools on the DWU."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from archsim.isa.kea1.arithmetic import ceil_div
from archsim.isa.kea1.fields import Space
from archsim.units import instruction_set as isa
from archsim_compiler.kea1.geometry import Box, split, tiles
from archsim_compiler.kea1.kernels import Layer, int8_parts
from archsim_compiler.kea1.lowering import moves
from archsim_compiler.kea1.lowering.dwconv import LARGE, SMALL, dwconv, tile_pixels
from archsim_compiler.kea1.lowering.on_chip import Blocks
from archsim_compiler.kea1.lowering.site import Site
from archsim_compiler.kea1.lowering.tasks import Buffer, Draft, Job, whole


def sub_kernels(layer: Layer) -> tuple[int, int]:
    """The kernel size that covers the layer's with the fewest taps, and how many of it that takes."""
    sides = layer.down.kernel, layer.across.kernel
    covers = {
        size: layer.planes * ceil_div(sides[0], size) * ceil_div(sides[1], size)
        for size in isa.DWCONV_KERNELS
        if size <= min(sides)
    }
    return min(covers.items(), key=lambda cover: cover[0] ** 2 * cover[1])


def _offsets(taps: int, size: int) -> list[tuple[int, int]]:
    """Where each sub-kernel starts, and how many of its taps the one before has done. The last slides back."""
    return [(min(first, taps - size), max(first + size - taps, 0)) for first in range(0, taps, size)]


def lower_depthwise(site: Site, box: Box) -> None:
    layer, channels, width = site.layer, box.channels, site.width(box.channels)
    kernel, _ = sub_kernels(layer)
    parts = list(
        product(_offsets(layer.down.kernel, kernel), _offsets(layer.across.kernel, kernel), range(layer.planes))
    )
    part_bytes, records_size = kernel * kernel * width, site.record_bytes(channels)

    def weights(group: range) -> bytes:
        taps = layer.weights[:, 0, channels.start : channels.stop].reshape(layer.down.kernel, layer.across.kernel, -1)
        planes = int8_parts(taps, layer.planes)
        kernels = np.zeros((len(group), kernel, kernel, width), np.int8)
        for part, ((i, done_i), (j, done_j), plane) in zip(kernels, parts[group.start : group.stop], strict=True):
            part[done_i:, done_j:, : len(channels)] = planes[plane][i + done_i : i + kernel, j + done_j : j + kernel]
        return site.records(channels) + kernels.tobytes()

    def blob(group: range) -> Buffer:
        size = records_size + len(group) * part_bytes
        return moves.constant(site.tasks, layer, Space.SPM_W, size, lambda: weights(group))

    groups = split(range(len(parts)), site.blob_bytes // part_bytes)
    blobs = site.tasks.once((site, channels), lambda: [blob(group) for group in groups])
    view = site.window(box, channels)
    for tile in tiles(box, 0, tile_pixels(width, site.tile_words, site.machine)):
        acc = Buffer(Space.ACC, len(tile.rows) * len(tile.cols) * width, high=True)
        _, rows, cols, _ = site.input_box(tile, channels)
        shape = {"out_h": len(tile.rows), "out_w": len(tile.cols), "channels": width, "stride": layer.down.stride - 1}
        shape |= {"a_row_stride": view.row_stride, "a_pix_stride": view.pixel_stride}
        jobs = []
        for group, kernels in zip(groups, blobs, strict=True):
            drafts = []
            for index in group:
                (i, _), (j, _), _ = parts[index]
                taps_at = kernels, records_size + (index - group.start) * part_bytes
                drafts.append(dwconv(kernel, view.at(rows.start + i, cols.start + j), taps_at, acc, index > 0, **shape))
            jobs.append(site.tasks.job(layer, drafts, [view.access(rows, cols), whole(kernels)], [whole(acc)]))
        site.tasks.add([*jobs, *site.drain(tile, acc, width, (blobs[-1], 0))])


def lower_global_pool(site: Site, box: Box) -> None:
    """Sum into ACC and requantise once, because VPOOL and a rescale would round twice."""
    layer, source, channels = site.layer, site.sources[0], box.channels
    width, most = site.width(channels), LARGE**2
    if 2 * most * width > site.blob_bytes:
        most = SMALL**2
    one = int(layer.weights.flat[0])
    # Zeros and then ones, so that a kernel can start where it has just as many ones as are wanted.
    mask = site.tasks.once(
        ("ones", width, most, one),
        lambda: moves.constant(
            site.tasks, layer, Space.SPM_W, 2 * most * width, lambda: bytes(most * width) + bytes([one]) * most * width
        ),
    )
    records = site.tasks.once(
        (site, channels),
        lambda: moves.constant(
            site.tasks, layer, Space.SPM_W, site.record_bytes(channels), lambda: site.records(channels)
        ),
    )
    image = Box(box.image, range(layer.source.height), range(layer.source.width), channels)
    parts = (
        [piece.box for piece in source.pieces(image)]
        if isinstance(source, Blocks)
        else tiles(image, 0, site.piece_bytes // width)
    )
    acc, jobs = Buffer(Space.ACC, width, high=True), list[Job]()
    for part in parts:
        read = source.window(layer, part).access(part.rows, part.cols)
        drafts: list[Draft] = []
        for kernel, first, ones, step in _pixel_runs(len(part.rows) * len(part.cols), most):
            strides = {"a_row_stride": kernel * step * width, "a_pix_stride": step * width}
            places = (read.buffer, read.low + first * width), (mask, (most + ones - kernel**2) * width)
            drafts.append(dwconv(kernel, *places, acc, bool(jobs or drafts), channels=width, **strides))
        jobs.append(site.tasks.job(layer, drafts, [read, whole(mask)], [whole(acc)]))
    site.tasks.add([*jobs, *site.drain(box, acc, width, (records, 0))])


def _pixel_runs(pixels: int, most_taps: int) -> Iterator[tuple[int, int, int, int]]:
    """DWCONVs that sum adjacent pixels: kernel size, first pixel, taps that count, and pixels between taps."""
    sizes = [size for size in isa.DWCONV_KERNELS if size**2 <= min(pixels, most_taps)]
    if not sizes:
        return ((SMALL, pixel, 1, 0) for pixel in range(pixels))
    size = max(sizes)
    return ((size, first, size**2 - done, 1) for first, done in _offsets(pixels, size**2))
