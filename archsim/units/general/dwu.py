"""DEPTHWISE: the depthwise unit with any window, on any format that the array has, at the array's rate for it."""

from collections.abc import Iterator

import numpy as np

from archsim.config.energy import EnergyTable
from archsim.config.kea1 import Kea1
from archsim.isa.kea1.arithmetic import Ints, ceil_div
from archsim.isa.kea1.code import Code
from archsim.isa.kea1.fields import Operands, Space
from archsim.isa.kea1.op import Columns, Fault, GeneralOp, Unit
from archsim.isa.kea1.storage import Storage, Touch
from archsim.units.general import operands as fields
from archsim.units.general.operands import TYPES, elements, nbytes


def _taps_a_channel(operands: Operands[Ints]) -> Ints:
    return operands["out_h"] * operands["out_w"] * operands["kh"] * operands["kw"]


class _Depthwise(GeneralOp):
    """Slides `kh` by `kw` taps over each channel, without padding. The taps and the sums are dense, channels last.

    With `weighted=no` every tap is 1, which adds the pixels up.
    """

    units = (Unit.DWU,)
    fields = (
        *map(fields.count, ("out_h", "out_w")), fields.number("channels", least=1, at_most="dwu.max_channels"),
        *map(fields.count, ("kh", "kw", "stride_h", "stride_w", "dilation_h", "dilation_w")),
        fields.address("a_addr", Space.SPM_A), fields.dtype("a_type"), fields.number("a_zp"),
        fields.number("a_row_stride"), fields.number("a_pix_stride"),
        fields.switch("weighted"), fields.address("w_addr", Space.SPM_W), fields.number("w_zp"),
        fields.address("acc_addr", Space.ACC), fields.choice("acc_mode", "overwrite", "accumulate"),
    )  # fmt: skip

    def faults(self, columns: Columns, machine: Kea1) -> Iterator[Fault]:
        return fields.other_types(columns, "a_type", list(machine.mxu.rates), "Set the array's rate for it.")

    def cycles(self, operands: Operands[Ints], machine: Kea1) -> Ints:
        dwu = machine.dwu
        a_pass = fields.slowed(ceil_div(_taps_a_channel(operands), dwu.macs_per_lane), operands["a_type"], machine)
        return dwu.setup_cycles + ceil_div(operands["channels"], dwu.lanes) * a_pass

    def depth(self, machine: Kea1) -> int:
        return machine.dwu.pipeline_depth

    def footprint(self, operands: Operands[Ints], machine: Kea1) -> list[Touch[Ints]]:
        def extent(axis: str) -> Ints:
            last_start = (operands[f"out_{axis}"] - 1) * operands[f"stride_{axis}"]
            return last_start + (operands[f"k{axis}"] - 1) * operands[f"dilation_{axis}"] + 1

        pixel_bytes = nbytes(operands["channels"], operands["a_type"])
        across, down = (extent("w"), operands["a_pix_stride"]), (extent("h"), operands["a_row_stride"])
        sums = operands["out_h"] * operands["out_w"] * operands["channels"]
        return [
            self.reads(operands, "a_addr", pixel_bytes, across, down),
            self.reads(operands, "w_addr", operands["kh"] * operands["kw"] * pixel_bytes, when=operands["weighted"]),
            self.writes(operands, "acc_addr", sums, adds=operands["acc_mode"]),
        ]

    def macs(self, code: Code, machine: Kea1, entry_pc: int) -> np.ndarray:
        operands = code.of(self).operands
        return _taps_a_channel(operands) * operands["channels"] * operands["weighted"]

    def picojoules(self, operands: Operands[np.ndarray], macs: np.ndarray, table: EnergyTable) -> np.ndarray:
        a_mac = np.array([table.mac_of(dtype).pj for dtype in TYPES])[operands["a_type"]]
        return _taps_a_channel(operands) * operands["channels"] * a_mac

    def execute(self, operands: Operands[int], storage: Storage) -> None:
        pixels, taps, sums = self.footprint(operands, storage.machine)
        dtype, channels = TYPES[operands["a_type"]], operands["channels"]
        stored = elements(
            storage, Space.SPM_A, pixels.base, dtype, pixels.outer, pixels.inner, (channels, dtype.nbytes(1))
        )
        image = fields.widened(storage, stored, operands["a_zp"])
        reach = [(operands[f"k{axis}"] - 1) * operands[f"dilation_{axis}"] + 1 for axis in "hw"]
        every_window = np.lib.stride_tricks.sliding_window_view(image, reach, axis=(0, 1))
        windows = every_window[:: operands["stride_h"], :: operands["stride_w"]]
        windows = windows[..., :: operands["dilation_h"], :: operands["dilation_w"]]
        with np.errstate(all="ignore"):  # the hardware overflows in silence too
            if operands["weighted"]:
                weights = fields.widened(storage, storage.run(taps).view(dtype.numpy), operands["w_zp"])
                products = np.einsum("yxcij,ijc->yxc", windows, weights.reshape(*windows.shape[3:], channels))
            else:
                products = windows.sum(axis=(3, 4))
            fields.add_to_acc(storage, dtype, products, operands["acc_mode"], sums.base, (sums.run, 1))


DEPTHWISE = _Depthwise("DEPTHWISE", opcode=0x38)
