"""Finds reads of scratchpad, ACC or weight banks that nothing has written. DRAM is zero at reset."""

from collections.abc import Iterator

import numpy as np

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.fields import ON_CHIP, Space
from archsim.isa.kea1.footprints import Footprints
from archsim.isa.kea1.program import Kea1Program
from archsim.isa.kea1.storage import strided
from archsim.units.mxu import MATMUL, weights_in_bank


def unwritten_reads(program: Kea1Program, machine: Kea1, touched: Footprints, order: np.ndarray) -> Iterator[str]:
    """`order` lists the pcs as they took effect."""
    yield from _unloaded_banks(program, machine)
    turn = np.full(len(program), -1)
    turn[order] = np.arange(len(order))
    rows = np.flatnonzero((touched.space != Space.DRAM) & (turn[touched.pc] >= 0))
    rows = rows[np.lexsort((touched.writes[rows], turn[touched.pc[rows]]))]  # by turn, and within one reads first
    # A 1 for each address that has been written. A bytearray finds a 0 in a range faster than NumPy does.
    written = [bytearray(space.size(machine)) for space in ON_CHIP]
    columns = rows, touched.space[rows], touched.low[rows], touched.high[rows]
    for row, space, low, high in zip(*(column.tolist() for column in columns), strict=True):
        if written[space].find(0, low, high) < 0:
            continue
        base, inner_stride, outer_stride = touched.base[row], touched.inner_stride[row], touched.outer_stride[row]
        outer, inner = (touched.outer_count[row], outer_stride), (touched.inner_count[row], inner_stride)
        marks = strided(np.frombuffer(written[space], np.uint8), base, outer, inner, (touched.run[row], 1))
        if touched.reads[row] and not marks.all():
            outer_index, inner_index, offset = np.unravel_index(marks.argmin(), marks.shape)
            address = base + outer_index * outer_stride + inner_index * inner_stride + offset
            yield _warning(program, int(touched.pc[row]), f"{Space(space).name} address {address}")
        if touched.writes[row]:
            marks[...] = 1


def _unloaded_banks(program: Kea1Program, machine: Kea1) -> Iterator[str]:
    pcs, operands = program.code.of(MATMUL)
    by_empty_bank = (weights_in_bank(program.code, machine, program.entry_pc) == 0) & (pcs >= program.entry_pc)
    for bank in range(machine.mxu.banks):
        if readers := pcs[by_empty_bank & (operands["bank"] == bank)].tolist():
            yield _warning(program, readers[0], f"weight bank {bank}")


def _warning(program: Kea1Program, pc: int, what: str) -> str:
    return f"{program.locate(pc)} reads {what}, which is unwritten and counts as zero."
