"""What a schedule moves through DRAM beyond what its mappings ask for, when memory is short."""

from collections.abc import Sequence
from typing import NamedTuple

from archsim.config.kea1 import Kea1
from archsim.units import instruction_set as isa
from archsim_compiler.kea1.lowering.moves import PADDING
from archsim_compiler.kea1.lowering.tasks import Place
from archsim_compiler.kea1.scheduling.residency import SPILL
from archsim_compiler.kea1.scheduling.schedule import Schedule


class Movements(NamedTuple):
    """Each is a set of layers."""

    load_constants: set[int]
    reload_constants: set[int]
    spill: set[int]
    fetch_spills: set[int]

    def on_chip(self, layer: int, keeps_input: bool, keeps_output: bool) -> str:
        """What stays there, of a layer whose mapping keeps its input or its output."""
        kept = []
        if keeps_input:
            kept.append("part of the input" if layer in self.fetch_spills else "input")
        if layer in self.load_constants and layer not in self.reload_constants:
            kept.append("weights")
        if keeps_output:
            kept.append("part of the output" if layer in self.spill else "output")
        return ", ".join(kept) or "nothing"


def movements(schedules: Sequence[Schedule], machine: Kea1) -> Movements:
    _, store = isa.load_and_store(machine)
    found, loaded = Movements(set(), set(), set(), set()), set[tuple[int, Place]]()
    for job in (job for each in schedules for job in each.jobs if job.is_transfer):
        (op, operands), layer = job.drafts()[-1], job.kernel.layer  # any fills come first
        home, _ = operands["dram_addr"]
        if home.name == SPILL:
            (found.spill if op is store else found.fetch_spills).add(layer)
        elif home.make_data and home.name != PADDING:
            load = layer, operands["dram_addr"]
            (found.reload_constants if load in loaded else found.load_constants).add(layer)
            loaded.add(load)
    return found
