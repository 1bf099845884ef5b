"""Transfers of any size, and DMA_GATHER, which fetches the rows of a table that indices on the chip name."""

from collections.abc import Iterator

import numpy as np

from archsim.config.kea1 import Kea1
from archsim.errors import InputError
from archsim.isa.kea1.arithmetic import Ints
from archsim.isa.kea1.fields import Operands, Space
from archsim.isa.kea1.op import Action, Columns, Fault, GeneralOp, Unit
from archsim.isa.kea1.storage import Storage, Touch, strided
from archsim.units.dma import Transfer, overhead_cycles
from archsim.units.general import operands as fields
from archsim.units.steps import Route
from archsim.workloads.dtypes import DType


class _WideTransfer(GeneralOp, Transfer):
    """As DMA_LD or DMA_ST. Its `route` says where the bytes behind its DRAM addresses are to be found."""

    fields = (
        *fields.place("spm", Space.SPM_A, Space.SPM_W), fields.address("dram_addr", Space.DRAM),
        *map(fields.count, ("len0", "n1", "n2")), *map(fields.number, ("dram_s1", "dram_s2", "spm_s1", "spm_s2")),
        fields.choice("route", *(route.name.lower() for route in Route)),
    )  # fmt: skip

    def faults(self, columns: Columns, machine: Kea1) -> Iterator[Fault]:
        yield from super().faults(columns, machine)
        route = columns.operands["route"]
        if self is DMA_WRITE:
            is_for_reads = (route == Route.BROADCAST) | (route == Route.PRELOADED)
            yield from columns.first_fault("route", is_for_reads, "only reads take that one. Write route=dram.")
        if not machine.shared_memory:
            is_shared = (route == Route.SHARED) | (route == Route.BROADCAST)
            yield from columns.first_fault("route", is_shared, "there is no such memory. Set shared_memory.")

    def cycles(self, operands: Operands[Ints], machine: Kea1) -> Ints:
        from_dram = super().cycles(operands, machine)
        latency = machine.transfer_setup_cycles - machine.dma.setup_cycles
        return (from_dram - latency * (operands["route"] == Route.SHARED)) * (operands["route"] != Route.PRELOADED)


DMA_READ = _WideTransfer("DMA_READ", opcode=0x19, source="dram", destination="spm")
DMA_WRITE = _WideTransfer("DMA_WRITE", opcode=0x1A, source="spm", destination="dram")


class _Gather(GeneralOp):
    """For each of `n2` tables, moves `len0` bytes of each of the `n1` rows that int32 indices name.

    A table has `table_rows` rows, `dram_s1` bytes apart, and a negative index counts from its end.
    """

    units = (Unit.DMA0, Unit.DMA1)
    fields = (
        *map(fields.count, ("len0", "n1", "n2", "table_rows")), fields.address("index_addr", Space.SPM_A),
        fields.address("dram_addr", Space.DRAM), fields.number("dram_s1"), fields.number("dram_s2"),
        fields.address("spm_addr", Space.SPM_A), fields.number("spm_s1"), fields.number("spm_s2"),
    )  # fmt: skip
    action = Action.TRANSFER

    def cycles(self, operands: Operands[Ints], machine: Kea1) -> Ints:
        return overhead_cycles(operands, machine)

    def footprint(self, operands: Operands[Ints], machine: Kea1) -> list[Touch[Ints]]:
        """Timing never sees values, so the rows are taken to be spread evenly over the table."""
        run, rows, tables = operands["len0"], operands["n1"], operands["n2"]
        spread = operands["table_rows"] // rows * operands["dram_s1"]
        return [
            self.reads(operands, "index_addr", rows * DType.INT32.nbytes(1)),
            self.reads(operands, "dram_addr", run, (rows, spread), (tables, operands["dram_s2"])),
            self.writes(operands, "spm_addr", run, (rows, operands["spm_s1"]), (tables, operands["spm_s2"])),
        ]

    def execute(self, operands: Operands[int], storage: Storage) -> None:
        named, source, destination = self.footprint(operands, storage.machine)
        indices, rows = storage.run(named).view(np.int32), operands["table_rows"]
        if indices.min() < -rows or indices.max() >= rows:
            raise InputError(f"An index is outside its table of {rows:,}. Check the model and its input.")
        every_row = source.outer, (rows, operands["dram_s1"]), (source.run, 1)
        try:
            tables = strided(storage.memories[Space.DRAM], source.base, *every_row)
        except (ValueError, TypeError):
            raise InputError("The table of a DMA_GATHER ends outside DRAM. Correct table_rows or the map.") from None
        storage.store(destination, tables[:, indices])


DMA_GATHER = _Gather("DMA_GATHER", opcode=0x18)
