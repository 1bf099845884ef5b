"""The energy of what a KEA-1 program does: each action's count, times its entry in the machine's table."""

import numpy as np

from archsim.config.kea1 import INSTRUCTION_BYTES, Kea1
from archsim.isa.kea1 import table as isa
from archsim.isa.kea1.program import Kea1Program
from archsim.isa.kea1.table import Unit
from archsim.machines.kea1.accesses import ON_CHIP, Accesses


def energy(
    program: Kea1Program, machine: Kea1, accesses: Accesses, work: np.ndarray, cores: int
) -> dict[str, dict[int, float]]:
    """Joules by part and layer. Leakage depends on the whole run, so it is added later."""
    if not (table := machine.energy):
        return {}
    code, touched = program.code, accesses.table
    picojoules = {
        "MXU": work["macs"] * (code.units == Unit.MXU) * (table.mac.pj + table.pe_registers.pj),
        "DWU": work["macs"] * (code.units == Unit.DWU) * table.mac.pj,
        "VPU": np.zeros(len(code)),
    }
    scaling = table.multiply.pj + table.add.pj
    for op, sizes, each in (
        (isa.VQUANT, ("num_pixels", "channels"), scaling),
        (isa.VADD, ("num_elems",), 3 * scaling),  # both operands and the sum are rescaled
        (isa.VPOOL, ("out_h", "out_w", "channels", "kh", "kw"), table.add.pj),
    ):
        pcs, operands = code.of(op)
        picojoules["VPU"][pcs] = each * np.prod([operands[name] for name in sizes], axis=0, dtype=np.float64)
    moved_bytes = accesses.moved_bytes()
    for space in ON_CHIP:
        memory = machine.banking[space.name]
        read, write = table.pj_per_byte(memory, "read_pj"), table.pj_per_byte(memory, "write_pj")
        per_row = moved_bytes * (touched.space == space) * (touched.reads * read + touched.writes * write)
        picojoules[space.name] = np.bincount(touched.pc, per_row, len(code))
    fetch = table.pj_per_byte(machine.banking["IMEM"], "read_pj") * INSTRUCTION_BYTES
    picojoules["IMEM"] = np.full(len(code), fetch)
    per_bit = getattr(table.dram_pj_per_bit, machine.dram.model)
    picojoules["DRAM"] = 8 * per_bit * (work["read_bytes"] + work["written_bytes"])
    layers, inverse = np.unique(work["layer"], return_inverse=True)
    ran = (work["start"] >= 0) * cores * 1e-12
    return {
        part: dict(zip(layers.tolist(), np.bincount(inverse, amounts * ran).tolist(), strict=True))
        for part, amounts in picojoules.items()
    }
