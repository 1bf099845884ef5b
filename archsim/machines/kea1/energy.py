"""The energy of a KEA-1 program. An instruction's definition gives that of its unit, and its footprint the rest."""

from collections.abc import Sequence

import numpy as np

from archsim.config.kea1 import INSTRUCTION_BYTES, Kea1
from archsim.isa.kea1.code import Code
from archsim.isa.kea1.fields import ON_CHIP
from archsim.isa.kea1.footprints import footprints
from archsim.machines.kea1.core import COMPUTE_UNITS
from archsim.units.steps import Route, routes


def energy(code: Code, machine: Kea1, of_cores: Sequence[np.ndarray]) -> dict[str, dict[int, float]]:
    """Joules by part and layer, from each instruction's span. Leakage depends on the whole run, and comes later."""
    if not (table := machine.energy):
        return {}
    work, cores = of_cores[0], len(of_cores)
    logic = np.zeros(len(code))
    for op, (pcs, operands) in code.columns.items():
        logic[pcs] = op.picojoules(operands, work["macs"][pcs], table)
    picojoules = {unit.name: logic * (code.units == unit) for unit in COMPUTE_UNITS}

    touched = footprints(code, machine)
    moved_bytes = touched.moved_bytes
    for space in ON_CHIP:
        memory = machine.banking["SPM" if machine.spm else space.name]
        read, write = table.pj_per_byte(memory, "read_pj"), table.pj_per_byte(memory, "write_pj")
        by_touch = moved_bytes * (touched.space == space) * (touched.reads * read + touched.writes * write)
        picojoules[space.name] = np.bincount(touched.pc, by_touch, len(code))
        for op, (pcs, operands) in code.columns.items():
            for again in op.revisits(operands, machine):
                if again.space is space:
                    picojoules[space.name][pcs] += again.read_bytes * read + again.written_bytes * write
    if machine.spm:
        picojoules["SPM"] = np.sum([picojoules.pop(space.name) for space in ON_CHIP], axis=0)
    if shared := machine.shared_banking:
        read, write = table.pj_per_byte(shared, "read_pj"), table.pj_per_byte(shared, "write_pj")
        route, (loaded, stored) = routes(code), touched.dram_bytes(len(code))
        of_broadcast = (write + (cores - 1) * read) / cores
        picojoules["shared memory"] = (route == Route.SHARED) * (loaded * read + stored * write)
        picojoules["shared memory"] += (route == Route.BROADCAST) * loaded * of_broadcast
    fetch = table.pj_per_byte(machine.banking["IMEM"], "read_pj") * INSTRUCTION_BYTES
    picojoules["IMEM"] = np.full(len(code), fetch)
    per_bit = getattr(table.dram_pj_per_bit, machine.dram.model)
    picojoules["DRAM"] = 8 * per_bit * (sum(each["read_bytes"] for each in of_cores) / cores + work["written_bytes"])

    times_run = (work["start"] >= 0) * cores  # none, for an instruction above the entry
    to_joules = times_run * 1e-12
    layers, layer_index = np.unique(work["layer"], return_inverse=True)
    return {
        part: dict(zip(layers.tolist(), np.bincount(layer_index, amounts * to_joules).tolist(), strict=True))
        for part, amounts in picojoules.items()
    }
