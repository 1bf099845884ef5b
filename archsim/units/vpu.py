"""The vector unit: `vpu.lanes` elements a cycle, or `vpu.copy_bytes_per_cycle` when it only copies.

ACC, SPM_A ──▶ lanes ──▶ SPM_A    every instruction holds all the lanes
                 ▲
SPM_W (records of scales)         VCOPY reads and writes either scratchpad
"""

from collections.abc import Iterator

import numpy as np

from archsim.config.energy import EnergyTable
from archsim.config.kea1 import Kea1
from archsim.isa.kea1 import arithmetic
from archsim.isa.kea1.arithmetic import Ints, ceil_div
from archsim.isa.kea1.fields import I8, I32, U8, U16, U32, Address, Bytes, Count, Flag, Number, Operands, Space, Words
from archsim.isa.kea1.op import Columns, Fault, Op, Unit
from archsim.isa.kea1.storage import Storage, Touch, strided
from archsim.units.operands import DTYPES, acc_address, bytes_of, dtype_flag, granule, packed, packed_bytes, scratchpad
from archsim.units.unit import ComputeUnit
from archsim.workloads.dtypes import DType

_QUANT_RECORD = np.dtype([("bias", "<i4"), ("multiplier", "<i4"), ("shift", "<i4")])
QUANT_RECORD_BYTES, ADD_RECORD_BYTES = _QUANT_RECORD.itemsize, arithmetic.ADD_RECORD.size
_ELEMENT = DType.INT8
"""Of VADD and VPOOL, which have no `dtype`."""


def _record_address(name: str, at: int) -> Address:
    return Address(name, U32, at, space=Space.SPM_W, multiple_of=lambda operands, machine: I32.itemsize)


def _swapped_clamps(columns: Columns) -> Iterator[Fault]:
    swapped = columns.operands["clamp_lo"] > columns.operands["clamp_hi"]
    return columns.first_fault("clamp_lo", swapped, "clamp_hi is lower. Swap them.")


def _largest(values: np.ndarray | int) -> int:
    return int(np.max(values))


def _rescale_pj(table: EnergyTable) -> float:
    return table.multiply.pj + table.add.pj


class VectorOp(Op):
    """What all of the unit's instructions share."""

    units = (Unit.VPU,)

    def depth(self, machine: Kea1) -> int:
        return machine.vpu.pipeline_depth


class LaneOp(VectorOp):
    """An instruction that passes its elements through the lanes once."""

    def elements(self, operands: Operands[Ints]) -> Ints:
        raise NotImplementedError

    def pj_an_element(self, table: EnergyTable) -> float:
        raise NotImplementedError

    def cycles(self, operands: Operands[Ints], machine: Kea1) -> Ints:
        return machine.vpu.setup_cycles + ceil_div(self.elements(operands), machine.vpu.lanes)

    def picojoules(self, operands: Operands[np.ndarray], macs: np.ndarray, table: EnergyTable) -> np.ndarray:
        return self.elements(operands) * self.pj_an_element(table)


class _Requantise(LaneOp):
    """Adds a bias to sums in ACC, scales them and clamps them, by a record for each channel."""

    fields = (
        acc_address(at=4),
        Address("out_addr", U32, at=8, space=Space.SPM_A),
        _record_address("qparam_addr", at=12),
        Count("num_pixels", U32, at=16),
        Count("channels", U16, at=20, multiple_of=granule),
        Words("acc_pix_stride", I32, at=24, multiple_of=granule),
        Bytes("out_pix_stride", I32, at=28),
        Number("out_zp", I8, at=3),
        Number("clamp_lo", I8, at=22),
        Number("clamp_hi", I8, at=23),
        dtype_flag(bit=0),
    )

    def faults(self, columns: Columns, machine: Kea1) -> Iterator[Fault]:
        yield from _swapped_clamps(columns)
        for choice, dtype in enumerate(DTYPES):
            least, most = dtype.limits
            for name in ("clamp_lo", "clamp_hi"):
                clamp = columns.operands[name]
                outside = (columns.operands["dtype"] == choice) & ((clamp < least) | (clamp > most))
                yield from columns.first_fault(name, outside, f"{dtype} holds {least} to {most}. Narrow the clamp.")

    def elements(self, operands: Operands[Ints]) -> Ints:
        return operands["num_pixels"] * operands["channels"]

    def pj_an_element(self, table: EnergyTable) -> float:
        return _rescale_pj(table)

    def footprint(self, operands: Operands[Ints], machine: Kea1) -> list[Touch[Ints]]:
        pixels, channels = operands["num_pixels"], operands["channels"]
        return [
            self.reads(operands, "acc_addr", channels, (pixels, operands["acc_pix_stride"])),
            self.reads(operands, "qparam_addr", QUANT_RECORD_BYTES * channels),
            self.writes(operands, "out_addr", packed_bytes(channels, operands), (pixels, operands["out_pix_stride"])),
        ]

    def execute(self, operands: Operands[int], storage: Storage) -> None:
        sums, parameters, outputs = self.footprint(operands, storage.machine)
        records = storage.run(parameters).view(_QUANT_RECORD)
        by_pixel = storage.view(sums).reshape(-1, operands["channels"])
        scaled = arithmetic.requantise(by_pixel, records["bias"], records["multiplier"], records["shift"])
        clamped = arithmetic.clamp(scaled + operands["out_zp"], operands["clamp_lo"], operands["clamp_hi"])
        storage.store(outputs, packed(clamped.astype(np.int8), operands))


class _Add(LaneOp):
    """Adds two runs of different scales, by one record. The output may be one of the inputs."""

    fields = (
        Address("a_addr", U32, at=4, space=Space.SPM_A),
        Address("b_addr", U32, at=8, space=Space.SPM_A),
        Address("out_addr", U32, at=12, space=Space.SPM_A),
        _record_address("param_addr", at=16),
        Count("num_elems", U32, at=20),
        Number("clamp_lo", I8, at=24),
        Number("clamp_hi", I8, at=25),
    )

    def faults(self, columns: Columns, machine: Kea1) -> Iterator[Fault]:
        return _swapped_clamps(columns)

    def elements(self, operands: Operands[Ints]) -> Ints:
        return operands["num_elems"]

    def pj_an_element(self, table: EnergyTable) -> float:
        return 3 * _rescale_pj(table)  # both inputs and their sum are rescaled

    def footprint(self, operands: Operands[Ints], machine: Kea1) -> list[Touch[Ints]]:
        run = bytes_of(operands["num_elems"], _ELEMENT)
        return [
            self.reads(operands, "a_addr", run),
            self.reads(operands, "b_addr", run),
            self.reads(operands, "param_addr", ADD_RECORD_BYTES),
            self.writes(operands, "out_addr", run),
        ]

    def execute(self, operands: Operands[int], storage: Storage) -> None:
        a, b, record, out = map(storage.run, self.footprint(operands, storage.machine))
        a_mult, b_mult, out_mult, a_shift, b_shift, out_shift, a_zp, b_zp, out_zp = arithmetic.ADD_RECORD.unpack(
            record.data
        )
        total = arithmetic.add_term(a, a_zp, a_mult, a_shift) + arithmetic.add_term(b, b_zp, b_mult, b_shift)
        scaled = arithmetic.add_result(total, out_mult, out_shift, out_zp)
        out[:] = arithmetic.clamp(scaled, operands["clamp_lo"], operands["clamp_hi"])


class _Pool(LaneOp):
    """The maximum or the mean of each window of `kh` by `kw` pixels, without padding."""

    fields = (
        Flag("mode", bit=0, spellings=("max", "avg")),
        Address("in_addr", U32, at=4, space=Space.SPM_A),
        Address("out_addr", U32, at=8, space=Space.SPM_A),
        Count("out_h", U16, at=12),
        Count("out_w", U16, at=14),
        Count("channels", U16, at=16),
        Count("kh", U8, at=18, at_most="vpu.max_pool_window"),
        Count("kw", U8, at=19, at_most="vpu.max_pool_window"),
        Count("stride_h", U8, at=20, at_most="vpu.max_pool_stride"),
        Count("stride_w", U8, at=21, at_most="vpu.max_pool_stride"),
        Bytes("in_row_stride", I32, at=24),
        Bytes("out_row_stride", I32, at=28),
    )

    def elements(self, operands: Operands[Ints]) -> Ints:
        return operands["out_h"] * operands["out_w"] * operands["channels"] * operands["kh"] * operands["kw"]

    def pj_an_element(self, table: EnergyTable) -> float:
        return table.add.pj

    def footprint(self, operands: Operands[Ints], machine: Kea1) -> list[Touch[Ints]]:
        """Windows may leave gaps both ways, which takes a third dimension. So each of their rows is a touch."""
        pixel_bytes, row_stride = bytes_of(operands["channels"], _ELEMENT), operands["in_row_stride"]
        across = operands["out_w"], operands["stride_w"] * pixel_bytes
        down = operands["out_h"], operands["stride_h"] * row_stride
        run, touches = operands["kw"] * pixel_bytes, []
        for row in range(_largest(operands["kh"])):
            is_inside = operands["kh"] > row
            touches.append(self.reads(operands, "in_addr", run, across, down, offset=row * row_stride, when=is_inside))
        output_rows = operands["out_h"], operands["out_row_stride"]
        touches.append(self.writes(operands, "out_addr", operands["out_w"] * pixel_bytes, output_rows))
        return touches

    def execute(self, operands: Operands[int], storage: Storage) -> None:
        *window_rows, outputs = self.footprint(operands, storage.machine)
        top, channels = window_rows[0], operands["channels"]
        its_window = (operands["kh"], operands["in_row_stride"]), (operands["kw"], channels), (channels, 1)
        windows = strided(storage.memories[top.space], top.base, top.outer, top.inner, *its_window)
        averages = operands["mode"]
        if averages:
            total, count = windows.sum(axis=(2, 3), dtype=np.int64), operands["kh"] * operands["kw"]
            rounded_half_up = (2 * np.abs(total) + count) // (2 * count)
            storage.store(outputs, np.sign(total) * rounded_half_up)
        else:
            storage.store(outputs, windows.max(axis=(2, 3)))


class _Copy(VectorOp):
    """Copies rows of bytes in order, or fills them with one value."""

    fields = (
        Flag("mode", bit=0, spellings=("copy", "fill")),
        scratchpad("src_space", bit=1),
        scratchpad("dst_space", bit=2),
        Address("src_addr", U32, at=4, space="src_space"),
        Address("dst_addr", U32, at=8, space="dst_space"),
        Bytes("row_bytes", U32, at=12, least=1),
        Count("rows", U32, at=16),
        Bytes("src_row_stride", I32, at=20),
        Bytes("dst_row_stride", I32, at=24),
        Number("fill_value", I8, at=3),
    )

    def cycles(self, operands: Operands[Ints], machine: Kea1) -> Ints:
        vpu = machine.vpu
        return vpu.setup_cycles + operands["rows"] * ceil_div(operands["row_bytes"], vpu.copy_bytes_per_cycle)

    def footprint(self, operands: Operands[Ints], machine: Kea1) -> list[Touch[Ints]]:
        rows, row_bytes, copies = operands["rows"], operands["row_bytes"], operands["mode"] == 0
        return [
            self.reads(operands, "src_addr", row_bytes, (rows, operands["src_row_stride"]), when=copies),
            self.writes(operands, "dst_addr", row_bytes, (rows, operands["dst_row_stride"])),
        ]

    def execute(self, operands: Operands[int], storage: Storage) -> None:
        source, destination = self.footprint(operands, storage.machine)
        [new_rows] = storage.view(destination)
        if not source.reads:
            new_rows[:] = operands["fill_value"]
            return
        [old_rows] = storage.view(source)
        if np.may_share_memory(old_rows, new_rows) and np.shares_memory(old_rows, new_rows):  # the quick test first
            for row in range(operands["rows"]):  # a later row may read what an earlier one wrote
                new_rows[row] = old_rows[row].copy()
        else:
            storage.store(destination, old_rows)


VQUANT = _Requantise("VQUANT", opcode=0x40)
VADD = _Add("VADD", opcode=0x41)
VPOOL = _Pool("VPOOL", opcode=0x42)
VCOPY = _Copy("VCOPY", opcode=0x43)


class Vpu(ComputeUnit):
    """Its process, `run`, starts each of these once the one before has freed the lanes."""

    instructions = (VQUANT, VADD, VPOOL, VCOPY)

    @property
    def width(self) -> int:
        return self.machine.vpu.lanes
