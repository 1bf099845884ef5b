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
from archsim_compiler.kea1.lowering.tasks import Buffer, Draft, Job, Place, View, whole
from archsim_compiler.kea1.mapping.mappings import Chunk
from archsim_compiler.kea1.mapping.unit_costs import pass_cycles

_LOOP_FIELDS = ("m_inner", "a_inner_stride", "acc_inner_stride", "m_outer", "a_outer_stride", "acc_outer_stride")
"""A MATMUL's two loops over pixels."""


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


def lower(site: Site, box: Box, chunk: Chunk) -> Iterator[list[Job]]:
    panels, records = site.tasks.once((site, box.channels), lambda: _panels(site, box.channels))
    pixel_words, gap = round_up(len(box.channels), site.machine.mxu.cols), site.target.gap
    for tile in tiles(box, gap, chunk.tile_pixels):
        acc = Buffer(Space.ACC, (len(tile.rows) * (len(tile.cols) + gap) - gap) * pixel_words)
        jobs = _jobs(site, panels, box, tile, acc)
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


def _jobs(site: Site, panels: list[_Panel], band: Box, tile: Box, acc: Buffer) -> list[Job]:
    """One for each panel."""
    kernel, machine, source, read_as = site.kernel, site.machine, site.sources[0], site.read
    _, rows, cols, _ = site.input_box(tile, tile.channels)
    reach = read_as.dtype.nbytes(machine.mxu.rows)
    outer, inner = len(tile.rows), len(tile.cols)
    if _runs_down(site, tile):
        outer, inner = inner, outer
    row_cycles = outer * ceil_div(inner, machine.mxu.int4_speedup if read_as.dtype is DType.INT4 else 1)
    # Narrow weights load as fast as fewer rows of int8 would.
    k_rows = site.mapping.weight_type.nbytes(max(each.k_rows for each in panels[0].slices))
    a_pass, window, sums = pass_cycles(row_cycles, k_rows, machine), site.input_box(band, tile.channels), (whole(acc),)
    jobs = []
    for panel in panels:
        if read_as.in_strips:
            assert isinstance(source, Fetched)
            view = source.strips(tile)
            read = whole(view.buffer)
        else:
            view = source.window(kernel, Box(window.image, window.rows, window.cols, panel.inputs))
            read = view.access(rows, cols, max(reach - view.pixel_stride, 0))
        assert panel.place
        passes = len(panel.slices) * ceil_div(len(panel.outputs), machine.mxu.cols)
        drafts = partial(_drafts, site, panel, tile, view, acc)
        jobs.append(Job(Unit.MXU, kernel, passes * a_pass, 2 * passes, drafts, (whole(panel.place[0]), read), sums))
    return jobs


def _runs_down(site: Site, tile: Box) -> bool:
    """Whether a MATMUL's inner loop is over a tile's only column. Only its inner rows of int4 go two at a time."""
    return site.read.dtype is DType.INT4 and len(tile.cols) == 1 and not site.target.gap


def _drafts(site: Site, panel: _Panel, tile: Box, view: View, acc: Buffer) -> list[Draft]:
    down, across, cols = site.kernel.down, site.kernel.across, site.machine.mxu.cols
    input_type, weight_type = site.read.dtype, site.mapping.weight_type
    pixels, corner, row_stride, pixel_stride = view
    row_step, pixel_step = row_stride, pixel_stride
    if not site.read.in_strips:  # whose view is in the coordinates of the output
        corner -= down.before * row_stride + across.before * pixel_stride
        row_step, pixel_step = down.stride * row_stride, across.stride * pixel_stride
    corner += tile.rows.start * row_step + tile.cols.start * pixel_step
    pixel_words = round_up(len(tile.channels), cols)
    inner = len(tile.cols), pixel_step, pixel_words
    outer = len(tile.rows), row_step, (len(tile.cols) + site.target.gap) * pixel_words
    if _runs_down(site, tile):
        inner, outer = outer, inner
    product = dict(zip(_LOOP_FIELDS, (*inner, *outer), strict=True), dtype=input_type is DType.INT4)
    assert panel.place
    (weights, offset), first_word = panel.place, panel.outputs.start - tile.channels.start
    is_packed, outputs = weight_type is DType.INT4, len(panel.outputs)
    made: list[Draft] = []
    for index, (tap, start, _, k_rows, _) in enumerate(panel.slices):
        row, col = divmod(tap, across.taps)
        to_tap = row * down.dilation * row_stride + col * across.dilation * pixel_stride
        rows, adds = (pixels, corner + to_tap + input_type.nbytes(start)), index > 0 or not panel.is_first
        for n in range(0, outputs, cols):
            load = {
                "w_addr": (weights, offset + weight_type.nbytes(n)), "w_row_stride": panel.row_bytes,
                "k_rows": k_rows, "n_cols": min(cols, outputs - n), "dtype": is_packed,
            }  # fmt: skip
            matmul = dict(product, a_addr=rows, acc_mode=adds, acc_addr=(acc, first_word + n))
            made += (isa.LOAD_W, load), (isa.MATMUL, matmul)
        offset += k_rows * panel.row_bytes
    return made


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
