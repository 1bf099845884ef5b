"""Part of a pointwise layer on the DWU, beside the MXU, at about a third of its speed.

Lane c of a tap at byte offset d reads input channel d + c. So each tap is one diagonal of the weight matrix, and
all the diagonals together give every lane every input. Taps that fall on a neighbouring pixel get zero weights.
"""

from functools import partial

import numpy as np

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.fields import Space
from archsim_compiler.kea1.geometry import Box, round_up, split, tiles
from archsim_compiler.kea1.kernels import Layer
from archsim_compiler.kea1.lowering import moves
from archsim_compiler.kea1.lowering.dwconv import SMALL, dwconv, tile_pixels
from archsim_compiler.kea1.lowering.site import Site
from archsim_compiler.kea1.lowering.tasks import Access, Buffer, Job, whole
from archsim_compiler.kea1.mapping.fusion import Flow


def suits(flow: Flow, layer: Layer) -> bool:
    """It must read plain blocks, with an even pixel size, and write them."""
    plain = flow.on_chip(layer, layer.inputs[0]) and layer.output not in flow.frame_reader
    return plain and layer.is_plain_matrix and not (layer.inputs[0] in flow.packed or flow.machine.granule % 2)


def _first_taps(pixel_bytes: int, lanes: int) -> range:
    """The offset of each DWCONV. With a stride of 2 its kernel rows are half a pixel apart."""
    return range(1 - lanes, max(pixel_bytes // 2 + 1 - lanes, 0), SMALL)


def margin(channels: int, machine: Kea1) -> int:
    """How far the taps reach past either end of a block."""
    lanes = machine.dwu.lanes
    return max(_first_taps(round_up(channels, machine.granule), lanes).stop, 0) + lanes + SMALL


def lower(site: Site, box: Box) -> None:
    layer, source, machine = site.layer, site.sources[0], site.machine
    width = site.width(box.channels)
    loads = site.tasks.once((site, box.channels), lambda: _loads(site, box.channels))
    most = tile_pixels(width, site.tile_words, machine)
    # A DWCONV here runs along one line of pixels, which rows form only at their full width.
    for tile in tiles(box, 0, most if len(box.cols) == layer.result.width else min(most, len(box.cols))):
        acc, jobs = Buffer(Space.ACC, len(tile.rows) * len(tile.cols) * width, high=True), list[Job]()
        for inputs, (blob, offset) in loads:
            view, reach = site.window(box, inputs), margin(len(inputs), machine)
            strides = {"a_row_stride": view.pixel_stride // 2, "a_pix_stride": 1, "stride": 1, "channels": width}
            _, low, high = view.access(tile.rows, tile.cols, reach)
            drafts = [
                dwconv(
                    SMALL, (view.buffer, low + first), (blob, offset + index * SMALL**2 * width), acc,
                    bool(jobs or index), out_h=len(tile.rows) * len(tile.cols), **strides,
                )
                for index, first in enumerate(_first_taps(source.pixel_bytes(inputs), machine.dwu.lanes))
            ]  # fmt: skip
            jobs.append(
                site.tasks.job(layer, drafts, [Access(view.buffer, low - reach, high), whole(blob)], [whole(acc)])
            )
        site.tasks.add([*jobs, *site.drain(tile, acc, width, (blob, 0))])


def _loads(site: Site, outputs: range) -> list[tuple[range, moves.Place]]:
    """Where the kernels for each input chunk lie. Every load begins with the VQUANT records."""
    source, lanes = site.sources[0], site.machine.dwu.lanes
    kernel_bytes = SMALL**2 * site.width(outputs)
    sizes = [len(_first_taps(source.pixel_bytes(inputs), lanes)) * kernel_bytes for inputs in source.chunks]
    places = []
    for group in split(range(len(sizes)), site.blob_bytes // sizes[0]):
        offset, members = site.record_bytes(outputs), source.chunks[group.start : group.stop]
        size = offset + sum(sizes[group.start : group.stop])
        blob = moves.constant(site.tasks, site.layer, Space.SPM_W, size, partial(_data, site, members, outputs))
        for index in group:
            places.append((source.chunks[index], (blob, offset)))
            offset += sizes[index]
    return places


def _data(site: Site, members: list[range], outputs: range) -> bytes:
    parts, lane = [site.records(outputs)], np.arange(site.width(outputs))
    for inputs in members:
        pixel_bytes, taps = site.sources[0].pixel_bytes(inputs), np.arange(SMALL)
        firsts = np.array(_first_taps(pixel_bytes, site.machine.dwu.lanes))
        offsets = (firsts[:, None, None] + taps[:, None] * (pixel_bytes // 2) + taps).ravel()
        is_new = np.zeros(len(offsets), bool)  # kernel rows may overlap, and a diagonal counts once
        is_new[np.unique(offsets, return_index=True)[1]] = True
        channel = offsets[:, None] + lane
        used = is_new[:, None] & (channel >= 0) & (channel < len(inputs)) & (lane < len(outputs))
        kernels = np.zeros(used.shape, np.int8)
        kernels[used] = site.layer.weights[0, inputs.start + channel[used], outputs.start + np.nonzero(used)[1]]
        parts.append(kernels.tobytes())
    return b"".join(parts)
