"""The 18 instructions. Each class gives its operands, the slots that it uses, its cost and its effect on values.

`operation_size` counts bursts or slots, and `column` counts values.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import ClassVar, Literal

import numpy as np

from archsim.config.cent import BANKS_PER_GROUP, Cent
from archsim.isa.cent.operands import CentChannelSet, CentMemoryAddress, CentSharedBufferAddress, Checked
from archsim.isa.cent.records import Record, record
from archsim.isa.cent.state import DeviceState, to_bf16

LEFT, RIGHT, PRODUCT = range(3)
"""The banks of a group that EW_MUL reads and writes."""


class CentOpcode(StrEnum):
    MAC_ABK = "MAC_ABK"
    EW_MUL = "EW_MUL"
    AF = "AF"
    EXP = "EXP"
    RED = "RED"
    ACC = "ACC"
    RISCV = "RISCV"
    SEND_CXL = "SEND_CXL"
    RECV_CXL = "RECV_CXL"
    BCAST_CXL = "BCAST_CXL"
    WR_SBK = "WR_SBK"
    RD_SBK = "RD_SBK"
    WR_ABK = "WR_ABK"
    COPY_BKGB = "COPY_BKGB"
    COPY_GBBK = "COPY_GBBK"
    WR_BIAS = "WR_BIAS"
    RD_MAC = "RD_MAC"
    WR_GB = "WR_GB"


@dataclass(frozen=True, slots=True)
class CentInstruction(Checked):
    opcode: ClassVar[CentOpcode]
    moves_whole_bursts: ClassVar[bool] = True
    """If so, its column must be the first of a burst."""

    @property
    def operands(self) -> dict[str, object]:
        names: tuple[str, ...] = self.__match_args__
        return {name: getattr(self, name) for name in names}

    def reads(self) -> tuple[range, ...]:
        """The slots of the Shared Buffer that it reads."""
        return ()

    def writes(self) -> range:
        """The slots that it writes."""
        return range(0)

    def record(self) -> Record | None:
        """What the channels time. None for what the PNM units and the link do."""
        return None

    def receivers(self, sender: int, devices: int) -> tuple[int, ...]:
        """The devices that it posts to."""
        return ()

    def execute(self, device: DeviceState) -> None:
        """The three of CXL act between devices, so the system executes those."""
        raise NotImplementedError


@dataclass(frozen=True, slots=True)
class MacAllBanks(CentInstruction):
    """Adds, in every bank, the dot product of its row and the Global Buffer to a register."""

    opcode = CentOpcode.MAC_ABK
    channels: CentChannelSet
    operation_size: int
    row: int
    column: int
    accumulation_register: int

    def record(self) -> Record:
        return record("AiM MAC_ABK", self.channels.mask, self.operation_size, row=self.row)

    def execute(self, device: DeviceState) -> None:
        columns = device.columns(self.column, self.operation_size)
        for channel in self.channels.channels:
            sums = device.dram.read(channel, self.row)[:, columns] @ device.global_buffers[channel, columns]
            device.registers[channel, self.accumulation_register] += sums


@dataclass(frozen=True, slots=True)
class ElementwiseMultiply(CentInstruction):
    """In each bank group, the third bank becomes the product of the first two."""

    opcode = CentOpcode.EW_MUL
    channels: CentChannelSet
    operation_size: int
    row: int
    column: int

    def record(self) -> Record:
        return record("AiM EWMUL", self.channels.mask, self.operation_size, row=self.row)

    def execute(self, device: DeviceState) -> None:
        for channel in self.channels.channels:
            banks = device.dram.write(channel, self.row)[:, device.columns(self.column, self.operation_size)]
            banks[PRODUCT::BANKS_PER_GROUP] = to_bf16(banks[LEFT::BANKS_PER_GROUP] * banks[RIGHT::BANKS_PER_GROUP])


@dataclass(frozen=True, slots=True)
class ApplyActivation(CentInstruction):
    """Applies the sigmoid to a register of every bank, in place."""

    opcode = CentOpcode.AF
    channels: CentChannelSet
    activation_function_id: int
    accumulation_register: int

    def record(self) -> Record:
        return record("AiM AF", self.channels.mask)

    def execute(self, device: DeviceState) -> None:
        picked = list(self.channels.channels), self.accumulation_register
        device.registers[picked] = 0.5 + 0.5 * np.tanh(device.registers[picked].astype(np.float64) / 2)


@dataclass(frozen=True, slots=True)
class WriteSingleBank(CentInstruction):
    """Copies slots to a row."""

    opcode = CentOpcode.WR_SBK
    address: CentMemoryAddress
    operation_size: int
    source: CentSharedBufferAddress

    def reads(self) -> tuple[range, ...]:
        return (self.source.span(self.operation_size),)

    def record(self) -> Record:
        at = self.address
        return record("AiM WR_SBK", 1 << at.channel, self.operation_size, at.bank, at.row)

    def execute(self, device: DeviceState) -> None:
        at, values = self.address, device.load(self.source, self.operation_size).ravel()
        device.dram.write(at.channel, at.row)[at.bank, device.columns(at.column, self.operation_size)] = values


@dataclass(frozen=True, slots=True)
class ReadSingleBank(CentInstruction):
    """Copies from a row to slots. The dispatcher goes on before they are filled."""

    opcode = CentOpcode.RD_SBK
    address: CentMemoryAddress
    operation_size: int
    destination: CentSharedBufferAddress

    def writes(self) -> range:
        return self.destination.span(self.operation_size)

    def record(self) -> Record:
        at = self.address
        return record("AiM RD_SBK", 1 << at.channel, self.operation_size, at.bank, at.row)

    def execute(self, device: DeviceState) -> None:
        at, columns = self.address, device.columns(self.address.column, self.operation_size)
        device.store(self.destination, device.dram.read(at.channel, at.row)[at.bank, columns])


@dataclass(frozen=True, slots=True)
class WriteAllBanks(CentInstruction):
    """Gives each bank one lane of a slot."""

    opcode = CentOpcode.WR_ABK
    moves_whole_bursts = False
    channel: int
    row: int
    column: int
    source: CentSharedBufferAddress
    accumulation_register: int

    def reads(self) -> tuple[range, ...]:
        return (self.source.span(),)

    def record(self) -> Record:
        return record("AiM WR_ABK", 1 << self.channel, row=self.row)

    def execute(self, device: DeviceState) -> None:
        device.dram.write(self.channel, self.row)[:, self.column] = device.slots[self.source.slot]


@dataclass(frozen=True, slots=True)
class CopyBankToGlobalBuffer(CentInstruction):
    """By default from the bank that EW_MUL writes."""

    opcode = CentOpcode.COPY_BKGB
    channels: CentChannelSet
    operation_size: int
    row: int
    column: int
    bank: int = PRODUCT

    def record(self) -> Record:
        return record("AiM COPY_BKGB", self.channels.mask, self.operation_size, self.bank, self.row)

    def execute(self, device: DeviceState) -> None:
        columns = device.columns(self.column, self.operation_size)
        for channel in self.channels.channels:
            device.global_buffers[channel, columns] = device.dram.read(channel, self.row)[self.bank, columns]


@dataclass(frozen=True, slots=True)
class CopyGlobalBufferToBank(CentInstruction):
    """By default to a bank that EW_MUL reads."""

    opcode = CentOpcode.COPY_GBBK
    channels: CentChannelSet
    operation_size: int
    row: int
    column: int
    bank: int = RIGHT

    def record(self) -> Record:
        return record("AiM COPY_GBBK", self.channels.mask, self.operation_size, self.bank, self.row)

    def execute(self, device: DeviceState) -> None:
        columns = device.columns(self.column, self.operation_size)
        for channel in self.channels.channels:
            device.dram.write(channel, self.row)[self.bank, columns] = device.global_buffers[channel, columns]


@dataclass(frozen=True, slots=True)
class WriteBias(CentInstruction):
    """Sets all registers of each bank to one lane of a slot."""

    opcode = CentOpcode.WR_BIAS
    channels: CentChannelSet
    source: CentSharedBufferAddress

    def reads(self) -> tuple[range, ...]:
        return (self.source.span(),)

    def record(self) -> Record:
        return record("AiM WR_BIAS", self.channels.mask)

    def execute(self, device: DeviceState) -> None:
        device.registers[list(self.channels.channels)] = device.slots[self.source.slot]


@dataclass(frozen=True, slots=True)
class ReadMac(CentInstruction):
    """Reads a register of every bank, into one slot for each channel."""

    opcode = CentOpcode.RD_MAC
    channels: CentChannelSet
    destination: CentSharedBufferAddress
    accumulation_register: int

    def writes(self) -> range:
        return self.destination.span(len(self.channels.channels))

    def record(self) -> Record:
        return record("AiM RD_MAC", self.channels.mask)

    def execute(self, device: DeviceState) -> None:
        device.store(self.destination, device.registers[list(self.channels.channels), self.accumulation_register])


@dataclass(frozen=True, slots=True)
class WriteGlobalBuffer(CentInstruction):
    """Copies slots to the Global Buffer of each channel."""

    opcode = CentOpcode.WR_GB
    channels: CentChannelSet
    operation_size: int
    column: int
    source: CentSharedBufferAddress

    def reads(self) -> tuple[range, ...]:
        return (self.source.span(self.operation_size),)

    def record(self) -> Record:
        return record("AiM WR_GB", self.channels.mask, self.operation_size)

    def execute(self, device: DeviceState) -> None:
        channels, columns = list(self.channels.channels), device.columns(self.column, self.operation_size)
        device.global_buffers[channels, columns] = device.load(self.source, self.operation_size).ravel()


class OnPnm(CentInstruction):
    """Turns slots into as many others, in one of the units beside the Shared Buffer."""

    __slots__ = ()
    unit: ClassVar[Literal["exp", "red", "acc", "riscv"]]
    operation_size: int
    destination: CentSharedBufferAddress
    source: CentSharedBufferAddress

    def reads(self) -> tuple[range, ...]:
        return (self.source.span(self.operation_size),)

    def writes(self) -> range:
        return self.destination.span(self.operation_size)

    def latency(self, machine: Cent) -> int:
        """The cycles that one slot spends in its unit."""
        raise NotImplementedError


@dataclass(frozen=True, slots=True)
class Exponent(OnPnm):
    """The exponential of each lane."""

    opcode, unit = CentOpcode.EXP, "exp"
    operation_size: int
    destination: CentSharedBufferAddress
    source: CentSharedBufferAddress

    def latency(self, machine: Cent) -> int:
        return machine.pnm.exp_cycles

    def execute(self, device: DeviceState) -> None:
        device.store(self.destination, np.exp(device.load(self.source, self.operation_size)))


@dataclass(frozen=True, slots=True)
class Reduction(OnPnm):
    """The sum of each slot, in its first lane."""

    opcode, unit = CentOpcode.RED, "red"
    operation_size: int
    destination: CentSharedBufferAddress
    source: CentSharedBufferAddress

    def latency(self, machine: Cent) -> int:
        return machine.pnm.add_cycles

    def execute(self, device: DeviceState) -> None:
        slots = device.load(self.source, self.operation_size)
        sums = np.zeros_like(slots)
        sums[:, 0] = slots.sum(axis=1)
        device.store(self.destination, sums)


@dataclass(frozen=True, slots=True)
class Accumulate(OnPnm):
    """Adds the source to the destination."""

    opcode, unit = CentOpcode.ACC, "acc"
    operation_size: int
    destination: CentSharedBufferAddress
    source: CentSharedBufferAddress

    def reads(self) -> tuple[range, ...]:
        return self.source.span(self.operation_size), self.destination.span(self.operation_size)

    def latency(self, machine: Cent) -> int:
        return machine.pnm.add_cycles

    def execute(self, device: DeviceState) -> None:
        size = self.operation_size
        device.store(self.destination, device.load(self.destination, size) + device.load(self.source, size))


@dataclass(frozen=True, slots=True)
class RunRiscV(OnPnm):
    """Runs the routine at an entry point."""

    opcode, unit = CentOpcode.RISCV, "riscv"
    operation_size: int
    program_counter: int
    destination: CentSharedBufferAddress
    source: CentSharedBufferAddress

    def latency(self, machine: Cent) -> int:
        pnm, abi = machine.pnm, machine.abi
        by_entry_point = {abi.rms_scale: pnm.rms_scale_cycles, abi.reciprocal: pnm.reciprocal_cycles}
        return by_entry_point.get(self.program_counter, pnm.shuffle_cycles)

    def execute(self, device: DeviceState) -> None:
        routine = device.routines[self.program_counter]
        device.store(self.destination, routine(device.load(self.source, self.operation_size), device.constants))


class Post(CentInstruction):
    """Sends one slot to a slot of other devices."""

    __slots__ = ()
    source: CentSharedBufferAddress
    destination: CentSharedBufferAddress

    def reads(self) -> tuple[range, ...]:
        return (self.source.span(),)

    def writes(self) -> range:
        return self.destination.span()


@dataclass(frozen=True, slots=True)
class SendCxl(Post):
    """Posts one slot to another device."""

    opcode = CentOpcode.SEND_CXL
    destination_device: int
    source: CentSharedBufferAddress
    destination: CentSharedBufferAddress

    def receivers(self, sender: int, devices: int) -> tuple[int, ...]:
        return (self.destination_device,)


@dataclass(frozen=True, slots=True)
class BroadcastCxl(Post):
    """Posts one slot to each of the next `device_count` devices."""

    opcode = CentOpcode.BCAST_CXL
    device_count: int
    source: CentSharedBufferAddress
    destination: CentSharedBufferAddress

    def receivers(self, sender: int, devices: int) -> tuple[int, ...]:
        return tuple((sender + step) % devices for step in range(1, self.device_count + 1))


@dataclass(frozen=True, slots=True)
class ReceiveCxl(CentInstruction):
    """Waits for the oldest post, and writes its slot."""

    opcode = CentOpcode.RECV_CXL


BY_OPCODE: dict[str, type[CentInstruction]] = {
    member.opcode: member
    for member in list(globals().values())
    if isinstance(member, type) and issubclass(member, CentInstruction) and hasattr(member, "opcode")
}
