"""The vector unit's copies, for layouts that addressing cannot absorb. Each run takes whole cycles of the copy port."""

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.arithmetic import Ints, ceil_div
from archsim.isa.kea1.fields import Operands, Space
from archsim.isa.kea1.op import GeneralOp, Unit
from archsim.isa.kea1.storage import Dimension, Storage, Touch, strided
from archsim.units.general import operands as fields


def _repeats(operands: Operands[Ints], side: str, inner: str) -> tuple[Dimension[Ints], Dimension[Ints]]:
    return (operands[inner], operands[f"{side}_s1"]), (operands["n2"], operands[f"{side}_s2"])


class _Copy(GeneralOp):
    units = (Unit.VPU,)
    sides = (
        *fields.place("src", Space.SPM_A, Space.SPM_W), fields.number("src_s1"), fields.number("src_s2"),
        fields.address("dst_addr", Space.SPM_A), fields.number("dst_s1"), fields.number("dst_s2"),
    )  # fmt: skip

    def depth(self, machine: Kea1) -> int:
        return machine.vpu.pipeline_depth


class _Move(_Copy):
    """Copies `n2` by `n1` runs of `len0` bytes."""

    fields = (*map(fields.count, ("len0", "n1", "n2")), *_Copy.sides)

    def cycles(self, operands: Operands[Ints], machine: Kea1) -> Ints:
        a_run = ceil_div(operands["len0"], machine.vpu.copy_bytes_per_cycle)
        return machine.vpu.setup_cycles + operands["n2"] * operands["n1"] * a_run

    def footprint(self, operands: Operands[Ints], machine: Kea1) -> list[Touch[Ints]]:
        return [
            self.reads(operands, "src_addr", operands["len0"], *_repeats(operands, "src", "n1")),
            self.writes(operands, "dst_addr", operands["len0"], *_repeats(operands, "dst", "n1")),
        ]

    def execute(self, operands: Operands[int], storage: Storage) -> None:
        source, destination = self.footprint(operands, storage.machine)
        storage.store(destination, storage.view(source).copy())


class _Transpose(_Copy):
    """Turns each of `n2` matrices of `rows` by `cols` elements of `element_bytes`. Reading overlaps writing."""

    fields = (*map(fields.count, ("element_bytes", "rows", "cols", "n2")), *_Copy.sides)

    def cycles(self, operands: Operands[Ints], machine: Kea1) -> Ints:
        rows, cols, size = operands["rows"], operands["cols"], operands["element_bytes"]
        reading = rows * ceil_div(cols * size, machine.vpu.copy_bytes_per_cycle)
        writing = cols * ceil_div(rows * size, machine.vpu.copy_bytes_per_cycle)
        return machine.vpu.setup_cycles + operands["n2"] * fields.larger(reading, writing)

    def footprint(self, operands: Operands[Ints], machine: Kea1) -> list[Touch[Ints]]:
        size = operands["element_bytes"]
        return [
            self.reads(operands, "src_addr", operands["cols"] * size, *_repeats(operands, "src", "rows")),
            self.writes(operands, "dst_addr", operands["rows"] * size, *_repeats(operands, "dst", "cols")),
        ]

    def execute(self, operands: Operands[int], storage: Storage) -> None:
        source, destination = self.footprint(operands, storage.machine)
        size = operands["element_bytes"]
        along_a_row = (operands["cols"], size), (size, 1)
        matrices = strided(storage.memories[source.space], source.base, source.outer, source.inner, *along_a_row)
        storage.store(destination, matrices.swapaxes(1, 2).copy())


VMOVE = _Move("VMOVE", opcode=0x50)
VTRANSPOSE = _Transpose("VTRANSPOSE", opcode=0x51)
