"""The 18 instructions. `operation_size` counts bursts or slots, and `column` counts values."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from numbers import Integral
from typing import Any, ClassVar

from archsim.errors import CallError, InputError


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


def require_whole(name: str, value: object, least: int) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise InputError(f"{name} is {value!r}, but must be a whole number of at least {least}")


def require_type(name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise CallError(f"{name} is {value!r:.60}, but must be of the type {kind.__name__}")


@dataclass(frozen=True, slots=True)
class CentChannelSet:
    channels: tuple[int, ...]
    mask: int = field(init=False, repr=False, compare=False)
    """Bit n is channel n."""

    def __post_init__(self) -> None:
        require_type("channels", self.channels, Iterable)
        channels = tuple(self.channels)
        for channel in channels:
            require_whole("a channel", channel, 0)
        if not channels or len(set(channels)) < len(channels):
            raise InputError("a set of channels must have at least one, and none twice")
        object.__setattr__(self, "channels", tuple(sorted(channels)))
        object.__setattr__(self, "mask", sum(1 << int(channel) for channel in channels))


@dataclass(frozen=True, slots=True)
class _Checked:
    def __post_init__(self) -> None:
        for name in self.__dataclass_fields__:
            value, kind = getattr(self, name), OPERAND_TYPES.get(name)
            if kind and not isinstance(value, kind):
                raise InputError(f"{name} is {value!r}, but must be a {kind.__name__}")
            if not kind and name != "opcode" and (type(value) is not int or value < 1):
                require_whole(name, value, int(name in ("operation_size", "device_count")))


@dataclass(frozen=True, slots=True)
class CentMemoryAddress(_Checked):
    channel: int
    bank: int
    row: int
    column: int


@dataclass(frozen=True, slots=True)
class CentSharedBufferAddress(_Checked):
    slot: int


OPERAND_TYPES: dict[str, type] = {
    "channels": CentChannelSet,
    "address": CentMemoryAddress,
    "source": CentSharedBufferAddress,
    "destination": CentSharedBufferAddress,
}


@dataclass(frozen=True, slots=True)
class CentInstruction(_Checked):
    opcode: ClassVar[CentOpcode]

    @property
    def operands(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__ if name != "opcode"}


@dataclass(frozen=True, slots=True)
class MacAllBanks(CentInstruction):
    """Adds, in every bank, the dot product of its row and the Global Buffer to a register."""

    opcode = CentOpcode.MAC_ABK
    channels: CentChannelSet
    operation_size: int
    row: int
    column: int
    accumulation_register: int


@dataclass(frozen=True, slots=True)
class ElementwiseMultiply(CentInstruction):
    """In each bank group, the third bank becomes the product of the first two."""

    opcode = CentOpcode.EW_MUL
    channels: CentChannelSet
    operation_size: int
    row: int
    column: int


@dataclass(frozen=True, slots=True)
class ApplyActivation(CentInstruction):
    """Applies a function to a register of every bank, in place."""

    opcode = CentOpcode.AF
    channels: CentChannelSet
    activation_function_id: int
    accumulation_register: int


@dataclass(frozen=True, slots=True)
class Exponent(CentInstruction):
    """The exponential of each lane."""

    opcode = CentOpcode.EXP
    operation_size: int
    destination: CentSharedBufferAddress
    source: CentSharedBufferAddress


@dataclass(frozen=True, slots=True)
class Reduction(CentInstruction):
    """The sum of each slot, in its first lane."""

    opcode = CentOpcode.RED
    operation_size: int
    destination: CentSharedBufferAddress
    source: CentSharedBufferAddress


@dataclass(frozen=True, slots=True)
class Accumulate(CentInstruction):
    """Adds the source to the destination."""

    opcode = CentOpcode.ACC
    operation_size: int
    destination: CentSharedBufferAddress
    source: CentSharedBufferAddress


@dataclass(frozen=True, slots=True)
class RunRiscV(CentInstruction):
    """Runs the routine at an entry point."""

    opcode = CentOpcode.RISCV
    operation_size: int
    program_counter: int
    destination: CentSharedBufferAddress
    source: CentSharedBufferAddress


@dataclass(frozen=True, slots=True)
class SendCxl(CentInstruction):
    """Posts one slot to another device."""

    opcode = CentOpcode.SEND_CXL
    destination_device: int
    source: CentSharedBufferAddress
    destination: CentSharedBufferAddress


@dataclass(frozen=True, slots=True)
class ReceiveCxl(CentInstruction):
    """Waits for the oldest post, and writes its slot."""

    opcode = CentOpcode.RECV_CXL


@dataclass(frozen=True, slots=True)
class BroadcastCxl(CentInstruction):
    """Posts one slot to each of the next `device_count` devices."""

    opcode = CentOpcode.BCAST_CXL
    device_count: int
    source: CentSharedBufferAddress
    destination: CentSharedBufferAddress


@dataclass(frozen=True, slots=True)
class WriteSingleBank(CentInstruction):
    """Copies slots to a row."""

    opcode = CentOpcode.WR_SBK
    address: CentMemoryAddress
    operation_size: int
    source: CentSharedBufferAddress


@dataclass(frozen=True, slots=True)
class ReadSingleBank(CentInstruction):
    """Copies from a row to slots."""

    opcode = CentOpcode.RD_SBK
    address: CentMemoryAddress
    operation_size: int
    destination: CentSharedBufferAddress


@dataclass(frozen=True, slots=True)
class WriteAllBanks(CentInstruction):
    """Gives each bank one lane of a slot."""

    opcode = CentOpcode.WR_ABK
    channel: int
    row: int
    column: int
    source: CentSharedBufferAddress
    accumulation_register: int


@dataclass(frozen=True, slots=True)
class CopyBankToGlobalBuffer(CentInstruction):
    """By default from the bank that EW_MUL writes."""

    opcode = CentOpcode.COPY_BKGB
    channels: CentChannelSet
    operation_size: int
    row: int
    column: int
    bank: int = 2


@dataclass(frozen=True, slots=True)
class CopyGlobalBufferToBank(CentInstruction):
    """By default to a bank that EW_MUL reads."""

    opcode = CentOpcode.COPY_GBBK
    channels: CentChannelSet
    operation_size: int
    row: int
    column: int
    bank: int = 1


@dataclass(frozen=True, slots=True)
class WriteBias(CentInstruction):
    """Sets all registers of each bank to one lane of a slot."""

    opcode = CentOpcode.WR_BIAS
    channels: CentChannelSet
    source: CentSharedBufferAddress


@dataclass(frozen=True, slots=True)
class ReadMac(CentInstruction):
    """Reads a register of every bank, into one slot for each channel."""

    opcode = CentOpcode.RD_MAC
    channels: CentChannelSet
    destination: CentSharedBufferAddress
    accumulation_register: int


@dataclass(frozen=True, slots=True)
class WriteGlobalBuffer(CentInstruction):
    """Copies slots to the Global Buffer of each channel."""

    opcode = CentOpcode.WR_GB
    channels: CentChannelSet
    operation_size: int
    column: int
    source: CentSharedBufferAddress


BY_OPCODE: dict[str, type[CentInstruction]] = {
    each.opcode: each
    for each in (
        MacAllBanks,
        ElementwiseMultiply,
        ApplyActivation,
        Exponent,
        Reduction,
        Accumulate,
        RunRiscV,
        SendCxl,
        ReceiveCxl,
        BroadcastCxl,
        WriteSingleBank,
        ReadSingleBank,
        WriteAllBanks,
        CopyBankToGlobalBuffer,
        CopyGlobalBufferToBank,
        WriteBias,
        ReadMac,
        WriteGlobalBuffer,
    )
}
