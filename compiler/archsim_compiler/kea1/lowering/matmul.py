"""A product of two activations on the MXU. The right one comes through DRAM into SPM_W, as weights would.

The bias cannot absorb either zero point, so each that is not 0 costs the passes again, with a constant in place of
its operand: (a - za)(b - zb) = ab + (-za)b + a(-zb) + za zb.
"""

from functools import partial

import numpy as np

from archsim.isa.kea1.fields import Space
from archsim.isa.kea1.op import Unit
from archsim.units import instruction_set as isa
from archsim_compiler.kea1.geometry import Box, round_up, tiles
from archsim_compiler.kea1.kernels import int8_parts
from archsim_compiler.kea1.lowering import moves
from archsim_compiler.kea1.lowering import mxu as lower_mxu
from archsim_compiler.kea1.lowering.in_dram import Fetched
from archsim_compiler.kea1.lowering.mxu import Slice
from archsim_compiler.kea1.lowering.site import Site
from archsim_compiler.kea1.lowering.tasks import Buffer, Draft, Job, whole


def lower(site: Site, box: Box) -> None:
    machine, outputs = site.machine, box.channels
    records, pixel_words = _constant(site, Space.SPM_W, site.records(outputs)), round_up(len(outputs), machine.mxu.cols)
    most = max(site.blob_bytes // (site.width(outputs) * machine.mxu.rows), 1)
    for tile in tiles(box, 0, lower_mxu.tile_pixels(len(outputs), site.tile_words, machine)):
        acc, jobs = Buffer(Space.ACC, len(tile.rows) * pixel_words), list[Job]()
        for inputs in site.sources[0].chunks:
            every = lower_mxu.slices(site, inputs, inputs, in_strips=False)
            for start in range(0, len(every), most):
                jobs.append(_job(site, box, tile, inputs, every[start : start + most], acc, is_first=not jobs))
        site.tasks.add([*jobs, *site.drain(tile, acc, pixel_words, (records, 0))])


def _constant(site: Site, space: Space, data: bytes) -> Buffer:
    return site.tasks.once(
        (site, space, data), lambda: moves.constant(site.tasks, site.layer, space, len(data), lambda: data)
    )


def _negated(zero_point: int) -> list[int]:
    return [int(part) for part in int8_parts(np.array(-zero_point), 2) if part]


def _right_operand(site: Site, box: Box, inputs: range, slices: list[Slice]) -> Buffer:
    """The rows of each slice, one after another."""
    layer, source, row_bytes = site.layer, site.sources[1], site.width(box.channels)
    assert isinstance(source, Fetched)
    buffer, drafts, offset = Buffer(Space.SPM_W, row_bytes * sum(each.k_rows for each in slices)), list[Draft](), 0
    width, runs = layer.result.channels, list[list[int]]()  # of rows: where to, the first, and how many
    for each in slices:
        drafts += moves.fill_by_dma(site.tasks, (buffer, offset), 0, each.skipped * row_bytes)
        if each.skipped or not runs:
            runs.append([offset + each.skipped * row_bytes, inputs.start + each.start + each.skipped, 0])
        runs[-1][2] += each.k_rows - each.skipped
        offset += each.k_rows * row_bytes
    for target, row, count in runs:
        corner = source.home.buffer, (box.image * layer.source.channels + row) * width + box.channels.start
        drafts += moves.transfer(isa.DMA_LD, corner, (buffer, target), len(box.channels), (count, width, row_bytes))
    buffer.load = site.tasks.job(layer, drafts, (), ())
    buffer.load.after = source.home.last_store.copy()
    return buffer


def _job(site: Site, box: Box, tile: Box, inputs: range, slices: list[Slice], acc: Buffer, is_first: bool) -> Job:
    layer, machine, outputs = site.layer, site.machine, box.channels
    height, cols, row_bytes = machine.mxu.rows, machine.mxu.cols, site.width(outputs)
    right = site.tasks.once(
        (site, box.image, outputs, inputs, slices[0]), partial(_right_operand, site, box, inputs, slices)
    )
    view, (left_zero, right_zero) = site.window(box, inputs), layer.operand_zeros
    left = view.access(tile.rows, tile.cols, max(height - view.pixel_stride, 0))
    left_constants = [_constant(site, Space.SPM_A, bytes([part % 256]) * height) for part in _negated(left_zero)]
    product = {"m_inner": len(tile.rows), "m_outer": 1, "a_outer_stride": 0, "acc_outer_stride": 0, "dtype": 0}
    product["acc_inner_stride"] = round_up(len(outputs), cols)
    drafts: list[Draft] = []
    used, offset = {right: None, **dict.fromkeys(left_constants)}, 0
    for each in slices:
        rows = (view.buffer, left.low + each.start), view.row_stride
        passes = [((right, offset), [rows, *(((constant, 0), 0) for constant in left_constants)])]
        for part in _negated(right_zero):
            data = bytes(each.skipped * row_bytes).ljust(each.k_rows * row_bytes, bytes([part % 256]))
            used[constant := _constant(site, Space.SPM_W, data)] = None
            passes.append(((constant, 0), [rows]))
        for n in range(0, len(outputs), cols):
            tile_shape = {"w_row_stride": row_bytes, "k_rows": each.k_rows, "n_cols": min(cols, len(outputs) - n)}
            adds = offset > 0 or not is_first
            for (weights, at), operands in passes:
                drafts.append((isa.LOAD_W, {**tile_shape, "w_addr": (weights, at + n), "dtype": 0}))
                for a_addr, stride in operands:
                    where = {"a_addr": a_addr, "a_inner_stride": stride, "acc_addr": (acc, n), "acc_mode": adds}
                    drafts.append((isa.MATMUL, product | where))
                    adds = True
        offset += each.k_rows * row_bytes
    cycles = sum(op is isa.MATMUL for op, _ in drafts) * lower_mxu.pass_cycles(len(tile.rows), height, machine)
    return Job(Unit.MXU, layer, cycles, len(drafts), drafts.copy, [*map(whole, used), left], [whole(acc)])
