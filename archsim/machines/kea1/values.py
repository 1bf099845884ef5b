"""Runs KEA-1 programs for their values, and checks them for races."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from math import prod

import numpy as np

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.code import Code
from archsim.isa.kea1.fields import Space
from archsim.isa.kea1.footprints import footprints
from archsim.isa.kea1.op import Action, Op, Unit
from archsim.isa.kea1.program import Kea1Program
from archsim.isa.kea1.storage import Storage
from archsim.kernel.timeline import Timeline
from archsim.machines.kea1.core_races import races_between_cores
from archsim.machines.kea1.races import races, shared_events
from archsim.machines.kea1.unwritten import unwritten_reads
from archsim.units.semaphore import SIGNAL
from archsim.workloads.dtypes import DType

_MOST_FINDINGS = 5
_SIGNALS, _OTHER_STARTS, _DISPATCH = range(3)
"""The phases of a cycle."""


def inspect(program: Kea1Program, machine: Kea1, timeline: Timeline) -> tuple[list[str], list[str]]:
    """The program's races, and its warnings. Neither depends on the input."""
    order = _order(program, timeline)
    found: list[Iterator[str]] = []
    unwritten: list[Iterator[str]] = []
    warnings = []
    first_pc = 0
    for stream in program.streams or [program]:
        own_order = order[(first_pc <= order) & (order < first_pc + len(stream))] - first_pc
        touched = footprints(stream.code, machine)
        found.append(races(stream, touched, own_order))
        unwritten.append(unwritten_reads(stream, machine, touched, own_order))
        if shared := shared_events(stream.code):
            warnings.append(
                f"{stream.origin}: several units signal or wait on event {', '.join(map(str, shared))}, so the "
                "race check holds for this machine's timing only."
            )
        first_pc += len(stream)
    if program.streams:
        found.append(races_between_cores(program, footprints(program.code, machine), order))
    return _first_few(chain(*found), "races"), [*_first_few(chain(*unwritten), "unwritten reads"), *warnings]


def execute(
    program: Kea1Program, machine: Kea1, timeline: Timeline, values: Mapping[str, np.ndarray], rounds_once: bool = False
) -> dict[str, np.ndarray]:
    """Stage the program's tensors that `values` names, run, and return its outputs and scratch tensors."""
    touched, layout = footprints(program.code, machine), program.map.dram
    # A transfer may run past the end of the map.
    dram_bytes = int(touched.high[touched.space == Space.DRAM].max(initial=layout.total_bytes))
    dram = np.zeros(dram_bytes, np.int8)
    storages: list[Storage] = []
    for stream in program.streams or [program]:
        storage = Storage(machine, 0, rounds_once)
        storage.memories[Space.DRAM] = dram
        storages += [storage] * len(stream)
    dram[layout.const_offset : layout.const_offset + layout.const_bytes] = np.frombuffer(program.constants, np.int8)
    for tensor in program.map.tensors:
        if (name := program.endpoint(tensor).name) in values:
            data = np.ascontiguousarray(values[name]).ravel().view(np.int8)
            dram[tensor.offset : tensor.offset + len(data)] = data
    _run(program.code, _order(program, timeline), storages)
    results = {}
    for tensor in program.map.tensors:
        if tensor.kind in ("output", "scratch"):
            end = program.endpoint(tensor)
            stored = np.frombuffer(dram, DType.of(end.dtype).numpy, prod(end.shape), tensor.offset)
            results[end.name] = stored.reshape(end.shape).copy()
    return results


def _run(code: Code, order: np.ndarray, storages: Sequence[Storage]) -> None:
    """`storages` has that of each instruction's core."""
    with_effects: dict[int, tuple[Op, dict[str, int]]] = {}
    for op, columns in code.columns.items():
        if op.action in (Action.WORK, Action.TRANSFER):
            with_effects |= {pc: (op, operands) for pc, operands in columns.rows()}
    for pc in order.tolist():
        if pc in with_effects:
            op, operands = with_effects[pc]
            op.execute(operands, storages[pc])


def _order(program: Kea1Program, timeline: Timeline) -> np.ndarray:
    """The pcs as they take effect: by cycle, and within one as the hardware takes them."""
    start_cycles = timeline.order
    assert isinstance(start_cycles, np.ndarray)
    units, pcs = program.code.units, np.arange(program.entry_pc, len(program))
    phase = np.full(len(program), _OTHER_STARTS)
    phase[program.code.of(SIGNAL).pcs] = _SIGNALS
    phase[units == Unit.CTRL] = _DISPATCH
    return pcs[np.lexsort((units[pcs], phase[pcs], start_cycles[pcs]))]  # the last key counts most


def _first_few(findings: Iterator[str], what: str) -> list[str]:
    found = list(islice(findings, _MOST_FINDINGS + 1))
    return found if len(found) <= _MOST_FINDINGS else [*found[:-1], f"Further {what} are not listed."]
