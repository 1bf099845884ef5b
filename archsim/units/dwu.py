"""The depthwise unit: `dwu.lanes` lanes, each with one channel at a time and `dwu.macs_per_lane` multipliers.

SPM_A (pixels), SPM_W (taps) ──▶ lanes ──▶ ACC    DWCONV holds all the lanes
"""

import numpy as np

from archsim.config.energy import EnergyTable
from archsim.config.kea1 import Kea1
from archsim.isa.kea1.arithmetic import Ints, ceil_div
from archsim.isa.kea1.code import Code
from archsim.isa.kea1.fields import I32, U16, U32, Address, Bytes, Count, Flag, Operands, Space
from archsim.isa.kea1.op import Op, Unit
from archsim.isa.kea1.storage import Storage, Touch, strided
from archsim.units.operands import acc_address, acc_mode, bytes_of, chosen, granule
from archsim.units.unit import ComputeUnit
from archsim.workloads.dtypes import DType

DWCONV_KERNELS, DWCONV_STRIDES = (3, 5), (1, 2)
_ELEMENT = DType.INT8
"""Of pixels and taps."""


def _kernel(operands: Operands[Ints]) -> Ints:
    return chosen(DWCONV_KERNELS, operands["kernel"])


def _stride(operands: Operands[Ints]) -> Ints:
    return chosen(DWCONV_STRIDES, operands["stride"])


def _macs_a_channel(operands: Operands[Ints]) -> Ints:
    kernel = _kernel(operands)
    return operands["out_h"] * operands["out_w"] * kernel * kernel


class _DepthwiseConvolution(Op):
    """Slides a square kernel over each channel, without padding. The taps and the sums are dense, channels last."""

    units = (Unit.DWU,)
    fields = (
        Address("a_addr", U32, at=4, space=Space.SPM_A),
        Address("w_addr", U32, at=8, space=Space.SPM_W),
        acc_address(at=12),
        Count("out_h", U16, at=16),
        Count("out_w", U16, at=18),
        Count("channels", U16, at=20, at_most="dwu.max_channels", multiple_of=granule),
        Bytes("a_row_stride", I32, at=24),
        Bytes("a_pix_stride", I32, at=28),
        Flag("kernel", bit=0, spellings=tuple(map(str, DWCONV_KERNELS))),
        Flag("stride", bit=1, spellings=tuple(map(str, DWCONV_STRIDES))),
        acc_mode(bit=2),
    )

    def cycles(self, operands: Operands[Ints], machine: Kea1) -> Ints:
        dwu = machine.dwu
        passes = ceil_div(operands["channels"], dwu.lanes)
        return dwu.setup_cycles + passes * ceil_div(_macs_a_channel(operands), dwu.macs_per_lane)

    def depth(self, machine: Kea1) -> int:
        return machine.dwu.pipeline_depth

    def footprint(self, operands: Operands[Ints], machine: Kea1) -> list[Touch[Ints]]:
        kernel, stride = _kernel(operands), _stride(operands)
        out_h, out_w, channels = operands["out_h"], operands["out_w"], operands["channels"]
        across = (out_w - 1) * stride + kernel, operands["a_pix_stride"]
        down = (out_h - 1) * stride + kernel, operands["a_row_stride"]
        pixel_bytes = bytes_of(channels, _ELEMENT)
        return [
            self.reads(operands, "a_addr", pixel_bytes, across, down),
            self.reads(operands, "w_addr", kernel * kernel * pixel_bytes),
            self.writes(operands, "acc_addr", out_h * out_w * channels, adds=operands["acc_mode"]),
        ]

    def macs(self, code: Code, machine: Kea1, entry_pc: int) -> np.ndarray:
        operands = code.of(self).operands
        return _macs_a_channel(operands) * operands["channels"]

    def picojoules(self, operands: Operands[np.ndarray], macs: np.ndarray, table: EnergyTable) -> np.ndarray:
        return macs * table.mac.pj

    def execute(self, operands: Operands[int], storage: Storage) -> None:
        pixels, taps, sums = self.footprint(operands, storage.machine)
        kernel, stride = _kernel(operands), _stride(operands)
        row, pixel = operands["a_row_stride"], operands["a_pix_stride"]
        each_output = (operands["out_h"], stride * row), (operands["out_w"], stride * pixel)
        its_window = (kernel, row), (kernel, pixel), (pixels.run, 1)
        windows = strided(storage.memories[pixels.space], pixels.base, *each_output, *its_window)
        weights = storage.run(taps).reshape(kernel, kernel, -1)
        storage.store(sums, np.einsum("yxijc,ijc->yxc", windows, weights, dtype=np.int32))


DWCONV = _DepthwiseConvolution("DWCONV", opcode=0x30)


class Dwu(ComputeUnit):
    """Its process, `run`, starts each convolution once the one before has freed the lanes."""

    instructions = (DWCONV,)

    @property
    def width(self) -> float:
        return self.machine.dwu.lanes * self.machine.dwu.macs_per_lane * max(self.machine.mxu.rates.values())
