"""Puts a program's instructions in the order of their modelled times, and gives their operands addresses.

A SIGNAL then always stands above its WAIT (Rule D), and a full queue holds up next to nothing. There may be millions of
instructions, so they are handled as columns.
"""

from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter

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


class _Table:
    """The operands of one opcode's instructions, row after row. Addresses come last, and banks are left out."""

    def __init__(self, op: Op, number: int) -> None:
        self.op, self.number, self.addresses = op, number, tuple(op.addresses)
        self._numbers = [name for name in op.field if name not in (*op.addresses, "bank")]
        self.numbers_of = itemgetter(*self._numbers, *self._numbers[:1])  # of one name it would give no tuple
        self.values: list[int] = []

    def columns(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        names = [*self._numbers, *self._numbers[:1], *self.addresses]
        table = np.fromiter(self.values, np.int64, len(self.values)).reshape(-1, len(names))
        return dict(zip(names, table[rows].T.copy(), strict=True))


def listing(schedule: Schedule, jobs: list[Job], in_dram: _Addresses, banks: int) -> tuple[Code, np.ndarray]:
    """The code, and the layer of each instruction. `jobs` are the schedule's, by their start."""
    tables: dict[Op, _Table] = {}
    numbers: list[int] = []
    counts = np.array([_tabulate(job.drafts(), job, in_dram, tables, numbers) for job in jobs])
    halt: _Control = _LAST, Unit.CTRL, (isa.HALT, {"exit_code": 0})
    control_times, control_units, controls = zip(*_sync(schedule), *_traces(jobs), halt, strict=True)
    _tabulate(controls, jobs[0], in_dram, tables, numbers)
    times = np.r_[_times(jobs, counts) * _PHASES + _WORK, control_times]
    units = np.r_[np.repeat([job.unit for job in jobs], counts), control_units].astype(np.uint8)
    layers = np.r_[np.repeat([job.kernel.layer for job in jobs], counts), np.full(len(controls), NO_LAYER)]

    op_numbers, order, columns = np.array(numbers), times.argsort(kind="stable"), {}
    loads = op_numbers == (tables[isa.LOAD_W].number if isa.LOAD_W in tables else -1)
    bank = loads.cumsum() % banks  # each LOAD_W takes the next
    for op, table in tables.items():
        is_own = op_numbers == table.number
        pcs = np.flatnonzero(is_own[order])
        operands = table.columns(rows=is_own.cumsum()[order[pcs]] - 1) | {"bank": bank[order[pcs]]}
        columns[op] = Columns(pcs, {name: operands[name] for name in op.field})
    return Code(units[order], dict(sorted(columns.items(), key=lambda each: each[1].pcs[0]))), layers[order]


def _tabulate(
    drafts: Sequence[Draft], job: Job, in_dram: _Addresses, tables: dict[Op, _Table], numbers: list[int]
) -> int:
    """Adds each to its opcode's table, and that table's number to `numbers`. Returns how many there are."""
    on_chip = job.addresses
    for op, operands in drafts:
        table = tables.get(op) or tables.setdefault(op, _Table(op, len(tables)))
        numbers.append(table.number)
        values = table.values
        values += table.numbers_of(operands)
        for name in table.addresses:
            buffer, offset = operands[name] or (None, 0)  # 0 stands for an address that it does not use
            values.append(offset + (on_chip[buffer] if buffer in on_chip else in_dram[buffer] if buffer else 0))
    return len(drafts)


def _times(jobs: list[Job], counts: np.ndarray) -> np.ndarray:
    """A job's instructions are spread over its time. A load's many small fills all come before its long transfer."""
    firsts = counts.cumsum() - counts
    starts = np.repeat([job.start for job in jobs], counts)
    durations = np.repeat([0 if job.is_transfer else job.end - job.start for job in jobs], counts)
    times = starts + durations * (np.arange(len(starts)) - firsts.repeat(counts)) // counts.repeat(counts)
    times[firsts] = [job.early_load.time if job.early_load else job.start for job in jobs]
    return np.asarray(times)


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
