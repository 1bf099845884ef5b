"""Puts a program's instructions in the order of their modelled times, and gives their operands addresses.

A SIGNAL then always stands above its WAIT (Rule D), and a full queue holds up next to nothing. There may be millions of
instructions, so they are handled as columns.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np

from archsim.isa.kea1.code import Code
from archsim.isa.kea1.op import Columns, Op, Unit
from archsim.kernel.timeline import NO_LAYER
from archsim.units import instruction_set as isa
from archsim_compiler.kea1.lowering.tasks import Buffer, Draft, Job
from archsim_compiler.kea1.scheduling.schedule import Schedule

_PHASES = 5
_END, _SIGNAL, _WAIT, _BEGIN, _WORK = range(_PHASES)
"""The order of instructions that share a modelled cycle."""
_LAST = 2**62

_Control = tuple[int, Unit, Draft]
"""An instruction of no job, with its time in phases."""
_Addresses = Mapping[Buffer, int]


def listing(schedule: Schedule, jobs: list[Job], in_dram: _Addresses, banks: int) -> tuple[Code, np.ndarray]:
    """The code, and the layer of each instruction. `jobs` are the schedule's, by their start."""
    by_job = [job.drafts() for job in jobs]
    counts = np.array(list(map(len, by_job)))
    halt: _Control = _LAST, Unit.CTRL, (isa.HALT, {"exit_code": 0})
    control_times, control_units, controls = zip(*_sync(schedule), *_traces(jobs), halt, strict=True)
    times = np.r_[_times(jobs, counts) * _PHASES + _WORK, control_times]
    units = np.r_[np.repeat([job.unit for job in jobs], counts), control_units].astype(np.uint8)
    layers = np.r_[np.repeat([job.kernel.layer for job in jobs], counts), np.full(len(controls), NO_LAYER)]
    ops, operands = zip(*chain(*by_job, controls), strict=True)

    addresses = np.empty(len(jobs), object)
    addresses[:] = [_addresses(job, drafts, in_dram) for job, drafts in zip(jobs, by_job, strict=True)]
    addresses = addresses.repeat(counts)
    numbers = {op: number for number, op in enumerate(dict.fromkeys(ops))}
    op_numbers = np.fromiter(map(numbers.__getitem__, ops), np.int64, len(ops))
    bank = np.cumsum(op_numbers == numbers.get(isa.LOAD_W)) % banks  # each LOAD_W takes the next

    order, columns = times.argsort(kind="stable"), {}
    for op, number in numbers.items():
        pcs = np.flatnonzero(op_numbers[order] == number)
        rows = order[pcs]
        own = list(map(operands.__getitem__, rows.tolist()))
        known = {name: _resolved(own, name, addresses[rows]) for name in op.addresses}
        if "bank" in op.field:
            known["bank"] = bank[rows]
        columns[op] = Columns(pcs, _fields(op, own, known))
    return Code(units[order], dict(sorted(columns.items(), key=lambda each: each[1].pcs[0]))), layers[order]


def _times(jobs: list[Job], counts: np.ndarray) -> np.ndarray:
    """A job's instructions are spread over its time. A load's many small fills all come before its long transfer."""
    firsts = counts.cumsum() - counts
    starts = np.repeat([job.start for job in jobs], counts)
    durations = np.repeat([0 if job.is_transfer else job.end - job.start for job in jobs], counts)
    times = starts + durations * (np.arange(len(starts)) - firsts.repeat(counts)) // counts.repeat(counts)
    times[firsts] = [job.early_load.time if job.early_load else job.start for job in jobs]
    return np.asarray(times)


def _addresses(job: Job, drafts: list[Draft], in_dram: _Addresses) -> _Addresses:
    if not job.is_transfer:
        return job.addresses
    homes = (operands["dram_addr"][0] for _, operands in drafts)
    return job.addresses | {buffer: in_dram[buffer] for buffer in homes}


def _resolved(drafted: Sequence[dict[str, Any]], name: str, addresses: np.ndarray) -> np.ndarray:
    """An address that the instruction does not use is 0 in place of a Place."""
    places = zip(map(itemgetter(name), drafted), addresses, strict=True)
    return np.array([place and own[place[0]] + place[1] for place, own in places], np.int64)


def _fields(op: Op, drafted: Sequence[dict[str, Any]], known: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {
        name: known[name] if name in known else np.fromiter(map(itemgetter(name), drafted), np.int64, len(drafted))
        for name in op.field
    }


def _sync(schedule: Schedule) -> Iterator[_Control]:
    numbers = {units: number for number, units in enumerate(schedule.events)}
    signals = [(isa.SIGNAL, {"event": event, "inc": 1}) for event in numbers.values()]
    waits = [(isa.WAIT, {"event": event, "threshold": 1}) for event in numbers.values()]
    early_loads = {job.early_load.time for job in schedule.jobs if job.early_load}
    for producer, waiter, time in schedule.pairs:
        event, signal_time = numbers[producer.unit, waiter], producer.end
        if signal_time in early_loads and producer.unit is Unit.MXU:
            signal_time += 1  # the next LOAD_W goes first, to overlap the drain which this SIGNAL waits for
        yield signal_time * _PHASES + _SIGNAL, producer.unit, signals[event]
        yield time * _PHASES + _WAIT, waiter, waits[event]


def _traces(jobs: list[Job]) -> Iterator[_Control]:
    """A region for each layer, on the unit that does its main work."""
    by_layer: dict[int, list[Job]] = {}
    for job in jobs:
        if not job.is_transfer:
            by_layer.setdefault(job.kernel.layer, []).append(job)
    for tag, own in by_layer.items():
        unit = min(job.unit for job in own)
        on_unit = [job for job in own if job.unit is unit]
        begin, end = ((isa.TRACE, {"kind": kind, "tag": tag, "payload": 0}) for kind in (isa.BEGIN, isa.END))
        yield on_unit[0].start * _PHASES + _BEGIN, unit, begin
        yield on_unit[-1].end * _PHASES + _END, unit, end
