"""Lays out DRAM, and writes each program's instructions in the order of their modelled times.

A SIGNAL then always stands above its WAIT (Rule D), and a full queue holds up next to nothing.
"""

import re
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, Protocol

from archsim.config.kea1 import MOST_DRAM_BYTES, Kea1
from archsim.errors import CompileError
from archsim.isa.kea1.code import Code
from archsim.isa.kea1.fields import Space
from archsim.isa.kea1.memory_map import MOST_NAME_BYTES, DramLayout, DramTensor, MemoryMap, Symbol, stored_name
from archsim.isa.kea1.op import Op, Unit
from archsim.isa.kea1.program import Kea1Program
from archsim.kernel.timeline import NO_LAYER
from archsim.plan import endpoints
from archsim.units import instruction_set as isa
from archsim.workloads.graph import Graph
from archsim_compiler.kea1.geometry import round_up
from archsim_compiler.kea1.lowering.tasks import Buffer, Job, Owner
from archsim_compiler.kea1.scheduling.schedule import Schedule

_ALIGNMENT = 64
_PHASES = 5
_END, _SIGNAL, _WAIT, _BEGIN, _WORK = range(_PHASES)
"""The order of instructions that share a modelled cycle."""

_Line = tuple[int, int, tuple[int, Op, dict[str, int]]]
"""When it comes, counted in phases; its layer; and the instruction. A plain tuple, since there are millions."""
_WHEN = itemgetter(0)


class Segment(Protocol):
    """Kernels that run with no host step among them."""

    @property
    def graph(self) -> Graph: ...

    @property
    def kernels(self) -> Sequence[Owner]: ...

    @property
    def inputs(self) -> Collection[str]: ...

    @property
    def outputs(self) -> Collection[str]: ...


class _Region:
    """Part of DRAM, filled from its start as buffers first appear."""

    def __init__(self, start: int) -> None:
        self.start = self.end = round_up(start, _ALIGNMENT)
        self.addresses: dict[Buffer, int] = {}

    def place(self, buffer: Buffer) -> int:
        if buffer not in self.addresses:
            self.addresses[buffer] = self.end
            self.end = round_up(self.end + buffer.size, _ALIGNMENT)
        return self.addresses[buffer]


def emit(segment: Segment, ends: dict[str, Buffer], schedules: Sequence[Schedule], machine: Kea1) -> list[Kea1Program]:
    """All programs of a segment share their inputs, outputs and scratch. Only the constants differ."""
    io = _Region(0)
    for buffer in ends.values():
        io.place(buffer)
    scratch = _Region(io.end)
    for job in (job for each in schedules for job in each.jobs if job.is_transfer):
        for _, operands in job.drafts():
            buffer, _ = operands["dram_addr"]
            if not buffer.make_data and buffer not in io.addresses:
                scratch.place(buffer)
    tensors, long_names = _tensors(segment, {name: io.addresses[buffer] for name, buffer in ends.items()})
    if len(schedules) > 1 and scratch.addresses:
        carried: dict[str, Any] = {"offset": scratch.start, "size_bytes": scratch.end - scratch.start, "dtype": "int8"}
        tensors.append(DramTensor(name=f"archsim/scratch.{segment.kernels[0].layer}", kind="scratch", **carried))
    notes = {"array": (machine.mxu.rows, machine.mxu.cols), "long_names": long_names}
    return [_program(each, io, scratch, tensors, machine).annotated(**notes) for each in schedules]


def _tensors(segment: Segment, offsets: dict[str, int]) -> tuple[list[DramTensor], dict[str, str]]:
    tensors, long_names = [], {}
    for kind, names in (("input", segment.inputs), ("output", list(segment.outputs))):
        for index, end in enumerate(endpoints(segment.graph, names)):
            name = end.name
            if len(name.encode()) > MOST_NAME_BYTES or not name.isprintable():
                name = f"{_identifier(name)[-32:]}.{zlib.crc32(name.encode()):08x}"
                long_names[name] = end.name
            tensor = {
                "name": name, "kind": kind, "index": index, "offset": offsets[end.name],
                "dtype": stored_name(end.dtype), "size_bytes": segment.graph.tensors[end.name].nbytes,
                "shape": end.shape, "layout": "NHWC" if len(end.shape) == 4 else "FLAT",
                "scale": end.scale or 0.0, "zero_point": end.zero_point,
            }  # fmt: skip
            tensors.append(DramTensor.model_validate(tensor))
    return tensors, long_names


def _identifier(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_./]", "_", name)


def _program(
    schedule: Schedule, io: _Region, scratch: _Region, tensors: list[DramTensor], machine: Kea1
) -> Kea1Program:
    constants = _Region(scratch.end)
    jobs = sorted(schedule.jobs, key=lambda job: job.start)
    work = _work(jobs, io.addresses | scratch.addresses, constants, machine.mxu.banks)
    lines = sorted([*work, *_sync(schedule), *_traces(jobs)], key=_WHEN)
    regions = {job.kernel.layer: job.kernel.name for job in jobs if not job.is_transfer}
    halt = (Unit.CTRL, isa.HALT, {"exit_code": 0})
    if constants.end > MOST_DRAM_BYTES:
        raise CompileError(
            f"A program needs {constants.end:,} bytes of DRAM, more than a map can hold. Make the model smaller."
        )
    code = Code.from_instructions([*(instruction for _, _, instruction in lines), halt])

    def make_constants() -> bytes:
        blobs = (buffer.make_data() for buffer in constants.addresses if buffer.make_data)
        return b"".join(blob.ljust(round_up(len(blob), _ALIGNMENT), b"\0") for blob in blobs)

    event_names = dict(enumerate(f"{producer.name} to {waiter.name}" for producer, waiter in schedule.events))
    program = Kea1Program(code, _map(io, scratch, constants, tensors), make_constants, event_names, regions)
    layers = [*(layer for _, layer, _ in lines), NO_LAYER]
    return program.annotated(layer_runs=[(layer, len(list(run))) for layer, run in groupby(layers)])


def _work(jobs: list[Job], fixed: dict[Buffer, int], constants: _Region, banks: int) -> Iterator[_Line]:
    """The jobs' drafts, with addresses. Each LOAD_W takes the next bank."""
    bank = 0
    for job in jobs:
        drafts = job.drafts()
        # A load's many small fills come before its one long transfer, so they cannot be spread evenly.
        duration = 0 if job.is_transfer else job.end - job.start
        for index, (op, drafted) in enumerate(drafts):
            operands = drafted.copy()
            for name in op.addresses:
                if place := operands[name]:
                    buffer, offset = place
                    if buffer.space is Space.DRAM:
                        operands[name] = offset + (constants.place(buffer) if buffer.make_data else fixed[buffer])
                    else:
                        operands[name] = offset + job.addresses[buffer]
            if job.unit is Unit.MXU:
                if op is isa.LOAD_W:
                    bank = (bank + 1) % banks
                operands["bank"] = bank
            time = job.start + duration * index // len(drafts)
            if index == 0 and job.early_load:
                time = job.early_load.time
            yield time * _PHASES + _WORK, job.kernel.layer, (job.unit, op, operands)


def _sync(schedule: Schedule) -> Iterator[_Line]:
    numbers = {units: number for number, units in enumerate(schedule.events)}
    early_loads = {job.early_load.time for job in schedule.jobs if job.early_load}
    for producer, waiter, time in schedule.pairs:
        event, signal_time = numbers[producer.unit, waiter], producer.end
        if producer.unit is Unit.MXU and producer.end in early_loads:
            signal_time += 1  # the next LOAD_W goes first, to overlap the drain which this SIGNAL waits for
        yield signal_time * _PHASES + _SIGNAL, NO_LAYER, (producer.unit, isa.SIGNAL, {"event": event, "inc": 1})
        yield time * _PHASES + _WAIT, NO_LAYER, (waiter, isa.WAIT, {"event": event, "threshold": 1})


def _traces(jobs: list[Job]) -> Iterator[_Line]:
    """A region for each layer, on the unit that does its main work."""
    by_layer: dict[int, list[Job]] = {}
    for job in jobs:
        if not job.is_transfer:
            by_layer.setdefault(job.kernel.layer, []).append(job)
    for tag, own in by_layer.items():
        unit = min(job.unit for job in own)
        on_unit = [job for job in own if job.unit is unit]
        begin, end = ((unit, isa.TRACE, {"kind": kind, "tag": tag, "payload": 0}) for kind in (isa.BEGIN, isa.END))
        yield on_unit[0].start * _PHASES + _BEGIN, NO_LAYER, begin
        yield on_unit[-1].end * _PHASES + _END, NO_LAYER, end


def _map(io: _Region, scratch: _Region, constants: _Region, tensors: list[DramTensor]) -> MemoryMap:
    regions = {"io": io, "scratch": scratch, "const": constants}
    extents = {f"{name}_offset": region.start for name, region in regions.items()}
    extents |= {f"{name}_bytes": region.end - region.start for name, region in regions.items()}
    counts: Counter[str] = Counter()
    symbols = []
    for kind in ("scratch", "const"):
        for buffer, offset in regions[kind].addresses.items():
            stem = f"{kind}/{_identifier(buffer.name)}"
            symbols.append(Symbol(name=f"{stem}/{counts[stem]}", offset=offset, size=buffer.size))
            counts[stem] += 1
    return MemoryMap(
        dram=DramLayout(total_bytes=constants.end, **extents), symbols=tuple(symbols), tensors=tuple(tensors)
    )
