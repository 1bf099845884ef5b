"""Turns the measured window of an RK3588 run into a Timeline and into each job's rates."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Any

import numpy as np

from archsim.config.rk3588 import Rk3588
from archsim.isa.rk3588 import Job
from archsim.kernel.critical import walk_back
from archsim.kernel.timeline import BUSY, ISSUE, Resource, Timeline, spans

_NEAR_TOP_RATE = 0.95


@dataclass(slots=True)
class Phase:
    """A stretch in which one engine does one thing. Its bytes are in the port's log, under its index."""

    resource: Resource
    state: str
    job: int
    start: int
    end: float = inf
    writes: bool = False
    weights: float = 0
    """The share of its bytes that are weights."""
    macs: int = 0
    macs_per_byte: float = 0
    top_rate: float = 0
    """The most bytes a tick that its client could take; 0 if it moves none."""


class Record:
    def __init__(
        self, machine: Rk3588, jobs: Sequence[Job], phases: Sequence[Phase], requests: np.ndarray, start: int, end: int
    ) -> None:
        self._machine, self._jobs, self._phases, self._ticks = machine, jobs, phases, end - start

        def cropped(first: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            low, high = first.clip(start, end) - start, last.clip(start, end) - start
            return low, high, (high - low) / np.maximum(last - first, 1)

        def column(name: str) -> np.ndarray:
            return np.array([getattr(phase, name) for phase in phases], np.float64)

        tags, writes = requests["tag"].astype(np.int64), column("writes")
        low, high, inside = cropped(requests["start"], requests["end"])
        moved, consumed = requests["moved"] * inside, np.bincount(tags, requests["consumed"] * inside, len(phases))
        self._port = _port_spans(low, high, moved * (1 - writes[tags]), moved * writes[tags])[high > low]
        low, high, inside = cropped(column("start"), column("end"))
        macs = column("macs") * inside + column("macs_per_byte") * consumed
        sizes = {"read_bytes": consumed * (1 - writes), "written_bytes": consumed * writes, "macs": macs}
        self._spans = spans(low, high, layer=column("job"), **{name: each.round() for name, each in sizes.items()})
        self._held_by_port = consumed < _NEAR_TOP_RATE * column("top_rate") * np.maximum(high - low, 1)
        self._weights = consumed * column("weights")

    def timeline(self, port_bins: int | None = None) -> Timeline:
        """`port_bins` packs the port's requests into that many spans, for a sample that is repeated often."""
        rows: dict[Resource, dict[str, list[int]]] = {}
        for index, phase in enumerate(self._phases):
            rows.setdefault(phase.resource, {BUSY: [], ISSUE: []})[phase.state].append(index)
        tables = {
            resource: {state: self._spans[np.array(indices, np.int64)] for state, indices in rows[resource].items()}
            for resource in sorted(rows)
        }
        port = Resource("DRAM", "port", self._machine.roofs.dram_bytes_per_cycle)
        tables[port] = {BUSY: _packed(self._port, port_bins) if port_bins else self._port}
        return Timeline(self._ticks, tables, critical=self._critical_path())

    def _critical_path(self) -> dict[str, np.ndarray]:
        """A run waits for the jobs that end, if any do."""
        awaited, rows = any(job.ends for job in self._jobs), defaultdict(list)
        for at, phase in enumerate(self._phases):
            if self._jobs[phase.job].ends == awaited:
                own = "task gap" if phase.state == ISSUE else phase.resource.name.rstrip("0123456789")
                rows["DRAM" if self._held_by_port[at] else own].append(at)
        return walk_back({cause: self._spans[found] for cause, found in rows.items()}, self._ticks)

    def extent(self, job: int) -> tuple[int, int]:
        own = self._spans[self._spans["layer"] == job]
        return (int(own["start"].min()), int(own["end"].max())) if len(own) else (0, 0)

    def rates(self, index: int) -> dict[str, Any]:
        """Over the job's own time if it ends, and else over the window."""
        job, own, (start, end) = self._jobs[index], self._spans["layer"] == index, self.extent(index)
        seconds = (end - start if job.ends else self._ticks) / self._machine.ticks_per_second
        busy = (self._spans["end"] - self._spans["start"])[own].sum() / self._machine.ticks_per_second
        return {
            "engine": job.engine,
            "seconds": seconds,
            "weight_bytes_per_second": float(self._weights[own].sum() / seconds),
            "macs_per_second": float(self._spans["macs"][own].sum() / seconds),
            "iterations_per_second": float(1e6 * self._machine.gpu.compute_mit_s * busy / seconds)
            if job.task == "compute"
            else None,
        }


def _port_spans(start: np.ndarray, end: np.ndarray, read: np.ndarray, written: np.ndarray) -> np.ndarray:
    """Amplification leaves fractions of a byte, which the scale keeps."""
    whole = {"read_bytes": np.ceil(read), "written_bytes": np.ceil(written)}
    return spans(start, end, scale=(read + written) / np.maximum(sum(whole.values()), 1), **whole)


def _packed(port: np.ndarray, bins: int) -> np.ndarray:
    firsts = np.arange(0, len(port), -(-len(port) // bins))
    start, busy = port["start"][firsts], np.add.reduceat(port["end"] - port["start"], firsts)
    read, written = (np.add.reduceat(port[name] * port["scale"], firsts) for name in ("read_bytes", "written_bytes"))
    return _port_spans(start, start + busy, read, written)


def stretched(sample: Timeline, scale: float, layer: int) -> Timeline:
    """A sample that stands for `scale` times as much of one layer."""

    def grown(table: np.ndarray) -> np.ndarray:
        table = table.copy()
        table["start"], table["end"] = (np.round(table[side] * scale) for side in ("start", "end"))
        table["scale"], table["layer"] = table["scale"] * scale, layer
        return table

    tables = {
        resource: {state: grown(each) for state, each in states.items()} for resource, states in sample.spans.items()
    }
    path = {cause: grown(table) for cause, table in sample.critical.items()}
    return replace(sample, ticks=round(sample.ticks * scale), spans=tables, critical=path)
