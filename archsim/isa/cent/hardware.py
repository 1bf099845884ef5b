"""One device's geometry, as vLLM-CENT names it."""

from collections.abc import Collection
from dataclasses import dataclass, fields

from archsim.config.cent import BANKS_PER_GROUP, Cent
from archsim.errors import InputError
from archsim.isa.cent.operands import require_type, require_whole
from archsim.isa.cent.records import MASK_BITS
from archsim.isa.cent.routines import ROUTINES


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
        for name in (field.name for field in fields(self) if field.name != "entry_points"):
            require_whole(name, getattr(self, name), least=0 if name == "sigmoid_activation_function_id" else 1)
        if self.num_channels > MASK_BITS:
            raise InputError(f"num_channels is {self.num_channels}, but a mask has {MASK_BITS} bits")
        if self.num_banks % BANKS_PER_GROUP:
            raise InputError(f"num_banks must be a multiple of {BANKS_PER_GROUP}")
        if self.dram_columns % self.burst_length:
            raise InputError("burst_length must divide dram_columns")
        require_type("entry_points", self.entry_points, Collection)
        for entry_point in self.entry_points:
            require_whole("an entry point", entry_point, 0)
        if len(set(self.entry_points)) != len(ROUTINES):
            raise InputError(f"entry_points must have {len(ROUTINES)} different numbers")

    def entry_point(self, routine: str) -> int:
        return self.entry_points[list(ROUTINES).index(routine)]


def hardware_of(machine: Cent) -> CentHardwareSpec:
    device = machine.device
    return CentHardwareSpec(
        num_channels=device.channels,
        num_banks=device.banks,
        dram_rows=device.rows,
        dram_columns=device.columns,
        burst_length=device.banks,
        accumulator_slots_per_bank=device.registers,
        sigmoid_activation_function_id=machine.abi.sigmoid,
        shared_buffer_slots=device.shared_buffer_slots,
        entry_points=tuple(getattr(machine.abi, name) for name in ROUTINES),
    )
