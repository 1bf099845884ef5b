"""The scheduler's model of time. It places jobs; only the simulator says how long the program takes."""

from bisect import bisect_right
from math import ceil
from typing import NamedTuple

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.fields import Space
from archsim.isa.kea1.op import Unit, queued_units
from archsim.plan import CompileOptions
from archsim.units import instruction_set as isa
from archsim_compiler.kea1.lowering.tasks import EarlyLoad, Job
from archsim_compiler.kea1.mapping.settings import Settings

_FOREVER = 2**61
_SYNC_SLOTS = 2
"""A SIGNAL after a job and a WAIT before the next each take a cycle of the unit."""
_SAFELY_EARLIER = 100
"""Cycles by which weights must be modelled to arrive before a LOAD_W that runs ahead."""


class _Gaps:
    """The stretches in which a resource is free, which later jobs may fill."""

    def __init__(self) -> None:
        self._starts, self._ends = [0], [_FOREVER]

    @property
    def frontier(self) -> int:
        return self._starts[-1]

    def after(self, time: int) -> int:
        """The first gap that ends after `time`."""
        return bisect_right(self._ends, time)

    def end_of_gap(self, time: int) -> int:
        return self._ends[self.after(time)]

    def first_fit(self, time: int, length: int) -> int:
        starts, ends = self._starts, self._ends
        gap = bisect_right(ends, time)
        while max(starts[gap], time) + length > ends[gap]:
            gap += 1
        return max(starts[gap], time)

    def finish(self, time: int, amount: int) -> int:
        """When `amount` of free time has passed since `time`."""
        gap = self.after(time)
        while (start := max(self._starts[gap], time)) + amount > self._ends[gap]:
            amount -= self._ends[gap] - start
            gap += 1
        return start + amount

    def occupy(self, start: int, end: int) -> None:
        first, last = self.after(start), self.after(end - 1)
        if self._starts[last] < end:
            last += 1
        if first < last:
            rests = [(self._starts[first], start), (end, self._ends[last - 1])]
            kept = [(low, high) for low, high in rests if high - low > _SYNC_SLOTS * 2]
            self._starts[first:last] = [low for low, _ in kept]
            self._ends[first:last] = [high for _, high in kept]


class _Slot(NamedTuple):
    """For a transfer. The least is the best."""

    end: int
    start: int
    port_end: int


class Timing:
    """The MXU's and DWU's timelines only grow. The VPU, the DMA engines and the port also fill earlier gaps."""

    def __init__(self, machine: Kea1, options: CompileOptions, settings: Settings) -> None:
        self.latest: dict[Unit, Job] = {}
        self._machine = machine
        self._overlap = options.overlap
        self._engines = queued_units(machine)[Unit.DMA0 :][: settings.engines]
        self._shares_engines, self._stores_apart = settings.shares_engines, settings.stores_apart
        between_refreshes = machine.dram.timing.available if machine.dram.timing else 1
        self._port_rate = settings.port_bytes_per_cycle or machine.sustained_bytes_per_cycle * between_refreshes
        self._depths = [isa.pipeline_depth(unit, machine) for unit in Unit]
        self._gaps = [_Gaps() for _ in Unit]
        self._port = _Gaps()
        self._array_free = [0, 0]
        self._load_cycles = isa.LOAD_W.cycles({"k_rows": machine.mxu.rows, "dtype": 0}, machine)

    def frontier(self, unit: Unit) -> int:
        return self._array_free[unit] if unit < Unit.VPU else 0

    def last_end(self, unit: Unit) -> int:
        return self.latest[unit].end if unit in self.latest else 0

    def transfer_cycles(self, job: Job) -> int:
        rate = min(self._machine.engine_bytes_per_cycle, self._port_rate)
        return job.cycles + ceil(job.moved_bytes / rate)

    def load_backlog(self, space: Space) -> int:
        return self._gaps[self._engines[space % len(self._engines)]].frontier

    @staticmethod
    def ready(job: Job, unit: Unit | None) -> int:
        """When the job could start on `unit`. Within a unit, it need not wait for the pipeline to drain."""
        time = 0
        for earlier in job.after:
            over = earlier.end if earlier.unit is unit else earlier.retired + 1
            if over > time:
                time = over
        return time

    def place_compute(self, job: Job, continues: bool, weights: list[Job]) -> None:
        """`continues` says that the task's next job is on the same unit. `weights` bring the MXU's first tile."""
        unit, previous = job.unit, self.latest.get(job.unit)
        if not self._overlap:
            job.after += [each for each in self.latest.values() if not each.is_transfer]
        start, length = self.ready(job, unit), max(job.cycles, job.count)
        pause = 0 if continues else self._depths[unit] + _SYNC_SLOTS
        if unit is Unit.VPU:
            start = self._gaps[unit].first_fit(start, length + pause)
            self._gaps[unit].occupy(start, start + length + pause)
        else:
            start = max(start, self._array_free[unit])
            has_stopped = not (previous and start == previous.end)
            if unit is Unit.MXU and has_stopped and not (job.loads_for_itself or self._machine.vpu.general):
                if previous and all(each.retired + _SAFELY_EARLIER < previous.end for each in weights):
                    job.early_load = EarlyLoad(previous.end, weights)
                else:
                    length += self._load_cycles
            self._array_free[unit] = start + length + pause
        self._settle(job, start, start + length)

    def place_transfer(self, job: Job, space: Space) -> None:
        """Each scratchpad has its engine, unless the port is wide enough for two to be faster."""
        shared = self._port_rate > self._machine.engine_bytes_per_cycle or self._shares_engines
        is_store = self._stores_apart and job.reads and job.reads[0].buffer.space is Space.SPM_A
        own = self._engines[(Space.SPM_W if is_store else space) % len(self._engines)]
        slots = {unit: self._transfer_slot(job, unit) for unit in (self._engines if shared else [own])}
        job.unit = min(slots, key=lambda unit: (slots[unit], unit is not own))
        end, start, port_end = slots[job.unit]
        self._gaps[job.unit].occupy(start, end + _SYNC_SLOTS)
        self._port.occupy(start + job.cycles, port_end)
        self._settle(job, start, end)

    def _transfer_slot(self, job: Job, unit: Unit) -> _Slot:
        gaps, alone = self._gaps[unit], self.transfer_cycles(job)
        on_port = ceil(job.moved_bytes / self._port_rate)
        start = self.ready(job, None)
        while True:
            start = gaps.first_fit(start, alone + _SYNC_SLOTS)
            port_end = self._port.finish(start + job.cycles, on_port)
            end, gap_end = max(start + alone, port_end), gaps.end_of_gap(start)
            if end + _SYNC_SLOTS <= gap_end:
                return _Slot(end, start, port_end)
            start = gap_end

    def _settle(self, job: Job, start: int, end: int) -> None:
        job.start, job.end, job.retired = start, end, end + self._depths[job.unit]
        if job.unit not in self.latest or end > self.latest[job.unit].end:
            self.latest[job.unit] = job
