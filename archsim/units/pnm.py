"""The units beside a CENT device's Shared Buffer, and how long an instruction holds them."""

from math import ceil

from archsim.config.cent import Cent
from archsim.isa.cent import instructions as isa

OnPnm = isa.Exponent | isa.Reduction | isa.Accumulate | isa.RunRiscV


def occupancy(kind: type, slots: int, machine: Cent, routine: str = "") -> int:
    """Slots are read one at a time, and then a batch passes through the units and is written."""
    pnm = machine.pnm
    reads, batches = slots * pnm.buffer_cycles, ceil(slots / pnm.units)
    if kind is isa.Exponent:
        return reads + batches * (pnm.exp_cycles + pnm.buffer_cycles)
    if kind is isa.Accumulate:
        return 2 * reads + batches * (pnm.add_cycles + pnm.buffer_cycles)
    if kind is isa.Reduction:
        return reads + pnm.add_cycles + pnm.buffer_cycles
    each = {"rms_scale": pnm.rms_scale_cycles, "reciprocal": pnm.reciprocal_cycles}
    return slots * each.get(routine, pnm.shuffle_cycles)
