"""Pass 7: lay out DRAM, and write each program's instructions in the order of their modelled times.

A SIGNAL then always stands above its WAIT (Rule D), and a full queue holds up next to nothing.
"""

import re
import zlib
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from archsim.config.kea1 import Kea1
from archsim.errors import CompileError
from archsim.isa.kea1.code import Code
from archsim.isa.kea1.fields import Address, Space
from archsim.isa.kea1.memory_map import MOST_NAME_BYTES, DramLayout, DramTensor, MemoryMap, Symbol
from archsim.isa.kea1.op import Op, Unit
from archsim.isa.kea1.program import Kea1Program
from archsim.kernel.timeline import NO_LAYER
from archsim.plan import endpoints
from archsim.units import instruction_set as isa
from archsim_compiler.kea1.geometry import round_up
from archsim_compiler.kea1.kernels import Segment
from archsim_compiler.kea1.lowering.tasks import Buffer, Job
from archsim_compiler.kea1.scheduling.residency import NoRoomError
from archsim_compiler.kea1.scheduling.semaphores import Pair

_ALIGNMENT = 64
_ADDRESSES = {op: [field.name for field in op.fields if isinstance(field, Address)] for op in isa.OPS}
# The order of instructions that share a modelled cycle.
_END, _SIGNAL, _WAIT, _BEGIN, _WORK = range(5)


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


def length(jobs: Sequence[Job], pairs: Sequence[Pair]) -> int:
    """With two TRACEs for each layer, and the HALT."""
    return (
        sum(job.count for job in jobs)
        + 2 * len(pairs)
        + 2 * len({job.layer for job in jobs if job.unit <= Unit.VPU})
        + 1
    )


def emit(
    segment: Segment, ends: dict[str, Buffer], programs: Sequence[tuple[list[Job], list[Pair]]], machine: Kea1
) -> list[Kea1Program]:
    """All programs of a segment share their inputs, outputs and scratch. Only the constants differ."""
    io = _Region(0)
    for buffer in ends.values():
        io.place(buffer)
    scratch = _Region(io.end)
    for job in (job for jobs, _ in programs for job in jobs if job.unit >= Unit.DMA0):
        for _, operands in job.drafts():
            if not (buffer := operands["dram_addr"][0]).make_data and buffer not in io.addresses:
                scratch.place(buffer)
    tensors, long_names = _tensors(segment, {name: io.addresses[buffer] for name, buffer in ends.items()})
    if len(programs) > 1 and scratch.addresses:
        carried: dict[str, Any] = {"offset": scratch.start, "size_bytes": scratch.end - scratch.start, "dtype": "int8"}
        tensors.append(DramTensor(name=f"archsim/scratch.{segment.layers[0].row}", kind="scratch", **carried))
    notes = {"array": (machine.mxu.rows, machine.mxu.cols), "long_names": long_names}
    return [_program(jobs, pairs, io, scratch, tensors, machine).annotated(**notes) for jobs, pairs in programs]


def _tensors(segment: Segment, offsets: dict[str, int]) -> tuple[list[DramTensor], dict[str, str]]:
    tensors, long_names = [], {}
    for kind, names in (("input", segment.inputs), ("output", list(segment.outputs))):
        for index, end in enumerate(endpoints(segment.graph, names)):
            name = end.name
            if len(name.encode()) > MOST_NAME_BYTES or not name.isprintable():
                name = f"{_identifier(name)[-32:]}.{zlib.crc32(name.encode()):08x}"
                long_names[name] = end.name
            tensor = {
                "name": name, "kind": kind, "index": index, "offset": offsets[end.name], "dtype": end.dtype,
                "size_bytes": segment.graph.tensors[end.name].size, "shape": end.shape,
                "layout": "NHWC" if len(end.shape) == 4 else "FLAT",
                "scale": end.scale or 0.0, "zero_point": end.zero_point,
            }  # fmt: skip
            tensors.append(DramTensor.model_validate(tensor))
    return tensors, long_names


def _identifier(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_./]", "_", name)


def _program(
    jobs: list[Job], pairs: list[Pair], io: _Region, scratch: _Region, tensors: list[DramTensor], machine: Kea1
) -> Kea1Program:
    constants, fixed = _Region(scratch.end), io.addresses | scratch.addresses
    jobs = sorted(jobs, key=lambda job: job.start)
    instructions: list[tuple[int, Op, dict[str, Any]]] = []
    keys: list[tuple[int, int, int]] = []  # time, order within it, layer
    bank = 0
    for job in jobs:
        drafts, addresses = job.drafts(), job.addresses
        # A load's many small fills come before its one long transfer, so they cannot be spread evenly.
        duration = job.end - job.start if job.unit <= Unit.VPU else 0
        for index, (op, operands) in enumerate(drafts):
            operands = operands.copy()
            for name in _ADDRESSES[op]:
                if place := operands[name]:
                    buffer, offset = place
                    if buffer.space is Space.DRAM:
                        operands[name] = offset + (constants.place(buffer) if buffer.make_data else fixed[buffer])
                    else:
                        operands[name] = offset + addresses[buffer]
            if job.unit is Unit.MXU:
                bank = (bank + (op is isa.LOAD_W)) % machine.mxu.banks
                operands["bank"] = bank
            time = job.start + duration * index // len(drafts) if index or not job.early_load else job.early_load[0]
            instructions.append((job.unit, op, operands))
            keys.append((time, _WORK, job.layer.row))

    events = sorted({(pair.producer.unit, pair.waiter) for pair in pairs})
    regions = {job.layer.row: job.layer.name for job in jobs if job.unit <= Unit.VPU}
    for time, order, instruction in (*_sync(jobs, pairs, events), *_traces(jobs)):
        instructions.append(instruction)
        keys.append((time, order, NO_LAYER))
    times, orders, layers = np.array(keys, np.int64).reshape(-1, 3).T
    ordering = np.lexsort((orders, times))
    halt = (Unit.CTRL, isa.HALT, {"exit_code": 0})
    if constants.end > machine.dram.size:
        shortage = NoRoomError(jobs[-1].layer.name, "DRAM", constants.end, machine.dram.size)
        raise CompileError(f"The model does not fit {machine.name}: {shortage}.")
    code = Code.from_instructions([*(instructions[index] for index in ordering.tolist()), halt])

    def make_constants() -> bytes:
        blobs = (buffer.make_data() for buffer in constants.addresses if buffer.make_data)
        return b"".join(blob.ljust(round_up(len(blob), _ALIGNMENT), b"\0") for blob in blobs)

    event_names = {number: f"{producer.name} to {waiter.name}" for number, (producer, waiter) in enumerate(events)}
    program = Kea1Program(code, _map(io, scratch, constants, tensors), make_constants, event_names, regions)
    runs = [(layer, len(list(run))) for layer, run in groupby([*layers[ordering].tolist(), NO_LAYER])]
    return program.annotated(layer_runs=runs)


_Keyed = tuple[int, int, tuple[int, Op, dict[str, Any]]]


def _sync(jobs: list[Job], pairs: list[Pair], events: list[tuple[Unit, Unit]]) -> Iterable[_Keyed]:
    numbers = {pair: number for number, pair in enumerate(events)}
    early_loads = {job.early_load[0] for job in jobs if job.early_load}
    for producer, waiter, time in pairs:
        event = numbers[producer.unit, waiter]
        # The next LOAD_W goes first, so that it overlaps the drain which this SIGNAL waits for.
        signal_time = producer.end + (producer.unit is Unit.MXU and producer.end in early_loads)
        yield signal_time, _SIGNAL, (producer.unit, isa.SIGNAL, {"event": event, "inc": 1})
        yield time, _WAIT, (waiter, isa.WAIT, {"event": event, "threshold": 1})


def _traces(jobs: list[Job]) -> Iterable[_Keyed]:
    """A region for each layer, on the unit that does its main work."""
    by_layer: dict[int, list[Job]] = {}
    for job in jobs:
        if job.unit <= Unit.VPU:
            by_layer.setdefault(job.layer.row, []).append(job)
    for tag, own in by_layer.items():
        unit = min(job.unit for job in own)
        first, *_, last = [job for job in own if job.unit is unit] * 2
        yield first.start, _BEGIN, (unit, isa.TRACE, {"kind": isa.BEGIN, "tag": tag, "payload": 0})
        yield last.end, _END, (unit, isa.TRACE, {"kind": isa.END, "tag": tag, "payload": 0})


def _map(io: _Region, scratch: _Region, constants: _Region, tensors: list[DramTensor]) -> MemoryMap:
    regions = {"io": io, "scratch": scratch, "const": constants}
    extents = {f"{name}_offset": region.start for name, region in regions.items()}
    extents |= {f"{name}_bytes": region.end - region.start for name, region in regions.items()}
    counts: dict[str, int] = {}
    symbols = []
    for kind in ("scratch", "const"):
        for buffer, offset in regions[kind].addresses.items():
            stem = f"{kind}/{_identifier(buffer.name)}"
            counts[stem] = counts.get(stem, -1) + 1
            symbols.append(Symbol(name=f"{stem}/{counts[stem]}", offset=offset, size=buffer.size))
    return MemoryMap(
        dram=DramLayout(total_bytes=constants.end, **extents), symbols=tuple(symbols), tensors=tuple(tensors)
    )
