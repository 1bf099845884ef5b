"""Convolutions and matrix products on an array that is output-stationary, input-stationary or sparse."""

from collections.abc import Iterator
from functools import partial
from math import lcm
from typing import Any, NamedTuple

import numpy as np

from archsim.isa.kea1.fields import Space
from archsim.units import instruction_set as isa
from archsim_compiler.kea1 import arrays
from archsim_compiler.kea1.arrays import Formats
from archsim_compiler.kea1.geometry import POINT, Box, chunks, round_up
from archsim_compiler.kea1.kernels import Kind
from archsim_compiler.kea1.lowering import moves
from archsim_compiler.kea1.lowering.in_dram import Fetched
from archsim_compiler.kea1.lowering.site import Site, int8_parts, negated
from archsim_compiler.kea1.lowering.tasks import Access, Buffer, Draft, Job, Place, whole
from archsim_compiler.kea1.mapping.folds import Panel, fullest_tile, panels
from archsim_compiler.kea1.mapping.mappings import Chunk

_Fields = dict[str, Any]
_UNUSED = {"a_zp": 0, "w_zp": 0, "group": 0, "group_start": 0, "scale_addr": 0}


class _Loaded(NamedTuple):
    """A panel's weights in SPM_W."""

    panel: Panel
    buffer: Buffer
    fields: _Fields


def lower(site: Site, box: Box, chunk: Chunk) -> Iterator[list[Job]]:
    if site.kernel.kind is Kind.PRODUCT:
        weights, records = site.tasks.once((site, box.image, box.channels), lambda: _right_operand(site, box))
    else:
        weights, records = site.tasks.once((site, box.channels), lambda: _constant_weights(site, box.channels))
    pixel_words, gap = site.width(box.channels), site.target.gap
    height, width = fullest_tile(len(box.rows), len(box.cols), gap, chunk.tile_pixels, arrays.fold_pixels(site.machine))
    for rows in chunks(box.rows, height):
        for cols in chunks(box.cols, width):
            tile, begun = box._replace(rows=rows, cols=cols), set[range]()
            acc, jobs = Buffer(Space.ACC, (len(rows) * (len(cols) + gap) - gap) * pixel_words), []
            for each in weights:
                jobs.append(_job(site, each, box, tile, acc, accumulates=each.panel.outputs in begun))
                begun.add(each.panel.outputs)
            if acc.size > len(rows) * len(cols) * len(box.channels):
                jobs[0].gap_filler = partial(_with_gaps_filled, site, jobs[0].drafts(), tile)
            yield [*jobs, *site.drain(tile, acc, pixel_words, records)]


def _formats(site: Site) -> Formats:
    return Formats(site.read.dtype, site.mapping.weight_type, site.kernel.sparsity)


def _panels(site: Site, outputs: range) -> Iterator[Panel]:
    read, load_bytes = site.read, site.mapping.load_bytes
    return panels(site.kernel, site.machine, _formats(site), read.chunks, outputs, load_bytes, read.in_strips)


def _constant_weights(site: Site, channels: range) -> tuple[list[_Loaded], Place]:
    """Those of a chunk of outputs, with small panels sharing a load, and the place of its VQUANT records."""
    formats, records_size = _formats(site), round_up(site.record_bytes(channels), lcm(site.machine.granule, 4))
    loads: list[list[tuple[Panel, int, int]]] = [[]]  # a panel, its plane, and its offset
    sizes = [0]
    for panel in _panels(site, channels):
        size = sum(arrays.stored_sizes(formats, panel.piece.kept(formats.pattern), len(panel.outputs)))
        for plane in range(site.kernel.planes):
            if sizes[-1] and sizes[-1] + size > site.mapping.load_bytes:
                loads.append([])
                sizes.append(0)
            loads[-1].append((panel, plane, sizes[-1]))
            sizes[-1] += size

    def data(members: list[tuple[Panel, int, int]], head: int) -> bytes:
        records = site.records(channels).ljust(head, b"\0") if head else b""
        return records + b"".join(_panel_data(site, panel, plane) for panel, plane, _ in members)

    found = []
    for members, size in zip(loads, sizes, strict=True):
        head = records_size if members is loads[-1] else 0  # the records arrive with the last weights
        buffer = moves.constant(site.tasks, site.kernel, Space.SPM_W, head + size, partial(data, members, head))
        for panel, _, offset in members:
            row_bytes = formats.weights.nbytes(panel.piece.kept(formats.pattern))
            indices = (buffer, head + offset + len(panel.outputs) * row_bytes) if formats.pattern.is_sparse else 0
            fields = {"w_addr": (buffer, head + offset), "w_layout": 1, "w_stride": row_bytes, "index_addr": indices}
            found.append(_Loaded(panel, buffer, fields))
    return found, (buffer, 0)


def _panel_data(site: Site, panel: Panel, plane: int) -> bytes:
    kernel, (_, piece, outputs) = site.kernel, panel
    window = (1, 1) if site.read.in_strips else (kernel.down.taps, kernel.across.taps)
    weights = kernel.weights[:, :, outputs.start : outputs.stop].transpose(2, 0, 1).reshape(len(outputs), *window, -1)
    if kernel.groups > 1:  # an output has zeros for the inputs of other groups
        group, within = np.divmod(piece.channels, kernel.source.channels // kernel.groups)
        group_of_output = np.array(outputs) // (kernel.result.channels // kernel.groups)
        weights = weights[..., within] * (group_of_output[:, None, None, None] == group)
        piece = piece._replace(channels=range(len(piece.channels)))
    matrix = int8_parts(piece.of(weights), kernel.planes)[plane].astype(np.int8)
    return arrays.stored(matrix, site.mapping.weight_type, kernel.sparsity, piece.start, 0, kernel.name)


def _right_operand(site: Site, box: Box) -> tuple[list[_Loaded], Place]:
    """Of a product of two activations. It comes through DRAM into SPM_W, as weights would."""
    kernel, source, found = site.kernel, site.sources[1], []
    assert isinstance(source, Fetched)
    for panel in _panels(site, box.channels):
        terms, outputs = panel.piece.channels, panel.outputs
        buffer, row_stride = Buffer(Space.SPM_W, len(terms) * len(outputs)), kernel.result.channels
        corner = source.home.buffer, (box.image * kernel.source.channels + terms.start) * row_stride + outputs.start
        every_row = moves.Repeat(len(terms), row_stride, len(outputs))
        drafts = moves.transfer(isa.DMA_LD, corner, (buffer, 0), len(outputs), every_row)
        buffer.load = site.tasks.job(kernel, drafts, (), ())
        buffer.load.after = source.home.last_store.copy()
        fields = {"w_addr": (buffer, 0), "w_layout": 0, "w_stride": len(outputs), "index_addr": 0}
        found.append(_Loaded(panel, buffer, fields))
    return found, (site.constant(Space.SPM_W, site.records(box.channels)), 0)


def _job(site: Site, weights: _Loaded, band: Box, tile: Box, acc: Buffer, accumulates: bool) -> Job:
    kernel, source, (inputs, piece, outputs) = site.kernel, site.sources[0], weights.panel
    if site.read.in_strips:
        assert isinstance(source, Fetched)
        view, window, first_channel = source.strips(tile), (POINT, POINT), 0
        read, (_, corner) = whole(view.buffer), view.at(tile.rows.start, tile.cols.start)
    else:
        view, window, first_channel = site.window(band, inputs), (kernel.down, kernel.across), inputs.start
        read = view.access(kernel.down.reads(tile.rows), kernel.across.reads(tile.cols))
        corner = read.low
    corner += piece.offset(window, view.row_stride, view.pixel_stride)
    pixel_words = site.width(tile.channels)
    fields = {
        **_UNUSED, **_formats(site).fields, **piece.fields(window, kernel.sparsity), **weights.fields,
        "m_inner": len(tile.cols), "m_outer": len(tile.rows), "n": len(outputs), "w_space": Space.SPM_W,
        "a_space": Space.SPM_A,
        "a_addr": (view.buffer, corner + site.read.dtype.nbytes(piece.channels.start - first_channel)),
        "a_inner_stride": view.pixel_stride, "a_outer_stride": view.row_stride,
        "acc_addr": (acc, outputs.start - tile.channels.start), "acc_mode": int(accumulates),
        "acc_inner_stride": pixel_words, "acc_outer_stride": (len(tile.cols) + site.target.gap) * pixel_words,
    }  # fmt: skip
    op, reads = arrays.instruction(site.machine), [whole(weights.buffer), read]
    drafts: list[Draft] = [(op, fields)]
    for changes, constant in _zero_point_passes(site, fields):
        drafts.append((op, fields | changes | {"acc_mode": 1}))
        reads.append(constant)
    job = site.tasks.job(kernel, drafts, reads, [whole(acc)])
    job.loads_for_itself = True
    return job


def _zero_point_passes(site: Site, fields: _Fields) -> Iterator[tuple[_Fields, Access]]:
    """A product's again, with minus a zero point in place of its operand. lowering/matmul.py has the reason."""
    left_zero, right_zero = site.kernel.operand_zeros
    for part in negated(left_zero):
        row = site.constant(Space.SPM_A, bytes([part % 256]) * fields["k"])
        yield {"a_addr": (row, 0), "a_inner_stride": 0, "a_outer_stride": 0}, whole(row)
    for part in negated(right_zero):
        row = site.constant(Space.SPM_W, bytes([part % 256]) * fields["n"])
        yield {"w_addr": (row, 0), "w_stride": 0}, whole(row)


def _with_gaps_filled(site: Site, drafts: list[Draft], tile: Box) -> list[Draft]:
    """VQUANT also reads the words that pad a pixel, and those between rows. These put something, anything, there."""
    op, first = drafts[0]
    acc, _ = first["acc_addr"]
    pixel_words, channels, pitch = first["acc_inner_stride"], len(tile.channels), first["acc_outer_stride"]
    one_term = first | {
        "k": 1, "inner_taps": 1, "outer_taps": 1, "a_inner_stride": 0, "a_outer_stride": 0,
        "w_layout": 1, "w_stride": 0, "kept": 1, "block": 1, "block_start": 0, "index_addr": 0,
    }  # fmt: skip
    fillers: list[Draft] = []
    if pixel_words > channels:
        fillers.append((op, one_term | {"acc_addr": (acc, channels), "n": pixel_words - channels}))
    if (used := len(tile.cols) * pixel_words) < pitch and len(tile.rows) > 1:
        between = {"acc_addr": (acc, used), "n": pitch - used, "m_inner": 1, "m_outer": len(tile.rows) - 1}
        fillers.append((op, one_term | between))
    return [*fillers, *drafts]
