"""Part of a pointwise kernel on the DWU, beside the MXU, at about a third of its speed.

Lane c of a tap at byte offset d reads input channel d + c. So each tap is one diagonal of the weight matrix, and
all the diagonals together give every lane every input. Taps that fall on a neighbouring pixel get zero weights.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from archsim.isa.kea1.fields import Space
from archsim_compiler.kea1.geometry import Box, split, tiles
from archsim_compiler.kea1.lowering import moves
from archsim_compiler.kea1.lowering.dwconv import dwconv
from archsim_compiler.kea1.lowering.site import Site
from archsim_compiler.kea1.lowering.tasks import Access, Buffer, Job, Place, whole
from archsim_compiler.kea1.mapping.mappings import Chunk
from archsim_compiler.kea1.mapping.unit_costs import SMALL, diagonal_margin, diagonal_offsets


def lower(site: Site, box: Box, chunk: Chunk) -> Iterator[list[Job]]:
    kernel, width = site.kernel, site.width(box.channels)
    loads = site.tasks.once((site, box.channels), lambda: _loads(site, box.channels))
    # A DWCONV here runs along one line of pixels, which rows form only at their full width.
    is_full_width = len(box.cols) == kernel.result.width
    for tile in tiles(box, 0, chunk.tile_pixels if is_full_width else min(chunk.tile_pixels, len(box.cols))):
        pixels = len(tile.rows) * len(tile.cols)
        acc = Buffer(Space.ACC, pixels * width, high=True)
        jobs: list[Job] = []
        for inputs, (weights, offset) in loads.items():
            view, reach = site.window(box, inputs), diagonal_margin(len(inputs), site.machine)
            strides = {"a_row_stride": view.pixel_stride // 2, "a_pix_stride": 1, "stride": 1}
            _, low, high = view.access(tile.rows, tile.cols, reach)
            drafts = []
            for index, first in enumerate(_offsets(site, inputs)):
                image, taps = (view.buffer, low + first), (weights, offset + index * SMALL**2 * width)
                drafts.append(
                    dwconv(SMALL, image, taps, acc, bool(jobs or index), out_h=pixels, channels=width, **strides)
                )
            reads = [Access(view.buffer, low - reach, high), whole(weights)]
            jobs.append(site.tasks.job(kernel, drafts, reads, [whole(acc)]))
        yield [*jobs, *site.drain(tile, acc, width, (weights, 0))]


def _offsets(site: Site, inputs: range) -> range:
    return diagonal_offsets(site.read.pixel_bytes(inputs), site.machine.dwu.lanes)


def _loads(site: Site, outputs: range) -> dict[range, Place]:
    """Where the weights for each input chunk lie. Every load begins with the VQUANT records."""
    every = site.read.chunks
    sizes = {inputs: len(_offsets(site, inputs)) * SMALL**2 * site.weight_bytes(outputs) for inputs in every}
    places = {}
    for group in split(range(len(every)), site.mapping.load_bytes // sizes[every[0]]):
        offset, members = site.record_bytes(outputs), every[group.start : group.stop]
        size = offset + sum(sizes[inputs] for inputs in members)
        load = moves.constant(site.tasks, site.kernel, Space.SPM_W, size, partial(_data, site, members, outputs))
        for inputs in members:
            places[inputs] = load, offset
            offset += sizes[inputs]
    return places


def _data(site: Site, members: tuple[range, ...], outputs: range) -> bytes:
    parts, lane, taps = [site.records(outputs)], np.arange(site.width(outputs)), np.arange(SMALL)
    for inputs in members:
        within_window = taps[:, None] * (site.read.pixel_bytes(inputs) // 2) + taps
        diagonals = (np.array(_offsets(site, inputs))[:, None, None] + within_window).ravel()  # one for each tap
        is_new = np.zeros(len(diagonals), bool)  # a window's rows may overlap, and a diagonal counts once
        is_new[np.unique(diagonals, return_index=True)[1]] = True
        channel = diagonals[:, None] + lane
        used = is_new[:, None] & (channel >= 0) & (channel < len(inputs)) & (lane < len(outputs))
        _, used_lane = np.nonzero(used)
        filters = np.zeros(used.shape, np.int8)
        filters[used] = site.kernel.weights[0, inputs.start + channel[used], outputs.start + used_lane]
        parts.append(filters.tobytes())
    return b"".join(parts)
