"""Runs and checks KEA-1 programs: the registry's entry for values."""

from collections.abc import Iterator, Mapping
from itertools import islice
from math import prod

import numpy as np

from archsim.config.kea1 import Kea1
from archsim.isa.kea1 import table as isa
from archsim.isa.kea1.fields import Space
from archsim.isa.kea1.footprints import footprints
from archsim.isa.kea1.program import Kea1Program
from archsim.isa.kea1.table import Unit
from archsim.kernel.timeline import Timeline
from archsim.machines.kea1.core_values import Core
from archsim.machines.kea1.races import races, shared_events
from archsim.machines.kea1.unwritten import unwritten_reads

_MOST_FINDINGS = 5


def inspect(program: Kea1Program, machine: Kea1, timeline: Timeline) -> tuple[list[str], list[str]]:
    """The program's races, and its warnings. Neither depends on the input."""
    touched, order = footprints(program.code, machine), _order(program, timeline)
    warnings = _first_few(unwritten_reads(program, machine, touched, order), "unwritten reads")
    if shared := shared_events(program.code):
        warnings.append(
            f"{program.origin}: several units signal or wait on event {', '.join(map(str, shared))}, so the "
            "race check holds for this machine's timing only."
        )
    return _first_few(races(program, touched, order), "races"), warnings


def execute(
    program: Kea1Program, machine: Kea1, timeline: Timeline, values: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Stage the program's tensors that `values` names, run, and return its outputs and scratch tensors."""
    touched, layout = footprints(program.code, machine), program.map.dram
    core = Core(machine, int(touched.high[touched.space == Space.DRAM].max(initial=layout.total_bytes)))
    core.dram[layout.const_offset :][: layout.const_bytes] = np.frombuffer(program.constants, np.int8)
    for tensor in program.map.tensors:
        if (name := program.endpoint(tensor).name) in values:
            data = np.ascontiguousarray(values[name]).ravel().view(np.int8)
            core.dram[tensor.offset :][: len(data)] = data
    instructions = program.code.instructions()
    for pc in _order(program, timeline).tolist():
        _, op, operands = instructions[pc]
        if action := core.actions.get(op):
            action(operands)
    results = {}
    for tensor in program.map.tensors:
        if tensor.kind in ("output", "scratch"):
            end = program.endpoint(tensor)
            stored = np.frombuffer(core.dram, end.dtype, prod(end.shape), tensor.offset)
            results[end.name] = stored.reshape(end.shape).copy()
    return results


def _order(program: Kea1Program, timeline: Timeline) -> np.ndarray:
    """The pcs as they take effect: by cycle, and within one as the hardware takes them."""
    assert timeline.order is not None
    pcs = np.arange(program.entry_pc, len(program))
    opcodes, units = program.code.opcodes[pcs], program.code.units[pcs]
    phases = np.select([units == Unit.CTRL, opcodes == isa.SIGNAL.code], [2, 0], default=1)
    return pcs[np.lexsort((units, phases, timeline.order[pcs]))]


def _first_few(findings: Iterator[str], what: str) -> list[str]:
    found = list(islice(findings, _MOST_FINDINGS + 1))
    return found if len(found) <= _MOST_FINDINGS else [*found[:-1], f"Further {what} are not listed."]
