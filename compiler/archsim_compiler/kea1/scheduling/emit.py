"""Lays out DRAM, and makes a program of each schedule."""

import re
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, Protocol

from archsim.config.kea1 import MOST_DRAM_BYTES, Kea1
from archsim.errors import CompileError
from archsim.isa.kea1.memory_map import MOST_NAME_BYTES, DramLayout, DramTensor, MemoryMap, Symbol, stored_name
from archsim.isa.kea1.program import Kea1Program, layer_runs
from archsim.plan import endpoints
from archsim.workloads.graph import Graph
from archsim_compiler.kea1.geometry import round_up
from archsim_compiler.kea1.lowering.tasks import Buffer, Job, Owner
from archsim_compiler.kea1.scheduling.listing import listing
from archsim_compiler.kea1.scheduling.schedule import Schedule

_ALIGNMENT = 64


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
    for buffer in _in_dram(job for each in schedules for job in each.jobs):
        if not buffer.make_data and buffer not in io.addresses:
            scratch.place(buffer)
    offsets = {name: io.addresses[buffer] for name, buffer in ends.items()}
    tensors, long_names = dram_tensors(segment.graph, segment.inputs, segment.outputs, offsets)
    if len(schedules) > 1 and scratch.addresses:
        carried: dict[str, Any] = {"offset": scratch.start, "size_bytes": scratch.end - scratch.start, "dtype": "int8"}
        tensors.append(DramTensor(name=f"archsim/scratch.{segment.kernels[0].layer}", kind="scratch", **carried))
    notes = {"array": (machine.mxu.rows, machine.mxu.cols), "long_names": long_names}
    return [_program(each, io, scratch, tensors, machine).annotated(**notes) for each in schedules]


def dram_tensors(
    graph: Graph, inputs: Collection[str], outputs: Collection[str], offsets: dict[str, int]
) -> tuple[list[DramTensor], dict[str, str]]:
    """For a map, with the full name of each whose name it has to shorten."""
    tensors, long_names = [], {}
    for kind, names in (("input", inputs), ("output", outputs)):
        for index, end in enumerate(endpoints(graph, names)):
            name = end.name
            if len(name.encode()) > MOST_NAME_BYTES or not name.isprintable():
                name = f"{_identifier(name)[-32:]}.{zlib.crc32(name.encode()):08x}"
                long_names[name] = end.name
            tensor = {
                "name": name, "kind": kind, "index": index, "offset": offsets[end.name],
                "dtype": stored_name(end.dtype), "size_bytes": graph.tensors[end.name].nbytes,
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
    for buffer in _in_dram(jobs):
        if buffer.make_data:
            constants.place(buffer)
    regions = {job.kernel.layer: job.kernel.name for job in jobs if not job.is_transfer}
    if constants.end > MOST_DRAM_BYTES:
        raise CompileError(
            f"A program needs {constants.end:,} bytes of DRAM, more than a map can hold. Make the model smaller."
        )
    code, layers = listing(schedule, jobs, io.addresses | scratch.addresses | constants.addresses, machine.mxu.banks)

    def make_constants() -> bytes:
        blobs = (buffer.make_data() for buffer in constants.addresses if buffer.make_data)
        return b"".join(blob.ljust(round_up(len(blob), _ALIGNMENT), b"\0") for blob in blobs)

    event_names = dict(enumerate(f"{producer.name} to {waiter.name}" for producer, waiter in schedule.events))
    program = Kea1Program(code, _map(io, scratch, constants, tensors), make_constants, event_names, regions)
    return program.annotated(layer_runs=layer_runs(layers))


def _in_dram(jobs: Iterable[Job]) -> Iterator[Buffer]:
    return (operands["dram_addr"][0] for job in jobs if job.is_transfer for _, operands in job.drafts())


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
