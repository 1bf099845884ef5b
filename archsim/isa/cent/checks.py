"""Whether an instruction's operands exist on a device."""

from typing import Any

from archsim.errors import CallError, InputError
from archsim.isa.cent.hardware import CentHardwareSpec
from archsim.isa.cent.instructions import BY_OPCODE, CentInstruction

_KNOWN = frozenset(BY_OPCODE.values())


def check(instruction: CentInstruction, hardware: CentHardwareSpec) -> None:
    """Raises InputError if an operand does not exist on this hardware."""
    if type(instruction) not in _KNOWN:
        raise CallError(f"{type(instruction).__name__} is not a CENT instruction")
    operands: dict[str, Any] = instruction.operands
    if address := operands.pop("address", None):
        operands |= {"channel": address.channel, "bank": address.bank, "row": address.row, "column": address.column}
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
            case "column" if instruction.moves_whole_bursts:
                if value % hardware.burst_length:
                    raise InputError(f"column {value} is not a multiple of the burst, {hardware.burst_length}")
                _below(name, value + operands["operation_size"] * hardware.burst_length - 1, hardware.dram_columns)
            case "column":
                _below(name, value, hardware.dram_columns)
            case "activation_function_id" if value != hardware.sigmoid_activation_function_id:
                raise InputError(f"AFid {value} is unknown: the sigmoid is {hardware.sigmoid_activation_function_id}")
            case "program_counter" if value not in hardware.entry_points:
                raise InputError(f"PC {value} is not one of the entry points, {hardware.entry_points}")
    for slots in (instruction.writes(), *instruction.reads()):
        _below("slot", slots.stop - 1, hardware.shared_buffer_slots)


def _below(name: str, last: int, count: int) -> None:
    if last >= count:
        raise InputError(f"it reaches {name} {last}, and the last is {count - 1}")
