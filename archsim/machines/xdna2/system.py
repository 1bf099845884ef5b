"""XDNA2: a controller that reloads, launches and configures, and columns that share one fabric."""

from collections import Counter
from functools import cache
from math import ceil
from typing import NamedTuple, TypedDict

from simpy import Environment

from archsim.config.xdna2 import Xdna2
from archsim.isa.xdna2 import HOST_WORK, Dispatch, DispatchList
from archsim.isa.xdna2_ops import Op, Work, work_of
from archsim.kernel.events import Process, now
from archsim.kernel.timeline import BUSY, Resource, Timeline, Tokens, from_rows
from archsim.memory.fifo_port import FifoPort
from archsim.units.column import Column, Pace

_CONTROL = ("reload", "launch", "config", "sync")
_CAUSES = (*_CONTROL, "transfer", "compute", "host")
_PS_PER_US, _PS_PER_NS = 10**6, 1000


class _Timing(NamedTuple):
    ticks: int
    compute_on_path: int
    compute: int
    """The ticks for which each of its tiles is busy."""


class _Details(TypedDict):
    dispatches: int
    reloads: int
    ops: int
    configs: int
    bytes_by_kind: dict[str, int]
    weight_bytes: int
    tiles_idle: float
    weight_floor_seconds: dict[str, float]
    times_the_floor: float | None


def simulate(program: DispatchList, machine: Xdna2) -> Timeline:
    controller = _Controller(program, machine)
    controller.env.run(controller.env.process(controller.run()))
    return controller.timeline()


def _time_op(work: Work, machine: Xdna2) -> _Timing:
    """Each op finds the fabric idle, so equal ops take equal times and one simulation serves them all."""
    env, fabric, ticks_per_cycle = Environment(), FifoPort(), machine.ticks_per_second / machine.clock
    compute_ticks = work.macs / (work.columns * work.tiles * machine.array.macs_per_cycle) * ticks_per_cycle
    pace = Pace(
        fabric=_PS_PER_NS / machine.fabric.gb_s(work.access),
        channel=ticks_per_cycle / machine.dma.bytes_per_cycle,
        compute=compute_ticks / work.column_bytes,
    )
    columns = [Column(env, fabric, machine.dma.chunk_size, machine.dma.buffers) for _ in range(work.columns)]
    for column in columns:
        env.process(column.run(work.column_bytes, pace))
    env.run()
    ticks, compute_on_path = max(column.ended for column in columns)
    return _Timing(ticks, compute_on_path, min(ceil(compute_ticks), ticks))


class _Controller:
    def __init__(self, program: DispatchList, machine: Xdna2) -> None:
        self.env, self._listing, self._machine = Environment(), program.listing, machine
        self._layers = {name: index for index, name in enumerate(program.region_names())}
        self._timing = cache(lambda work: _time_op(work, machine))
        self._path: dict[str, list[tuple[int, ...]]] = {cause: [] for cause in _CAUSES}
        self._moving: list[tuple[int, ...]] = []
        self._computing: list[tuple[int, ...]] = []
        self._bytes: Counter[str] = Counter()
        self._assumed: set[str] = set()
        self._weight_bytes = self._tile_ticks = 0

    def run(self) -> Process:
        control, loaded = self._machine.control, self._listing.dispatches[0].image
        for dispatch in (each for each in self._listing.dispatches for _ in range(each.repeat)):
            first = dispatch.ops[0].layer
            for work in dispatch.before:
                yield from self._wait("host", work.us, work.name)
            if dispatch.image != loaded:
                yield from self._wait("reload", control.reload_us, first)
                loaded = dispatch.image
            yield from self._wait("launch", control.launch_us, first)
            yield from self._ops(dispatch)
            if dispatch.style == "plain" and any(op.kind == "gemm" for op in dispatch.ops):
                yield from self._wait("host", self._machine.cpu.copy_us, dispatch.ops[-1].layer)
            for work in dispatch.after:
                yield from self._wait("host", work.us, work.name)
            if dispatch.host_us:
                yield from self._wait("host", dispatch.host_us, HOST_WORK)

    def _ops(self, dispatch: Dispatch) -> Process:
        control, kernel = self._machine.control, None
        for op in (each for each in dispatch.ops for _ in range(each.repeat)):
            if dispatch.style == "fused":
                self._assumed.add("control.sync_us")
                if op.kernel_key != kernel:
                    yield from self._wait("config", control.config_us, op.layer)
                    kernel = op.kernel_key
                yield from self._wait("sync", control.sync_us, op.layer)
            elif dispatch.style == "dataflow":
                self._assumed.add("a dataflow loop that costs nothing")
            work = work_of(op, self._machine)
            timing = self._timing(work)
            self._record(op, work, timing)
            yield self.env.timeout(timing.ticks)

    def _wait(self, cause: str, microseconds: float, layer: str) -> Process:
        ticks = round(microseconds * _PS_PER_US)
        self._path[cause].append((now(self.env), now(self.env) + ticks, self._layers[layer]))
        yield self.env.timeout(ticks)

    def _record(self, op: Op, work: Work, timing: _Timing) -> None:
        start, end, layer = now(self.env), now(self.env) + timing.ticks, self._layers[op.layer]
        self._path["transfer"].append((start, end - timing.compute_on_path, layer))
        self._path["compute"].append((end - timing.compute_on_path, end, layer))
        self._moving.append((start, end, layer, work.read_bytes, work.written_bytes))
        self._computing.append((end - timing.compute, end, layer, 0, 0, work.macs))
        self._bytes[op.kind] += work.read_bytes + work.written_bytes
        self._weight_bytes += work.weight_bytes
        self._tile_ticks += timing.compute * work.columns * work.tiles
        if op.value_bits == 8 and work.macs:
            self._assumed.add("int8 arithmetic at the rate of bf16")
        if work.access == "strided":
            self._assumed.add("fabric.strided_gb_s")
        elif work.access == "wide":
            self._assumed.add("fabric.wide_from")

    def timeline(self) -> Timeline:
        machine, listing, path, moving = self._machine, self._listing, self._path, from_rows(self._moving)
        control = from_rows(sorted(row for cause in _CONTROL for row in path[cause]))
        tables = {
            Resource("control", "unit", 1): control,
            Resource("DMA", "unit", machine.array.columns * machine.dma.bytes_per_cycle): moving,
            Resource("tiles", "unit", machine.roofs.macs_per_cycle["tiles"]): from_rows(self._computing),
            Resource("host", "host", 1): from_rows(path["host"]),
            Resource("DRAM", "port", machine.roofs.dram_bytes_per_cycle): moving,
        }
        details = self._details()
        return Timeline(
            now(self.env),
            {resource: {BUSY: table} for resource, table in tables.items()},
            critical={cause: from_rows(rows) for cause, rows in path.items()},
            tokens=Tokens(listing.tokens, listing.requests) if listing.tokens else None,
            details=dict(details),
            headlines=_headlines(details),
            assumed=tuple(sorted(self._assumed)),
        )

    def _details(self) -> _Details:
        machine, path = self._machine, self._path
        device_ticks = now(self.env) - sum(end - start for start, end, _ in path["host"])
        rates = {"peak": machine.dram.peak_gb_s, "wide": machine.fabric.wide_gb_s, "stream": machine.fabric.stream_gb_s}
        floors = {name: self._weight_bytes / (rate * 1e9) for name, rate in rates.items()}
        return {
            "dispatches": len(path["launch"]),
            "reloads": len(path["reload"]),
            "ops": len(self._moving),
            "configs": len(path["config"]),
            "bytes_by_kind": dict(self._bytes.most_common()),
            "weight_bytes": self._weight_bytes,
            "tiles_idle": 1
            - self._tile_ticks / (device_ticks * machine.array.columns * machine.array.tiles_per_column),
            "weight_floor_seconds": floors,
            "times_the_floor": device_ticks / machine.ticks_per_second / floors["stream"] if floors["stream"] else None,
        }


def _headlines(details: _Details) -> tuple[tuple[str, str], ...]:
    floors = {name: f"{seconds * 1000:.3g} ms" for name, seconds in details["weight_floor_seconds"].items()}
    counts = "dispatches {dispatches:,}, reloads {reloads:,}, ops {ops:,}, configs {configs:,}".format_map(details)
    lines = [
        ("work", counts),
        ("MB moved", ", ".join(f"{kind} {size / 1e6:,.1f}" for kind, size in details["bytes_by_kind"].items())),
        ("tiles", f"idle {details['tiles_idle']:.2%} of the device's time"),
    ]
    if times := details["times_the_floor"]:
        once = f"{floors['stream']} to stream the weights once ({floors['peak']} at DRAM's peak)"
        lines.append(("floor", f"{once}; the device takes {times:.3g} times that"))
    return tuple(lines)
