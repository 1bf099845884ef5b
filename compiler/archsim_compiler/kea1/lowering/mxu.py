"""Convolutions and matrix products on the MXU: a LOAD_W and a MATMUL for each tile of weights."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from math import lcm
from typing import NamedTuple

import numpy as np

from archsim.isa.kea1.arithmetic import ceil_div, pack_int4
from archsim.isa.kea1.fields import Space
from archsim.isa.kea1.op import Unit
from archsim.units import instruction_set as isa
from archsim.workloads.dtypes import DType
from archsim_compiler.kea1.geometry import Box, chunks, overlap, round_up, tiles
from archsim_compiler.kea1.lowering import moves
from archsim_compiler.kea1.lowering.in_dram import Fetched
from archsim_compiler.kea1.lowering.site import Site, int8_parts
from archsim_compiler.kea1.lowering.tasks import Buffer, Draft, Job, Place, whole
from archsim_compiler.kea1.mapping.mappings import Chunk
from archsim_compiler.kea1.mapping.unit_costs import pass_cycles


class Slice(NamedTuple):
    """An array's height of adjacent input bytes, from `start` bytes after the pixel of tap `tap`."""

    tap: int
    start: int
    skipped: int
    """Leading bytes of other groups' channels, which get zero weights."""
    k_rows: int
    plane: int


@dataclass(slots=True, eq=False)
class _Panel:
    """The weights between some slices of an input chunk and some outputs."""

    inputs: range
    slices: list[Slice]
    outputs: range
    row_bytes: int
    is_first: bool
    """Whether it overwrites its outputs in ACC."""
    place: Place | None = None

    @property
    def size(self) -> int:
        return self.row_bytes * sum(each.k_rows for each in self.slices)


class _Loop(NamedTuple):
    """One of a MATMUL's two loops over pixels."""

    pixels: int
    input_stride: int
    acc_stride: int


def lower(site: Site, box: Box, chunk: Chunk) -> Iterator[list[Job]]:
    panels, records = site.tasks.once((site, box.channels), lambda: _panels(site, box.channels))
    pixel_words, gap = round_up(len(box.channels), site.machine.mxu.cols), site.target.gap
    for tile in tiles(box, gap, chunk.tile_pixels):
        acc = Buffer(Space.ACC, (len(tile.rows) * (len(tile.cols) + gap) - gap) * pixel_words)
        jobs = [_job(site, panel, box, tile, acc) for panel in panels]
        if gap and len(tile.rows) > 1:
            jobs[0].gap_filler = partial(_fill_gaps, site, jobs[0].drafts, tile, acc)
        yield [*jobs, *site.drain(tile, acc, pixel_words, records)]


def slices(site: Site, inputs: range, wanted: range, taps_a_run: int) -> list[Slice]:
    """Those that cover the `wanted` channels of a chunk of inputs.

    The array reads its full height however few weights it holds, so a short slice goes first, where more bytes follow.
    """
    kernel, height, pixel = site.kernel, site.machine.mxu.rows, site.read.pixel_elements(inputs)
    if wanted != inputs:  # other groups' channels lie between its taps
        taps_a_run = 1
    end = (taps_a_run - 1) * pixel + wanted.stop - inputs.start
    if site.read.dtype is DType.INT4:  # slices start on whole bytes
        end = round_up(end, 2)
    begin, found = wanted.start - inputs.start, []
    for tap in range(0, kernel.taps, taps_a_run):
        for stop in reversed(range(end, begin, -height)):
            first = max(stop - height, begin)
            start = max(min(first, taps_a_run * pixel - height), 0)  # slid back, to read nothing past the run
            k_rows = stop - start
            found += [Slice(tap, start, first - start, k_rows, plane) for plane in range(kernel.planes)]
    return found


def _panels(site: Site, channels: range) -> tuple[list[_Panel], Place]:
    """The weights of a chunk of outputs, packed into loads, and the place of its VQUANT records."""
    kernel, machine, read, load_bytes = site.kernel, site.machine, site.read, site.mapping.load_bytes
    panels: list[_Panel] = []
    for outputs in chunks(channels, machine.mxu.cols) if kernel.groups > 1 else [channels]:
        row_bytes, is_first = site.mapping.weight_type.nbytes(site.width(outputs)), True
        a_load = max(load_bytes // (row_bytes * machine.mxu.rows), 1)
        for inputs, taps_a_run in zip(read.chunks, read.taps_a_run, strict=True):
            if wanted := overlap(inputs, kernel.fan_in(outputs)):
                every = site.tasks.once((site, inputs, wanted), partial(slices, site, inputs, wanted, taps_a_run))
                for start in range(0, len(every), a_load):
                    panels.append(_Panel(inputs, every[start : start + a_load], outputs, row_bytes, is_first))
                    is_first = False

    records_size = round_up(site.record_bytes(channels), lcm(machine.granule, 4))
    loads: list[list[_Panel]] = [[]]
    sizes = [records_size]
    for panel in reversed(panels):  # from the back, so that the records arrive with the last weights
        if sizes[-1] + panel.size > load_bytes:
            loads.append([])
            sizes.append(0)
        loads[-1].append(panel)
        sizes[-1] += panel.size
    buffers: list[Buffer] = []
    for members, size in zip(loads, sizes, strict=True):
        offset = 0 if buffers else records_size
        make_data = partial(_load_data, site, channels, offset, members)
        buffers.append(moves.constant(site.tasks, kernel, Space.SPM_W, size, make_data))
        for panel in members:
            panel.place = buffers[-1], offset
            offset += panel.size
    return panels, (buffers[0], 0)


def _load_data(site: Site, channels: range, records_size: int, panels: list[_Panel]) -> bytes:
    records = site.records(channels).ljust(records_size, b"\0") if records_size else b""
    return records + b"".join(_panel_data(site, panel) for panel in panels)


def _panel_data(site: Site, panel: _Panel) -> bytes:
    """A row of weights for each row of each slice. It is zero where that row meets padding, or is skipped."""
    kernel, pixel, outputs = site.kernel, site.read.pixel_elements(panel.inputs), panel.outputs
    heights = [each.k_rows for each in panel.slices]
    first_tap, start, skipped, _, plane = np.repeat(panel.slices, heights, axis=0).T
    row_in_slice = np.concatenate([np.arange(height) for height in heights])
    pixels_on, in_pixel = np.divmod(start + row_in_slice, pixel)
    tap, channel = first_tap + pixels_on, panel.inputs.start + in_pixel
    used = (row_in_slice >= skipped) & (channel < panel.inputs.stop)
    group, within = np.divmod(channel[used], kernel.source.channels // kernel.groups)
    values = kernel.weights[tap[used], within, outputs.start : outputs.stop]
    if kernel.groups > 1:
        group_of_output = np.array(outputs) // (kernel.result.channels // kernel.groups)
        values = values * (group[:, None] == group_of_output)
    matrix = np.zeros((len(used), site.width(outputs)), np.int8)
    matrix[used, : len(outputs)] = np.choose(plane[used, None], int8_parts(values, kernel.planes))
    return (pack_int4(matrix) if site.mapping.weight_type is DType.INT4 else matrix).tobytes()


def _job(site: Site, panel: _Panel, band: Box, tile: Box, acc: Buffer) -> Job:
    kernel, machine, source = site.kernel, site.machine, site.sources[0]
    down, across, cols = kernel.down, kernel.across, machine.mxu.cols
    nbytes, int4 = site.read.dtype.nbytes, site.read.dtype is DType.INT4
    weight_type = site.mapping.weight_type
    if site.read.in_strips:
        assert isinstance(source, Fetched)
        view = source.strips(tile)
        read = whole(view.buffer)
        _, corner = view.at(tile.rows.start, tile.cols.start)
        row_step, pixel_step = view.row_stride, view.pixel_stride
    else:
        view = site.window(band, panel.inputs)
        overreach = max(nbytes(machine.mxu.rows) - view.pixel_stride, 0)
        read = view.access(down.reads(tile.rows), across.reads(tile.cols), overreach)
        corner, row_step, pixel_step = read.low, down.stride * view.row_stride, across.stride * view.pixel_stride
    assert panel.place
    weights, weights_offset = panel.place
    pixel_words = round_up(len(tile.channels), cols)
    inner = _Loop(len(tile.cols), pixel_step, pixel_words)
    outer = _Loop(len(tile.rows), row_step, (len(tile.cols) + site.target.gap) * pixel_words)
    if int4 and len(tile.cols) == 1 and not site.target.gap:  # only the inner rows go two at a time
        inner, outer = outer, inner

    def drafts() -> list[Draft]:
        product = {
            "m_inner": inner.pixels, "a_inner_stride": inner.input_stride, "acc_inner_stride": inner.acc_stride,
            "m_outer": outer.pixels, "a_outer_stride": outer.input_stride, "acc_outer_stride": outer.acc_stride,
            "dtype": int4,
        }  # fmt: skip
        made: list[Draft] = []
        offset, first_word = weights_offset, panel.outputs.start - tile.channels.start
        for index, each in enumerate(panel.slices):
            row, col = divmod(each.tap, across.taps)
            to_tap = row * down.dilation * view.row_stride + col * across.dilation * view.pixel_stride
            rows = {**product, "a_addr": (view.buffer, corner + to_tap + nbytes(each.start))}
            rows["acc_mode"] = index > 0 or not panel.is_first
            for n in range(0, len(panel.outputs), cols):
                load = {
                    "w_addr": (weights, offset + weight_type.nbytes(n)), "w_row_stride": panel.row_bytes,
                    "k_rows": each.k_rows, "n_cols": min(cols, len(panel.outputs) - n),
                    "dtype": weight_type is DType.INT4,
                }  # fmt: skip
                made += (isa.LOAD_W, load), (isa.MATMUL, {**rows, "acc_addr": (acc, first_word + n)})
            offset += each.k_rows * panel.row_bytes
        return made

    passes = len(panel.slices) * ceil_div(len(panel.outputs), cols)
    row_cycles = outer.pixels * ceil_div(inner.pixels, machine.mxu.int4_speedup if int4 else 1)
    # Narrow weights load as fast as fewer rows of int8 would.
    k_rows = weight_type.nbytes(max(each.k_rows for each in panel.slices))
    cycles = passes * pass_cycles(row_cycles, k_rows, machine)
    return Job(Unit.MXU, kernel, cycles, 2 * passes, drafts, [whole(weights), read], [whole(acc)])


def _fill_gaps(site: Site, drafts: Callable[[], list[Draft]], tile: Box, acc: Buffer) -> list[Draft]:
    """The tile's first drafts, with MATMULs added that put something, anything, in the gaps between its rows."""
    load, matmul, *rest = drafts()
    _, product = matmul
    cols, pixel_words = site.machine.mxu.cols, product["acc_inner_stride"]
    most_words = cols * max(site.machine.mxu.max_rows // (len(tile.rows) - 1), 1)
    fillers: list[Draft] = []
    for words in chunks(range(site.target.gap * pixel_words), most_words):
        where = {"acc_addr": (acc, len(tile.cols) * pixel_words + words.start), "acc_inner_stride": cols}
        shape = {"m_inner": len(words) // cols, "m_outer": len(tile.rows) - 1, "a_inner_stride": 0, "a_outer_stride": 0}
        fillers.append((isa.MATMUL, product | where | shape))
    return [load, *fillers, matmul, *rest]
