"""Convolutions and matrix products on the MXU: a LOAD_W and a MATMUL for each tile of weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import lcm
from typing import NamedTuple

import numpy as np

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.arithmetic import ceil_div, pack_int4
from archsim.isa.kea1.fields import Space
from archsim.isa.kea1.op import Unit
from archsim.units import instruction_set as isa
from archsim_compiler.kea1.geometry import Box, chunks, overlap, round_up, tiles
from archsim_compiler.kea1.kernels import Layer, int8_parts
from archsim_compiler.kea1.lowering import moves
from archsim_compiler.kea1.lowering.in_dram import Fetched
from archsim_compiler.kea1.lowering.site import Site
from archsim_compiler.kea1.lowering.tasks import Buffer, Draft, Job, whole


class Slice(NamedTuple):
    """An array's height of adjacent input bytes, from `start` bytes after the pixel of tap `tap`."""

    tap: int
    start: int
    skipped: int
    """Leading bytes that an earlier slice has covered, and that get zero weights."""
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
    place: moves.Place | None = None

    @property
    def size(self) -> int:
        return self.row_bytes * sum(each.k_rows for each in self.slices)


def pass_cycles(pixels: int, k_rows: int, machine: Kea1) -> int:
    """One weight tile. With a second bank, its LOAD_W hides under the MATMUL before it."""
    load = isa.LOAD_W.cycles({"k_rows": k_rows, "dtype": 0}, machine)
    product = isa.MATMUL.cycles({"m_outer": 1, "m_inner": pixels, "dtype": 0}, machine)
    return max(product, load + 1) if machine.mxu.banks > 1 else load + product


def slice_count(layer: Layer, channels: int, pixel_bytes: int, machine: Kea1) -> int:
    """Passes over an input chunk, for each tile of outputs."""
    by_tap = layer.taps * ceil_div(channels, machine.mxu.rows)
    if layer.across.dilation > 1:
        return by_tap
    along_row = (layer.across.kernel - 1) * pixel_bytes + channels
    return min(by_tap, layer.down.kernel * ceil_div(along_row, machine.mxu.rows))


def prefers_strips(layer: Layer, machine: Kea1) -> bool:
    """Whether gathering each output's taps by DMA costs less than the passes that it saves."""
    down, across, source, result = layer.down, layer.across, layer.source, layer.result
    if layer.groups > 1 or any(
        axis.dilation > 1 or max(axis.before, axis.after) >= axis.kernel for axis in (down, across)
    ):
        return False
    a_pass = result.pixels * ceil_div(result.channels, machine.mxu.cols)
    runs = source.count * source.height * result.width
    run_cycles = machine.dma.cycles_per_run + across.kernel * source.channels / machine.roofs.dram_bytes_per_cycle
    with_strips = max(a_pass * ceil_div(layer.taps * source.channels, machine.mxu.rows), runs * run_cycles)
    return with_strips < 0.95 * a_pass * slice_count(layer, source.channels, source.channels, machine)


def tile_pixels(width: int, tile_words: int, machine: Kea1) -> int:
    return min(tile_words // round_up(width, machine.mxu.cols), machine.mxu.max_rows)


def lower(site: Site, box: Box) -> None:
    layer, machine, source = site.layer, site.machine, site.sources[0]
    in_strips = isinstance(source, Fetched) and len(source.chunks) == 1 and prefers_strips(layer, machine)
    panels, records = site.tasks.once((site, box.channels), lambda: _panels(site, box.channels, in_strips))
    pixel_words, gap = round_up(len(box.channels), machine.mxu.cols), site.target.gap
    for tile in tiles(box, gap, tile_pixels(len(site.target.chunks[0]), site.tile_words, machine)):
        acc = Buffer(Space.ACC, (len(tile.rows) * (len(tile.cols) + gap) - gap) * pixel_words)
        jobs = [_job(site, panel, box, tile, acc, in_strips) for panel in panels]
        if gap and len(tile.rows) > 1:
            jobs[0].gap_filler = partial(_fill_gaps, site, jobs[0].drafts, tile, acc)
        site.tasks.add([*jobs, *site.drain(tile, acc, pixel_words, records)])


def _pixel_elements(site: Site, inputs: range) -> int:
    return site.sources[0].pixel_bytes(inputs) << site.sources[0].packed


def slices(site: Site, inputs: range, wanted: range, in_strips: bool) -> list[Slice]:
    layer, height, pixel = site.layer, site.machine.mxu.rows, _pixel_elements(site, inputs)
    taps_a_run = 1
    if in_strips:
        taps_a_run = layer.taps
    elif wanted == inputs and slice_count(layer, len(inputs), pixel, site.machine) < layer.taps * ceil_div(
        len(inputs), height
    ):
        taps_a_run = layer.across.kernel
    end = (taps_a_run - 1) * pixel + wanted.stop - inputs.start
    found = []
    for tap in range(0, layer.taps, taps_a_run):
        for first in range(wanted.start - inputs.start, end, height):
            start = max(min(first, taps_a_run * pixel - height), 0)  # slid back, to read nothing past the run
            found += [
                Slice(tap, start, first - start, min(first + height, end) - start, p) for p in range(layer.planes)
            ]
    return found


def _panels(site: Site, channels: range, in_strips: bool) -> tuple[list[_Panel], moves.Place]:
    """The weights of a chunk of outputs, packed into loads, and the place of its VQUANT records."""
    layer, machine, panels = site.layer, site.machine, list[_Panel]()
    groups = chunks(len(channels), machine.mxu.cols if layer.groups > 1 else len(channels))
    for outputs in (channels[group.start : group.stop] for group in groups):
        row_bytes, first_panel = site.width(outputs) >> site.sources[0].packed, len(panels)
        most = max(site.blob_bytes // (row_bytes * machine.mxu.rows), 1)
        for inputs in site.sources[0].chunks:
            if wanted := overlap(inputs, layer.fan_in(outputs)):
                every = site.tasks.once((site, inputs, wanted), partial(slices, site, inputs, wanted, in_strips))
                for start in range(0, len(every), most):
                    panels.append(
                        _Panel(inputs, every[start : start + most], outputs, row_bytes, len(panels) == first_panel)
                    )

    records_size = round_up(site.record_bytes(channels), lcm(machine.granule, 4))
    loads, sizes = [list[_Panel]()], [records_size]
    for panel in reversed(panels):  # from the back, so that the records arrive with the last weights
        if sizes[-1] + panel.size > site.blob_bytes:
            loads.append([])
            sizes.append(0)
        loads[-1].append(panel)
        sizes[-1] += panel.size
    blobs: list[Buffer] = []
    for members, size in zip(loads, sizes, strict=True):
        offset = 0 if blobs else records_size
        make_data = partial(_blob_data, site, channels, offset, members)
        blobs.append(moves.constant(site.tasks, layer, Space.SPM_W, size, make_data))
        for panel in members:
            panel.place = blobs[-1], offset
            offset += panel.size
    return panels, (blobs[0], 0)


def _blob_data(site: Site, channels: range, records_size: int, panels: list[_Panel]) -> bytes:
    records = site.records(channels).ljust(records_size, b"\0") if records_size else b""
    return records + b"".join(_panel_data(site, panel) for panel in panels)


def _panel_data(site: Site, panel: _Panel) -> bytes:
    layer, pixel, outputs = site.layer, _pixel_elements(site, panel.inputs), panel.outputs
    tap, start, skipped, k_rows, plane = np.array(panel.slices).T
    row = np.arange(k_rows.sum()) - np.repeat(np.cumsum(k_rows) - k_rows, k_rows)
    tap, start, skipped, plane = (np.repeat(each, k_rows) for each in (tap, start, skipped, plane))
    tap, channel = tap + (start + row) // pixel, panel.inputs.start + (start + row) % pixel
    used = (row >= skipped) & (channel < panel.inputs.stop)
    matrix = np.zeros((len(row), site.width(outputs)), np.int8)
    group, within = np.divmod(channel[used], layer.source.channels // layer.groups)
    values = layer.weights[tap[used], within, outputs.start : outputs.stop]
    if layer.groups > 1:
        values = values * (group[:, None] == np.array(outputs) // (layer.result.channels // layer.groups))
    matrix[used, : len(outputs)] = np.choose(plane[used, None], int8_parts(values, layer.planes))
    return (pack_int4(matrix) if site.sources[0].packed else matrix).tobytes()


def _job(site: Site, panel: _Panel, band: Box, tile: Box, acc: Buffer, in_strips: bool) -> Job:
    layer, machine, source = site.layer, site.machine, site.sources[0]
    down, across, cols, int4 = layer.down, layer.across, machine.mxu.cols, source.packed
    if in_strips:
        assert isinstance(source, Fetched)
        view = source.strips(tile)
        read, (_, corner) = whole(view.buffer), view.at(tile.rows.start, tile.cols.start)
        row_step, pixel_step = view.row_stride, view.pixel_stride
    else:
        view = site.window(band, panel.inputs)
        overreach = max((machine.mxu.rows >> int4) - view.pixel_stride, 0)
        read = view.access(down.reads(tile.rows), across.reads(tile.cols), overreach)
        corner, row_step, pixel_step = read.low, down.stride * view.row_stride, across.stride * view.pixel_stride
    assert panel.place
    blob, blob_offset = panel.place
    pixel_words = round_up(len(tile.channels), cols)
    inner = len(tile.cols), pixel_step, pixel_words
    outer = len(tile.rows), row_step, (len(tile.cols) + site.target.gap) * pixel_words
    if int4 and len(tile.cols) == 1 and not site.target.gap:  # only the inner rows go two at a time
        inner, outer = outer, inner

    def drafts() -> list[Draft]:
        product = {
            "m_inner": inner[0], "a_inner_stride": inner[1], "acc_inner_stride": inner[2],
            "m_outer": outer[0], "a_outer_stride": outer[1], "acc_outer_stride": outer[2], "dtype": int4,
        }  # fmt: skip
        made: list[Draft] = []
        offset, first_word = blob_offset, panel.outputs.start - tile.channels.start
        for index, (tap, start, _, k_rows, _) in enumerate(panel.slices):
            i, j = divmod(tap, across.kernel)
            to_tap = i * down.dilation * view.row_stride + j * across.dilation * view.pixel_stride
            rows = {**product, "a_addr": (view.buffer, corner + to_tap + (start >> int4))}
            rows["acc_mode"] = index > 0 or not panel.is_first
            for n in range(0, len(panel.outputs), cols):
                load = {
                    "w_addr": (blob, offset + (n >> int4)), "w_row_stride": panel.row_bytes, "k_rows": k_rows,
                    "n_cols": min(cols, len(panel.outputs) - n), "dtype": int4,
                }  # fmt: skip
                made += (isa.LOAD_W, load), (isa.MATMUL, {**rows, "acc_addr": (acc, first_word + n)})
            offset += k_rows * panel.row_bytes
        return made

    passes = len(panel.slices) * ceil_div(len(panel.outputs), cols)
    row_cycles = outer[0] * ceil_div(inner[0], machine.mxu.int4_speedup if int4 else 1)
    cycles = passes * pass_cycles(row_cycles, ceil_div(panel.slices[0].k_rows, 1 + int4), machine)
    return Job(Unit.MXU, layer, cycles, 2 * passes, drafts, [whole(blob), read], [whole(acc)])


def _fill_gaps(site: Site, drafts: Callable[[], list[Draft]], tile: Box, acc: Buffer) -> list[Draft]:
    """The tile's first drafts, with MATMULs added that put something, anything, in the gaps between its rows."""
    load, (_, product), *rest = drafts()
    cols, pixel_words = site.machine.mxu.cols, product["acc_inner_stride"]
    fillers: list[Draft] = []
    for words in chunks(
        site.target.gap * pixel_words, cols * max(site.machine.mxu.max_rows // (len(tile.rows) - 1), 1)
    ):
        where = {"acc_addr": (acc, len(tile.cols) * pixel_words + words.start), "acc_inner_stride": cols}
        shape = {"m_inner": len(words) // cols, "m_outer": len(tile.rows) - 1, "a_inner_stride": 0, "a_outer_stride": 0}
        fillers.append((isa.MATMUL, product | where | shape))
    return [load, *fillers, (isa.MATMUL, product), *rest]
