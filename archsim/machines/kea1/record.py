"""Turns the three cycles logged for each KEA-1 instruction into a Timeline."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from archsim.config.kea1 import Kea1
from archsim.isa.kea1 import costs
from archsim.isa.kea1 import table as isa
from archsim.isa.kea1.program import Kea1Program
from archsim.isa.kea1.table import Unit
from archsim.kernel.intervals import Intervals
from archsim.kernel.timeline import BUSY, ISSUE, SYNC, Region, Release, Resource, Timeline, spans
from archsim.machines.kea1.accesses import Accesses
from archsim.machines.kea1.core import Core
from archsim.machines.kea1.critical_path import Times, critical_path
from archsim.units.semaphore import Semaphore
from archsim.units.steps import NOT_YET

_SEVERAL = len(Unit)


class Record:
    def __init__(self, program: Kea1Program, machine: Kea1, core: Core, accesses: Accesses, suffix: str) -> None:
        """`suffix` tells its units from those of other cores."""
        self._program, self._code, self._machine = program, program.code, machine
        self._core, self._accesses, self._suffix, log = core, accesses, suffix, core.log
        self._dispatched, self._start, self._free = np.array([log.dispatched, log.start, log.free], np.int64)
        self._started = self._start != NOT_YET
        self._retired = self._free.copy()
        for op, (pcs, _) in self._code.columns.items():
            self._retired[pcs] += costs.depth(op, machine) * self._started[pcs]
        self._cycles = int(max(self._start.max() + 1, self._retired.max()))

    @cached_property
    def work(self) -> np.ndarray:
        """A span for each instruction."""
        work = spans(self._start, self._free, layer=self._program.layers(), macs=self._macs())
        for op, column in ((isa.DMA_LD, "read_bytes"), (isa.DMA_ST, "written_bytes")):
            pcs, operands = self._code.of(op)
            work[column][pcs] = costs.dma_bytes(operands)
        return work

    def critical_path(self) -> dict[str, np.ndarray]:
        times = Times(self._dispatched, self._start, self._free, self._retired)
        return critical_path(self._code, self._machine, times, self.work, self._releases)

    def releases(self) -> list[Release]:
        waits = np.flatnonzero(self._releases >= 0)
        names, signals = np.array([unit.name + self._suffix for unit in Unit])[self._code.units], self._releases[waits]
        columns = names[signals], self._start[signals], names[waits], self._start[waits]
        return list(map(Release, *(column.tolist() for column in columns)))

    def occupancy(self, edges: np.ndarray) -> dict[str, np.ndarray]:
        shares = self._accesses.occupancy(self._start, self._free, edges)
        return {name: share / self._program.metadata.get("cores", 1) for name, share in shares.items()}

    @cached_property
    def _releases(self) -> np.ndarray:
        """For a WAIT, the last SIGNAL of its event that it could see; else -1."""
        signals, waits, found = self._code.of(isa.SIGNAL), self._code.of(isa.WAIT), np.full(len(self._code), -1)
        seen_at = self._start[signals.pcs] + (self._code.units[signals.pcs] == Unit.CTRL)
        for event in set(signals.operands["event"].tolist()):  # np.unique would import numpy.ma, which is slow
            own = np.flatnonzero((signals.operands["event"] == event) & self._started[signals.pcs])
            own, pcs = own[np.argsort(seen_at[own], kind="stable")], waits.pcs[waits.operands["event"] == event]
            found[pcs] = np.r_[-1, signals.pcs[own]][np.searchsorted(seen_at[own], self._start[pcs], "right")]
        return found

    def timeline(self) -> Timeline:
        machine, core, semaphores = self._machine, self._core, self._core.semaphores
        widths = {unit: macs // machine.cores for unit, macs in machine.roofs.macs_per_cycle.items()}
        widths[Unit.VPU.name], causes = machine.vpu.lanes, self._sync_causes()
        resources = {
            Resource(unit.name + self._suffix, "unit", widths.get(unit.name, machine.dma.bytes_per_cycle)): dict(
                self._states(unit, self.work, causes)
            )
            for unit in isa.queued_units(machine)
        }
        counters = {"dispatch_stall": core.dispatcher.stall_cycles}
        counters |= {"bank_stall_cycles": core.banks.stall_cycles} if core.banks else {}
        timeline = Timeline(self._cycles, resources, counters, order=self._start)
        if overflows := tuple(self._overflows(semaphores)):
            return replace(timeline, status="fault", errors=overflows)
        if blocked := tuple(self._blocked_waits(semaphores)):
            return replace(timeline, status="deadlock", errors=blocked)
        return replace(timeline, regions=tuple(self._regions()), warnings=tuple(self._unmatched_traces()))

    def _pcs_of(self, unit: int) -> np.ndarray:
        return np.flatnonzero((self._code.units == unit) & self._started)

    def _states(self, unit: Unit, work: np.ndarray, causes: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        pcs = self._pcs_of(unit)
        dispatched, start = self._dispatched[pcs], self._start[pcs]
        busy = work[pcs[self._free[pcs] > start]]
        # The MXU loads one bank while it multiplies by the other. Those cycles stay with the earlier instruction.
        busy["end"] = np.maximum.accumulate(busy["end"])
        busy["start"][1:] = np.maximum(busy["start"][1:], busy["end"][:-1])
        yield BUSY, busy
        examined = np.maximum(dispatched, np.r_[0, start[:-1]]) + 1
        for cause in sorted(set(causes[pcs].tolist()) - {-1}):
            blocked = (causes[pcs] == cause) & (examined < start)
            name = "drain" if cause == unit else "several units" if cause == _SEVERAL else Unit(cause).name
            yield f"{SYNC}: {name}", spans(examined[blocked], start[blocked])
        queued = Intervals.union(dispatched, start)
        yield ISSUE, spans(queued.start, queued.end)

    def _sync_causes(self) -> np.ndarray:
        """For a WAIT the unit that signals its event, for a SIGNAL its own unit, else -1."""
        signals, waits, units = self._code.of(isa.SIGNAL), self._code.of(isa.WAIT), self._code.units
        signaller = np.full(self._machine.dispatch.events, _SEVERAL)
        events = signals.operands["event"]
        signaller[events] = units[signals.pcs]
        signaller[events[signaller[events] != units[signals.pcs]]] = _SEVERAL
        causes = np.full(len(units), -1)
        causes[signals.pcs] = units[signals.pcs]
        causes[waits.pcs] = signaller[waits.operands["event"]]
        return causes

    def _macs(self) -> np.ndarray:
        macs = np.zeros(len(self._code), np.int64)
        loads, products = self._code.of(isa.LOAD_W), self._code.of(isa.MATMUL)
        for bank in range(self._machine.mxu.banks):
            loaded = (loads.operands["bank"] == bank) & self._started[loads.pcs]
            tile = np.r_[0, (loads.operands["k_rows"] * loads.operands["n_cols"])[loaded]]
            uses = products.operands["bank"] == bank
            rows = (products.operands["m_inner"] * products.operands["m_outer"])[uses]
            macs[products.pcs[uses]] = rows * tile[np.searchsorted(loads.pcs[loaded], products.pcs[uses])]
        pcs, o = self._code.of(isa.DWCONV)
        macs[pcs] = o["out_h"] * o["out_w"] * o["channels"] * costs.dwconv_kernel(o) ** 2
        return macs

    def _event_name(self, event: int) -> str:
        name = self._program.events.get(event)
        return f"event {event} ({name})" if name else f"event {event}"

    def _overflows(self, semaphores: Sequence[Semaphore]) -> Iterator[str]:
        for event, semaphore in enumerate(semaphores):
            if semaphore.overflowed_at is not None:
                yield (
                    f"{self._program.origin}: {self._event_name(event)} counts past {isa.MOST_EVENT_COUNT} "
                    f"in cycle {semaphore.overflowed_at}."
                )

    def _blocked_waits(self, semaphores: Sequence[Semaphore]) -> Iterator[str]:
        waits = self._code.of(isa.WAIT)
        stuck = np.flatnonzero(~self._started & (self._dispatched != NOT_YET))
        for unit in Unit:
            for pc in stuck[self._code.units[stuck] == unit][:1].tolist():
                row = np.searchsorted(waits.pcs, pc)
                event, threshold = (int(waits.operands[name][row]) for name in ("event", "threshold"))
                yield (
                    f"{self._program.place(pc)}: {self._program.describe(pc)} is blocked on "
                    f"{self._event_name(event)}: threshold {threshold}, count {semaphores[event].count}."
                )

    def _regions(self) -> Iterator[Region]:
        quiet = {unit: self._pipeline_gaps(unit) for unit in {each.unit for each in self._program.brackets}}
        for unit, tag, begin_pc, end_pc in self._program.brackets:
            if begin_pc is None:
                continue
            close = self._cycles
            if end_pc is not None:
                opens, closes = quiet[unit]
                after = int(self._start[end_pc]) + 1
                close = max(after, int(opens[np.searchsorted(closes, after)]))
            yield Region(self._program.region_name(tag), int(self._start[begin_pc]), close)

    def _pipeline_gaps(self, unit: int) -> tuple[np.ndarray, np.ndarray]:
        """The closed ranges of cycles by which all that the unit started earlier has retired."""
        pcs = self._pcs_of(unit)
        opens = np.r_[0, np.maximum.accumulate(self._retired[pcs])]
        closes = np.r_[self._start[pcs], np.iinfo(np.int64).max]
        return opens[opens <= closes], closes[opens <= closes]

    def _unmatched_traces(self) -> Iterator[str]:
        for _, tag, begin_pc, end_pc in self._program.brackets:
            for pc, partner, text in ((begin_pc, end_pc, "is never ended"), (end_pc, begin_pc, "was never begun")):
                if pc is not None and partner is None:
                    where = f"{self._program.place(pc)}: {self._program.describe(pc)}"
                    yield f"{where} marks {self._program.region_name(tag)}, which {text}."
