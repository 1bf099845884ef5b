"""The units beside a CENT device's Shared Buffer: exponent units, adders, reduction trees and RISC-V cores."""

from math import ceil

from archsim.config.cent import Cent
from archsim.isa.cent.instructions import OnPnm


def occupancy(instruction: OnPnm, machine: Cent) -> int:
    """Slots are read one at a time, and then a batch passes through the units and is written.

    The reduction trees keep up with the reads, so only their last batch adds time. A routine takes its slots in turn.
    """
    pnm, slots, latency = machine.pnm, instruction.operation_size, instruction.latency(machine)
    if instruction.unit == "riscv":
        return slots * latency
    slots_read = sum(map(len, instruction.reads()))
    batches = 1 if instruction.unit == "red" else ceil(slots / pnm.units)
    return slots_read * pnm.buffer_cycles + batches * (latency + pnm.buffer_cycles)


def actions(instruction: OnPnm, machine: Cent) -> dict[str, int]:
    """What costs energy, under its key in the machine's table: a RISC-V core's cycles, or another unit's slots."""
    if instruction.unit == "riscv":
        return {"riscv_cycle": occupancy(instruction, machine)}
    return {instruction.unit: instruction.operation_size}
