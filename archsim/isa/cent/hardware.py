"""One device's geometry, and the check of an instruction against it."""

from collections.abc import Collection
from dataclasses import dataclass, fields
from typing import Any

from archsim.config.cent import BANKS_PER_GROUP, Cent
from archsim.errors import CallError, InputError
from archsim.isa.cent import instructions as isa
from archsim.isa.cent.instructions import CentInstruction, require_type, require_whole

ROUTINES = ("rms_scale", "reciprocal", "rotate_pairs", "subtract_max")
_MOST_CHANNELS = 32


@dataclass(frozen=True)
class CentHardwareSpec:
    num_channels: int
    num_banks: int
    dram_rows: int
    dram_columns: int
    burst_length: int
    accumulator_slots_per_bank: int
    sigmoid_activation_function_id: int
    shared_buffer_slots: int = 2048
    entry_points: tuple[int, ...] = (256, 512, 768, 1024)
    """Of rms_scale, reciprocal, rotate_pairs and subtract_max. They are our assumption."""

    def __post_init__(self) -> None:
        for name in (each.name for each in fields(self)[:-1]):
            require_whole(name, getattr(self, name), int(name != "sigmoid_activation_function_id"))
        if self.num_channels > _MOST_CHANNELS:
            raise InputError(f"num_channels is {self.num_channels}, but a mask has {_MOST_CHANNELS} bits")
        if self.num_banks % BANKS_PER_GROUP:
            raise InputError(f"num_banks must be a multiple of {BANKS_PER_GROUP}")
        if self.dram_columns % self.burst_length:
            raise InputError("burst_length must divide dram_columns")
        require_type("entry_points", self.entry_points, Collection)
        for entry_point in self.entry_points:
            require_whole("an entry point", entry_point, 0)
        if len(set(self.entry_points)) != len(ROUTINES):
            raise InputError(f"entry_points must have {len(ROUTINES)} different numbers")


def hardware_of(machine: Cent) -> CentHardwareSpec:
    device, entry_points = machine.device, tuple(getattr(machine.abi, name) for name in ROUTINES)
    return CentHardwareSpec(
        device.channels, device.banks, device.rows, device.columns, device.banks, device.registers,
        machine.abi.sigmoid, device.shared_buffer_slots, entry_points,
    )  # fmt: skip


def check(instruction: Any, hardware: CentHardwareSpec) -> None:
    """Raises InputError if an operand does not exist on this hardware."""
    if not isinstance(instruction, CentInstruction) or type(instruction) not in isa.BY_OPCODE.values():
        raise CallError(f"{type(instruction).__name__} is not a CENT instruction")
    size = getattr(instruction, "operation_size", 1)
    operands = instruction.operands
    if address := operands.pop("address", None):
        operands |= {name: getattr(address, name) for name in address.__match_args__}
    for name, value in operands.items():
        match name:
            case "channels":
                _below("channel", value.channels[-1], hardware.num_channels)
            case "channel":
                _below(name, value, hardware.num_channels)
            case "bank":
                _below(name, value, hardware.num_banks)
            case "row":
                _below(name, value, hardware.dram_rows)
            case "accumulation_register":
                _below("register", value, hardware.accumulator_slots_per_bank)
            case "column" if isinstance(instruction, isa.WriteAllBanks):
                _below(name, value, hardware.dram_columns)
            case "column":
                if value % hardware.burst_length:
                    raise InputError(f"column {value} is not a multiple of the burst, {hardware.burst_length}")
                _below(name, value + size * hardware.burst_length - 1, hardware.dram_columns)
            case "source" | "destination":
                slots = len(instruction.channels.channels) if isinstance(instruction, isa.ReadMac) else size
                _below("slot", value.slot + slots - 1, hardware.shared_buffer_slots)
            case "activation_function_id" if value != hardware.sigmoid_activation_function_id:
                raise InputError(f"AFid {value} is unknown: the sigmoid is {hardware.sigmoid_activation_function_id}")
            case "program_counter" if value not in hardware.entry_points:
                raise InputError(f"PC {value} is not one of the entry points, {hardware.entry_points}")


def _below(name: str, last: int, count: int) -> None:
    if last >= count:
        raise InputError(f"it reaches {name} {last}, and the last is {count - 1}")
