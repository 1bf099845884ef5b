"""The values that one CENT device holds. Arithmetic is float32, and memories hold BF16."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from archsim.isa.cent.hardware import CentHardwareSpec
from archsim.isa.cent.operands import CentSharedBufferAddress
from archsim.isa.cent.routines import ROUTINES, Constants

Values = Mapping[str, np.ndarray]
"""A run's inputs, by name."""


class Preload(NamedTuple):
    """What the host puts in DRAM. `fill` gives [rows, channels, banks, columns], and is called only when read."""

    channels: range
    rows: range
    fill: Callable[[Values], np.ndarray]


def to_bf16(values: np.ndarray) -> np.ndarray:
    """To nearest, ties to even; the result is still held as float32."""
    values = np.ascontiguousarray(values, np.float32)
    bits = values.view(np.uint32)
    # Add just under half of the last kept bit, and one more if that bit is odd; then cut. In place, for speed.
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
        """The row, as [banks, columns], for the caller to change."""
        if (channel, row) not in self._written:
            self._written[channel, row] = self.read(channel, row).copy()
        return self._written[channel, row]


class DeviceState:
    def __init__(self, hardware: CentHardwareSpec, constants: Constants, values: Values) -> None:
        channels, self._lanes = hardware.num_channels, hardware.burst_length
        self.dram = Dram(hardware, values)
        self.slots = np.zeros((hardware.shared_buffer_slots, self._lanes), np.float32)
        self.global_buffers = np.zeros((channels, hardware.dram_columns), np.float32)
        self.registers = np.zeros((channels, hardware.accumulator_slots_per_bank, hardware.num_banks), np.float32)
        self.routines = dict(zip(hardware.entry_points, ROUTINES.values(), strict=True))
        self.constants = constants

    def columns(self, first: int, bursts: int) -> slice:
        return slice(first, first + bursts * self._lanes)

    def load(self, source: CentSharedBufferAddress, size: int) -> np.ndarray:
        return self.slots[source.slot : source.slot + size]

    def store(self, destination: CentSharedBufferAddress, values: np.ndarray) -> None:
        slots = to_bf16(values).reshape(-1, self._lanes)
        self.slots[destination.slot : destination.slot + len(slots)] = slots
