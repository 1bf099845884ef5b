"""Turns the measured window of an RK3588 run into a Timeline and into each job's rates."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, inf
from string import digits

import numpy as np

from archsim.config.rk3588 import Rk3588
from archsim.isa.rk3588 import Job
from archsim.kernel.critical import walk_back
from archsim.kernel.timeline import BUSY, DMC_BYTES, ISSUE, Resource, Timeline, spans
from archsim.memory.load_counter import Reading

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
    weight_share: float = 0
    """The share of its bytes that are weights."""
    macs: float = 0
    macs_per_byte: float = 0
    top_rate: float = 0
    """The most bytes a tick that its client could take; 0 if it moves none."""


class Record:
    """The window lies between two readings of the load counter, and ticks count from the first."""

    def __init__(
        self,
        machine: Rk3588,
        jobs: Sequence[Job],
        phases: Sequence[Phase],
        requests: np.ndarray,
        first: Reading,
        last: Reading,
    ) -> None:
        self._machine, self._jobs, self._phases = machine, jobs, phases
        self._opens, self._ticks = first.tick, last.tick - first.tick
        self._dmc_bytes = last.moved_bytes - first.moved_bytes
        writes = self._of_phases("writes")

        phase_of_request = requests["tag"].astype(np.int64)
        start, end, inside = self._cropped(requests["start"], requests["end"])
        moved, is_write = requests["moved"] * inside, writes[phase_of_request]
        self._port = _port_spans(start, end, moved * (1 - is_write), moved * is_write)[end > start]
        consumed = np.bincount(phase_of_request, requests["consumed"] * inside, len(phases))

        start, end, inside = self._cropped(self._of_phases("start"), self._of_phases("end"))
        macs = self._of_phases("macs") * inside + self._of_phases("macs_per_byte") * consumed
        self._spans = spans(
            start,
            end,
            layer=self._of_phases("job"),
            read_bytes=(consumed * (1 - writes)).round(),
            written_bytes=(consumed * writes).round(),
            macs=macs.round(),
        )
        self._held_by_port = consumed < _NEAR_TOP_RATE * self._of_phases("top_rate") * np.maximum(end - start, 1)
        self._weight_bytes = consumed * self._of_phases("weight_share")

    def timeline(self, most_port_spans: int | None = None) -> Timeline:
        """A sample that is repeated often packs the port's requests into a few spans."""
        phases_of: dict[Resource, dict[str, list[int]]] = defaultdict(lambda: {BUSY: [], ISSUE: []})
        for index, phase in enumerate(self._phases):
            phases_of[phase.resource][phase.state].append(index)
        tables = {
            resource: {state: self._spans[indices] for state, indices in phases_of[resource].items()}
            for resource in sorted(phases_of)
        }
        port = Resource("DRAM", "port", self._machine.roofs.dram_bytes_per_cycle)
        tables[port] = {BUSY: _packed(self._port, most_port_spans) if most_port_spans else self._port}
        return Timeline(self._ticks, tables, {DMC_BYTES: self._dmc_bytes}, critical=self._critical_path())

    def extent(self, job: int) -> tuple[int, int]:
        own = self._spans[self._spans["layer"] == job]
        return (int(own["start"].min()), int(own["end"].max())) if len(own) else (0, 0)

    def rates(self, index: int) -> dict[str, str | float | None]:
        """Over the job's own time if it ends, and else over the window."""
        job, is_own, ticks_per_second = self._jobs[index], self._spans["layer"] == index, self._machine.ticks_per_second
        own = self._spans[is_own]
        start, end = self.extent(index)
        seconds = (end - start if job.ends else self._ticks) / ticks_per_second
        busy_seconds = (own["end"] - own["start"]).sum() / ticks_per_second
        iterations = 1e6 * self._machine.gpu.compute_mit_s * busy_seconds
        return {
            "engine": job.engine,
            "seconds": seconds,
            "weight_bytes_per_second": float(self._weight_bytes[is_own].sum() / seconds),
            "macs_per_second": float(own["macs"].sum() / seconds),
            "iterations_per_second": float(iterations / seconds) if job.task == "compute" else None,
        }

    def _of_phases(self, name: str) -> np.ndarray:
        return np.array([getattr(phase, name) for phase in self._phases], np.float64)

    def _cropped(self, start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The starts and ends of stretches within the window, and the share of each that lies inside it."""
        new_start, new_end = (start - self._opens).clip(0, self._ticks), (end - self._opens).clip(0, self._ticks)
        return new_start, new_end, (new_end - new_start) / np.maximum(end - start, 1)

    def _critical_path(self) -> dict[str, np.ndarray]:
        """A run waits for the jobs that end, if any do."""
        some_job_ends, phases_by_cause = any(job.ends for job in self._jobs), defaultdict(list)
        for index, phase in enumerate(self._phases):
            if some_job_ends and not self._jobs[phase.job].ends:
                continue
            if self._held_by_port[index]:
                cause = "DRAM"
            elif phase.state == ISSUE:
                cause = "task gap"
            else:
                cause = phase.resource.name.rstrip(digits)
            phases_by_cause[cause].append(index)
        return walk_back({cause: self._spans[indices] for cause, indices in phases_by_cause.items()}, self._ticks)


def _port_spans(start: np.ndarray, end: np.ndarray, read: np.ndarray, written: np.ndarray) -> np.ndarray:
    """Amplification leaves fractions of a byte. They are rounded up, and the scale takes the excess back."""
    whole_read, whole_written = np.ceil(read), np.ceil(written)
    scale = (read + written) / np.maximum(whole_read + whole_written, 1)
    return spans(start, end, scale=scale, read_bytes=whole_read, written_bytes=whole_written)


def _packed(port: np.ndarray, most_spans: int) -> np.ndarray:
    """Each group of neighbouring spans as one, with their bytes and their busy time."""
    firsts = np.arange(0, len(port), ceil(len(port) / most_spans))
    start, busy = port["start"][firsts], np.add.reduceat(port["end"] - port["start"], firsts)
    read = np.add.reduceat(port["read_bytes"] * port["scale"], firsts)
    written = np.add.reduceat(port["written_bytes"] * port["scale"], firsts)
    return _port_spans(start, start + busy, read, written)
