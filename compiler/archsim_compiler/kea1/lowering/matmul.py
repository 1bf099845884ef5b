"""A product of two activations on the MXU. The right one comes through DRAM into SPM_W, as weights would.

The bias cannot absorb either zero point, so each that is not 0 costs the passes again, with a constant in place of
its operand: (a - za)(b - zb) = ab + (-za)b + a(-zb) + za zb.
"""

from collections.abc import Iterator
from functools import partial

from archsim.isa.kea1.fields import Space
from archsim.isa.kea1.op import Unit
from archsim.units import instruction_set as isa
from archsim_compiler.kea1.geometry import Box, round_up, tiles
from archsim_compiler.kea1.lowering import moves, mxu
from archsim_compiler.kea1.lowering.in_dram import Fetched
from archsim_compiler.kea1.lowering.mxu import Slice
from archsim_compiler.kea1.lowering.site import Site, negated
from archsim_compiler.kea1.lowering.tasks import Buffer, Draft, Job, whole
from archsim_compiler.kea1.mapping.mappings import Chunk
from archsim_compiler.kea1.mapping.unit_costs import pass_cycles


def lower(site: Site, box: Box, chunk: Chunk) -> Iterator[list[Job]]:
    machine, outputs = site.machine, box.channels
    records, pixel_words = site.constant(Space.SPM_W, site.records(outputs)), round_up(len(outputs), machine.mxu.cols)
    a_load = max(site.mapping.load_bytes // (site.weight_bytes(outputs) * machine.mxu.rows), 1)
    for tile in tiles(box, 0, chunk.tile_pixels):
        acc = Buffer(Space.ACC, len(tile.rows) * pixel_words)
        jobs: list[Job] = []
        for inputs in site.read.chunks:
            every = mxu.slices(site, inputs, inputs, taps_a_run=1)
            for start in range(0, len(every), a_load):
                jobs.append(_job(site, box, tile, inputs, every[start : start + a_load], acc, is_first=not jobs))
        yield [*jobs, *site.drain(tile, acc, pixel_words, (records, 0))]


def _right_operand(site: Site, box: Box, inputs: range, slices: list[Slice]) -> Buffer:
    """The rows of each slice, one after another."""
    kernel, source, row_bytes = site.kernel, site.sources[1], site.weight_bytes(box.channels)
    assert isinstance(source, Fetched)
    rows, nbytes = sum(each.k_rows for each in slices), site.read.dtype.nbytes
    buffer, row_stride = Buffer(Space.SPM_W, rows * row_bytes), nbytes(kernel.result.channels)
    first_row = box.image * kernel.source.channels + inputs.start + slices[0].start
    corner = source.home.buffer, first_row * row_stride + nbytes(box.channels.start)
    every_row = moves.Repeat(rows, row_stride, row_bytes)
    drafts = moves.transfer(isa.DMA_LD, corner, (buffer, 0), nbytes(len(box.channels)), every_row)
    buffer.load = site.tasks.job(kernel, drafts, (), ())
    buffer.load.after = source.home.last_store.copy()
    return buffer


def _job(site: Site, box: Box, tile: Box, inputs: range, slices: list[Slice], acc: Buffer, is_first: bool) -> Job:
    kernel, machine, outputs = site.kernel, site.machine, box.channels
    height, cols, row_bytes = machine.mxu.rows, machine.mxu.cols, site.weight_bytes(outputs)
    right = site.tasks.once(
        (site, box.image, outputs, inputs, slices[0]), partial(_right_operand, site, box, inputs, slices)
    )
    view, (left_zero, right_zero) = site.window(box, inputs), kernel.operand_zeros
    left = view.access(tile.rows, tile.cols, max(height - view.pixel_stride, 0))
    left_constants = [site.constant(Space.SPM_A, bytes([part % 256]) * height) for part in negated(left_zero)]
    product = {"m_inner": len(tile.rows), "m_outer": 1, "a_outer_stride": 0, "acc_outer_stride": 0, "dtype": 0}
    product["acc_inner_stride"] = round_up(len(outputs), cols)
    drafts: list[Draft] = []
    used, offset = [right, *left_constants], 0
    for each in slices:
        # A left operand is a place and the stride of its rows. A pass is some weights and their left operands.
        rows = (view.buffer, left.low + each.start), view.row_stride
        repeated_rows = [((constant, 0), 0) for constant in left_constants]
        passes = [((right, offset), [rows, *repeated_rows])]
        for part in negated(right_zero):
            constant = site.constant(Space.SPM_W, bytes([part % 256]) * each.k_rows * row_bytes)
            used.append(constant)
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
    cycles = sum(op is isa.MATMUL for op, _ in drafts) * pass_cycles(len(tile.rows), height, machine)
    return Job(Unit.MXU, kernel, cycles, len(drafts), drafts.copy, [*map(whole, used), left], [whole(acc)])
