"""Turns the three cycles logged for each KEA-1 instruction into a Timeline."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.code import Code
from archsim.isa.kea1.footprints import footprints
from archsim.isa.kea1.op import Unit
from archsim.isa.kea1.program import Kea1Program
from archsim.kernel.intervals import Intervals
from archsim.kernel.timeline import BUSY, ISSUE, SYNC, Release, Resource, Timeline, spans
from archsim.machines.kea1.core import Core
from archsim.machines.kea1.critical_path import NO_MOMENT, CriticalPath
from archsim.machines.kea1.live_data import live_shares
from archsim.machines.kea1.regions import regions, unmatched_traces
from archsim.machines.kea1.times import Times
from archsim.units.progress import CORE_WAIT
from archsim.units.semaphore import MOST_COUNT, SIGNAL, WAIT, events_and_amounts
from archsim.units.steps import NOT_YET, Route, routes

# What an instruction may wait for, besides one unit.
_NOTHING, _SEVERAL_UNITS, _ANOTHER_CORE = -1, len(Unit), len(Unit) + 1


class Record:
    """Of one core's run. It keeps nothing of the simulation, so a result that holds it can be pickled."""

    def __init__(self, program: Kea1Program, machine: Kea1, core: Core, number: int, cores: int) -> None:
        self._program, self._code, self._machine, self._cores = program, program.code, machine, cores
        self._suffix = f".{number}" if cores > 1 else ""
        self._dram_routes = [Route.DRAM] if number else [Route.DRAM, Route.BROADCAST]
        self._times = Times.of(core.log, program.code, machine)
        self._widths = {unit: part.width for unit, part in core.units.items()}
        self._counters = {"dispatch_stall": core.dispatcher.stall_cycles}
        if core.banks:
            self._counters["bank_stall_cycles"] = core.banks.stall_cycles
        self._final_counts = [semaphore.count for semaphore in core.semaphores]
        self.from_other_cores: list[Release] = []
        """Filled in once all cores have their records."""
        self._overflowed_at = [semaphore.overflowed_at for semaphore in core.semaphores]

    @property
    def code(self) -> Code:
        return self._code

    @property
    def start(self) -> np.ndarray:
        """The cycle of each instruction."""
        return self._times.start

    def unit_name(self, pc: int) -> str:
        return Unit(self._code.units[pc]).name + self._suffix

    @cached_property
    def work(self) -> np.ndarray:
        """A span for each instruction."""
        code, machine, entry_pc = self._code, self._machine, self._program.entry_pc
        read_bytes, written_bytes = footprints(code, machine).dram_bytes(len(code))
        crosses_port = np.isin(routes(code), self._dram_routes)
        return spans(
            self._times.start,
            self._times.free,
            layer=self._program.layers(),
            macs=code.by_pc(lambda op, operands: op.macs(code, machine, entry_pc)),
            read_bytes=read_bytes * crosses_port,
            written_bytes=written_bytes * crosses_port,
        )

    def timeline(self) -> Timeline:
        waits_for = self._waits_for()
        states = {
            Resource(unit.name + self._suffix, "unit", width): dict(self._states(unit, waits_for))
            for unit, width in self._widths.items()
        }
        timeline = Timeline(self._times.cycles, states, self._counters, order=self._times.start)
        if overflows := tuple(self._overflows()):
            return replace(timeline, status="fault", errors=overflows)
        if blocked := tuple(self._blocked_waits()):
            return replace(timeline, status="deadlock", errors=blocked)
        marked = tuple(regions(self._program, self._times))
        return replace(timeline, regions=marked, warnings=tuple(unmatched_traces(self._program)))

    def instructions(self) -> Iterator[tuple[int, str, str, str, int, tuple[int | None, ...]]]:
        """Each one that was queued, with None for a cycle that it never reached."""
        from archsim.isa.kea1.assembly import spelt

        times, layers = self._times, self._program.layers().tolist()
        cycles = np.column_stack([times.dispatched, times.start, times.free, times.retired]).tolist()
        for pc, (unit, op, operands) in enumerate(self._code.instructions()):
            if cycles[pc][0] != NOT_YET:
                reached = tuple(None if cycle == NOT_YET else cycle for cycle in cycles[pc])
                yield pc, unit.name + self._suffix, op.name, spelt(op, operands, self._program.map), layers[pc], reached

    @property
    def path(self) -> CriticalPath:
        return CriticalPath(self._code, self._machine, self._times, self.work["layer"], self._released_by)

    def releases(self) -> list[Release]:
        waits = np.flatnonzero(self._released_by != NO_MOMENT)
        signals, start = self._released_by[waits], self._times.start
        unit_names = np.array([unit.name + self._suffix for unit in Unit])[self._code.units]
        columns = unit_names[signals], start[signals], unit_names[waits], start[waits]
        return [*map(Release, *(column.tolist() for column in columns)), *self.from_other_cores]

    def occupancy(self, edges: np.ndarray) -> dict[str, np.ndarray]:
        shares = live_shares(footprints(self._code, self._machine), self._machine, self._times, edges)
        return {name: share / self._cores for name, share in shares.items()}

    @cached_property
    def _released_by(self) -> np.ndarray:
        """By pc: for a WAIT, the last SIGNAL of its event that it could see."""
        signals, waits, start = self._code.of(SIGNAL), self._code.of(WAIT), self._times.start
        seen_from = start + (self._code.units == Unit.CTRL)  # units see the dispatcher's SIGNALs a cycle late
        found = np.full(len(self._code), NO_MOMENT)
        for event in set(signals.operands["event"].tolist()):  # np.unique would import numpy.ma, which is slow
            given = signals.pcs[(signals.operands["event"] == event) & self._times.started[signals.pcs]]
            given = given[np.argsort(seen_from[given], kind="stable")]
            taken = waits.pcs[waits.operands["event"] == event]
            how_many_seen = np.searchsorted(seen_from[given], start[taken], "right")
            found[taken] = np.r_[NO_MOMENT, given][how_many_seen]
        return found

    def _states(self, unit: Unit, waits_for: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        times = self._times
        pcs = np.flatnonzero((self._code.units == unit) & times.started)
        start, at_head = times.start[pcs], times.at_head(pcs)
        busy = self.work[pcs[times.free[pcs] > start]]
        # The MXU loads one bank while it multiplies by the other. Those cycles stay with the earlier instruction.
        busy["end"] = np.maximum.accumulate(busy["end"])
        busy["start"][1:] = np.maximum(busy["start"][1:], busy["end"][:-1])
        yield BUSY, busy
        for cause in sorted(set(waits_for[pcs].tolist()) - {_NOTHING}):
            blocked = (waits_for[pcs] == cause) & (at_head < start)
            yield f"{SYNC}: {_name_of_cause(cause, unit)}", spans(at_head[blocked], start[blocked])
        queued = Intervals.union(times.dispatched[pcs], start)
        yield ISSUE, spans(queued.start, queued.end)

    def _waits_for(self) -> np.ndarray:
        """By pc: for a WAIT the unit that signals its event, and for a SIGNAL its own unit."""
        signals, waits = self._code.of(SIGNAL), self._code.of(WAIT)
        events, senders = signals.operands["event"], self._code.units[signals.pcs]
        sender_of = np.full(self._machine.dispatch.events, _SEVERAL_UNITS)
        sender_of[events] = senders
        has_another_sender = sender_of[events] != senders
        sender_of[events[has_another_sender]] = _SEVERAL_UNITS
        found = np.full(len(self._code), _NOTHING)
        found[signals.pcs] = senders
        found[waits.pcs] = sender_of[waits.operands["event"]]
        found[self._code.of(CORE_WAIT).pcs] = _ANOTHER_CORE
        return found

    def _event_name(self, event: int) -> str:
        name = self._program.events.get(event)
        return f"event {event} ({name})" if name else f"event {event}"

    def _overflows(self) -> Iterator[str]:
        for event, cycle in enumerate(self._overflowed_at):
            if cycle is not None:
                yield f"{self._program.origin}: {self._event_name(event)} counts past {MOST_COUNT} in cycle {cycle}."

    def _blocked_waits(self) -> Iterator[str]:
        """The first instruction that a unit was given and never started can only be a WAIT or a CORE_WAIT."""
        events, thresholds = events_and_amounts(self._code)
        stuck = np.flatnonzero(~self._times.started & (self._times.dispatched != NOT_YET))
        for unit in Unit:
            for pc in stuck[self._code.units[stuck] == unit][:1].tolist():
                if wait := dict(self._code.of(CORE_WAIT).rows()).get(pc):
                    cause = f"core {wait['core']}, which never sends its signal number {wait['count']}"
                else:
                    event = int(events[pc])
                    cause = f"{self._event_name(event)}: threshold {thresholds[pc]}, count {self._final_counts[event]}"
                yield f"{self._program.locate(pc)} is blocked on {cause}."


def _name_of_cause(cause: int, waiter: Unit) -> str:
    if cause == waiter:
        return "drain"
    if cause == _ANOTHER_CORE:
        return "another core"
    return "several units" if cause == _SEVERAL_UNITS else Unit(cause).name
