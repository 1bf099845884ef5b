"""Finds reads of scratchpad, ACC or weight banks that nothing has written. DRAM is zero at reset."""

from collections.abc import Iterator

import numpy as np

from archsim.config.kea1 import Kea1
from archsim.isa.kea1 import table as isa
from archsim.isa.kea1.fields import Space
from archsim.isa.kea1.footprints import Footprints
from archsim.isa.kea1.program import Kea1Program
from archsim.machines.kea1.core_values import view


def unwritten_reads(program: Kea1Program, machine: Kea1, touched: Footprints, order: np.ndarray) -> Iterator[str]:
    """`order` lists the pcs as they took effect."""
    yield from _unloaded_banks(program, machine)
    position = np.full(len(program), -1)
    position[order] = np.arange(len(order))
    rows = np.flatnonzero((touched.space != Space.DRAM) & (position[touched.pc] >= 0))
    rows = rows[np.lexsort((touched.writes[rows], position[touched.pc[rows]]))]  # reads first
    written = [bytearray(space.size(machine)) for space in (Space.SPM_A, Space.SPM_W, Space.ACC)]
    columns = rows, touched.space[rows], touched.low[rows], touched.high[rows]
    for row, space, low, high in zip(*(column.tolist() for column in columns), strict=True):
        if written[space].find(0, low, high) < 0:
            continue
        outer, inner = ((touched.count2[row], touched.stride2[row]), (touched.count1[row], touched.stride1[row]))
        marks = view(np.frombuffer(written[space], np.uint8), touched.base[row], outer, inner, (touched.run[row], 1))
        if touched.reads[row] and not marks.all():
            first, second, offset = np.unravel_index(marks.argmin(), marks.shape)
            address = touched.base[row] + first * outer[1] + second * inner[1] + offset
            yield _warning(program, int(touched.pc[row]), f"{Space(space).name} address {address}")
        if touched.writes[row]:
            marks[...] = 1


def _unloaded_banks(program: Kea1Program, machine: Kea1) -> Iterator[str]:
    for bank in range(machine.mxu.banks):
        loads, products = (
            pcs[(operands["bank"] == bank) & (pcs >= program.entry_pc)]
            for pcs, operands in (program.code.of(isa.LOAD_W), program.code.of(isa.MATMUL))
        )
        if len(products) and not (len(loads) and loads[0] < products[0]):
            yield _warning(program, int(products[0]), f"weight bank {bank}")


def _warning(program: Kea1Program, pc: int, what: str) -> str:
    return f"{program.place(pc)}: {program.describe(pc)} reads {what}, which is unwritten and counts as zero."
