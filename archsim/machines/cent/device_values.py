"""What CENT's instructions compute on one device. Arithmetic is float32, and memories hold BF16."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from archsim.config.cent import BANKS_PER_GROUP
from archsim.isa.cent import instructions as isa
from archsim.isa.cent.hardware import ROUTINES, CentHardwareSpec
from archsim.isa.cent.program import Constants, Preload, Values
from archsim.workloads.operators.functions import FUNCTIONS


def to_bf16(values: np.ndarray) -> np.ndarray:
    """To nearest, ties to even; the result is still held as float32."""
    values = np.ascontiguousarray(values, np.float32)
    bits = values.view(np.uint32)
    rounded = bits >> 16
    rounded &= 1
    rounded += 0x7FFF
    rounded += bits
    rounded &= 0xFFFF0000
    result = rounded.view(np.float32)
    np.copyto(result, values, where=np.isnan(values))
    return result


class Dram:
    """Rows exist only once written. Until then they read as what the host preloaded, or as zeros."""

    def __init__(self, hardware: CentHardwareSpec, values: Values) -> None:
        self.preloads: Sequence[Preload] = ()
        self.contents = lru_cache(maxsize=4)(lambda preload: to_bf16(preload.fill(values)))
        self._zeros = np.zeros((hardware.num_banks, hardware.dram_columns), np.float32)
        self._written: dict[tuple[int, int], np.ndarray] = {}

    def read(self, channel: int, row: int) -> np.ndarray:
        if (channel, row) in self._written:
            return self._written[channel, row]
        for preload in self.preloads:
            if row in preload.rows and channel in preload.channels:
                return self.contents(preload)[row - preload.rows.start, channel - preload.channels.start]
        return self._zeros

    def write(self, channel: int, row: int) -> np.ndarray:
        if (channel, row) not in self._written:
            self._written[channel, row] = self.read(channel, row).copy()
        return self._written[channel, row]


class DeviceState:
    def __init__(self, hardware: CentHardwareSpec, constants: Constants, values: Values) -> None:
        self.dram = Dram(hardware, values)
        self.slots = np.zeros((hardware.shared_buffer_slots, hardware.burst_length), np.float32)
        self._buffers = np.zeros((hardware.num_channels, hardware.dram_columns), np.float32)
        shape = hardware.num_channels, hardware.accumulator_slots_per_bank, hardware.num_banks
        self._registers = np.zeros(shape, np.float32)
        self._lanes, self._constants = hardware.burst_length, constants
        self._routines = dict(zip(hardware.entry_points, ROUTINES, strict=True))

    def run(self, instruction: isa.CentInstruction) -> None:
        """Any but the three of CXL."""
        dram, slots, buffers, registers = self.dram, self.slots, self._buffers, self._registers
        match instruction:
            case isa.MacAllBanks(chosen, size, row, column, register):
                part = self._columns(column, size)
                for channel in chosen.channels:
                    registers[channel, register] += dram.read(channel, row)[:, part] @ buffers[channel, part]
            case isa.WriteSingleBank(at, size, source):
                dram.write(at.channel, at.row)[at.bank, self._columns(at.column, size)] = self._in(source, size).ravel()
            case isa.ReadSingleBank(at, size, destination):
                self._out(destination, dram.read(at.channel, at.row)[at.bank, self._columns(at.column, size)])
            case isa.ReadMac(chosen, destination, register):
                self._out(destination, registers[list(chosen.channels), register])
            case isa.WriteGlobalBuffer(chosen, size, column, source):
                buffers[list(chosen.channels), self._columns(column, size)] = self._in(source, size).ravel()
            case isa.WriteBias(chosen, source):
                registers[list(chosen.channels)] = slots[source.slot]
            case isa.WriteAllBanks(channel, row, column, source):
                dram.write(channel, row)[:, column] = slots[source.slot]
            case isa.ApplyActivation(chosen, _, register):
                picked = list(chosen.channels), register
                registers[picked] = FUNCTIONS["sigmoid"](registers[picked].astype(np.float64))
            case isa.ElementwiseMultiply(chosen, size, row, column):
                for channel in chosen.channels:
                    banks = dram.write(channel, row)[:, self._columns(column, size)]
                    banks[2::BANKS_PER_GROUP] = to_bf16(banks[::BANKS_PER_GROUP] * banks[1::BANKS_PER_GROUP])
            case isa.CopyBankToGlobalBuffer(chosen, size, row, column, bank):
                part = self._columns(column, size)
                for channel in chosen.channels:
                    buffers[channel, part] = dram.read(channel, row)[bank, part]
            case isa.CopyGlobalBufferToBank(chosen, size, row, column, bank):
                part = self._columns(column, size)
                for channel in chosen.channels:
                    dram.write(channel, row)[bank, part] = buffers[channel, part]
            case isa.Exponent(size, destination, source):
                self._out(destination, np.exp(self._in(source, size)))
            case isa.Accumulate(size, destination, source):
                self._out(destination, self._in(destination, size) + self._in(source, size))
            case isa.Reduction(size, destination, source):
                self._out(
                    destination, np.pad(self._in(source, size).sum(1, keepdims=True), [(0, 0), (0, self._lanes - 1)])
                )
            case isa.RunRiscV(size, pc, destination, source):
                self._out(destination, self._routine(self._routines[pc], self._in(source, size)))

    def _columns(self, column: int, size: int) -> slice:
        return slice(column, column + size * self._lanes)

    def _in(self, source: isa.CentSharedBufferAddress, size: int) -> np.ndarray:
        return self.slots[source.slot : source.slot + size]

    def _out(self, destination: isa.CentSharedBufferAddress, values: np.ndarray) -> None:
        self._in(destination, values.size // self._lanes)[:] = to_bf16(values).reshape(-1, self._lanes)

    def _routine(self, name: str, x: np.ndarray) -> np.ndarray:
        width, eps, context = self._constants
        if name == "rotate_pairs":
            return np.stack([-x[:, 1::2], x[:, ::2]], axis=-1)
        if name == "subtract_max":
            result, kept = np.full(x.size, -np.inf, np.float32), x.ravel()[:context]
            result[: kept.size] = kept - kept.max()
            return result
        return (1 / (np.sqrt(x[:, :1] / width + eps) if name == "rms_scale" else x[:, :1])).repeat(self._lanes, 1)
