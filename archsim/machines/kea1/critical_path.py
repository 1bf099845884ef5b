"""The critical path of a KEA-1 core.

Each instruction has two moments: its dispatch and its start. Each moment has one earlier moment that held it up, and
the cycles between the two are charged to whatever did. In a program of n instructions, the start of the one at pc is
moment pc, and its dispatch is moment n + pc.
"""

from collections.abc import Container

import numpy as np

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.code import Code
from archsim.isa.kea1.op import Unit, queued_units
from archsim.kernel.timeline import spans
from archsim.machines.kea1.times import Times
from archsim.units.dma import Transfer, transfer_bytes
from archsim.units.steps import Route

NO_MOMENT = -1
_NEVER = np.iinfo(np.int64).max
_CAUSES = {
    "MXU": [Unit.MXU],
    "DWU": [Unit.DWU],
    "VPU": [Unit.VPU],
    "DMA": [Unit.DMA0, Unit.DMA1],
    "dispatcher": [Unit.CTRL],
}


class CriticalPath:
    def __init__(self, code: Code, machine: Kea1, times: Times, layers: np.ndarray, released_by: np.ndarray) -> None:
        """`released_by` has, for each WAIT, the pc of the SIGNAL that let it pass."""
        self._code, self._times, self._layers = code, times, layers
        self._held_up_by = _held_up_by(code, machine, times, released_by).tolist()
        self._port_from = _port_from(code, machine, times)
        self.last_to_end = int(np.maximum(times.retired, times.start + 1).argmax())

    def whole(self) -> dict[str, np.ndarray]:
        """Spans by cause, for a core that waits for no other."""
        return self.spans(self.moments_before(self.last_to_end, ()), self._times.cycles)

    def moments_before(self, pc: int, stops: Container[int]) -> np.ndarray:
        """In order of time, up to the start of `pc`. They begin at the first cycle, or at the start of a stop."""
        backwards = [pc]
        while backwards[-1] not in stops and self._held_up_by[backwards[-1]] != NO_MOMENT:
            backwards.append(self._held_up_by[backwards[-1]])
        return np.array(backwards[::-1])

    def spans(self, moments: np.ndarray, until: int) -> dict[str, np.ndarray]:
        """A stretch runs from each moment to the next. That of a transfer may go on as a wait for the port."""
        code, times, layers = self._code, self._times, self._layers
        pcs, is_start = moments % len(code), moments < len(code)
        begin = np.where(is_start, times.start[pcs], times.dispatched[pcs])
        end = np.r_[begin[1:], until]
        units = np.where(is_start, code.units[pcs], Unit.CTRL)
        port_from = np.where(is_start, np.minimum(end, self._port_from[pcs]), end)
        on_unit, on_port = spans(begin, port_from, layer=layers[pcs]), spans(port_from, end, layer=layers[pcs])
        by_cause = {cause: on_unit[np.isin(units, own) & (port_from > begin)] for cause, own in _CAUSES.items()}
        return by_cause | {"DRAM": on_port[end > port_from]}


def _held_up_by(code: Code, machine: Kea1, times: Times, released_by: np.ndarray) -> np.ndarray:
    """For each moment, the one that held it up. Later rules overrule earlier ones."""
    dispatched, start = times.dispatched, times.start
    starts, dispatches = np.arange(len(code)), len(code) + np.arange(len(code))

    # A start follows its own dispatch, and a dispatch follows the instruction above leaving the dispatcher.
    of_start = dispatches.copy()
    leaves_dispatcher = np.where(code.units == Unit.CTRL, starts, dispatches)
    of_dispatch = np.r_[NO_MOMENT, leaves_dispatcher[:-1]]
    of_dispatch[dispatched <= 0] = NO_MOMENT

    at_head = dispatched.copy()
    for unit in queued_units(machine):
        pcs = np.flatnonzero((code.units == unit) & times.started)
        at_head[pcs] = times.at_head(pcs)

        # Dispatch into a full queue follows the start of its oldest entry.
        oldest, entering = pcs[: -machine.dispatch.queue_depth], pcs[machine.dispatch.queue_depth :]
        stalled = dispatched[entering] == start[oldest]
        of_dispatch[entering[stalled]] = oldest[stalled]

        # An instruction that was queued behind another follows that one's start.
        ahead, behind = pcs[:-1], pcs[1:]
        queued = start[ahead] >= dispatched[behind]
        of_start[behind[queued]] = ahead[queued]

        # One that waited at the head follows the work that retired, or freed a resource, just as it started.
        working, waited = pcs[times.free[pcs] > start[pcs]], pcs[start[pcs] > at_head[pcs]]
        for ends in (times.retired, times.free):
            followers, leaders = _starting_as_one_ends(waited, start, working, ends)
            of_start[followers] = leaders

    # A WAIT that could not pass at once follows its SIGNAL.
    blocked = (released_by != NO_MOMENT) & (start > at_head)
    of_start[blocked] = released_by[blocked]
    return np.r_[of_start, of_dispatch]


def _starting_as_one_ends(
    followers: np.ndarray, start: np.ndarray, leaders: np.ndarray, ends: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The pcs in `followers` that start in the cycle in which one of `leaders` ends, and that one for each."""
    if not len(leaders):
        return followers[:0], leaders
    by_end = leaders[np.argsort(ends[leaders], kind="stable")]
    nearest = by_end[np.searchsorted(ends[by_end], start[followers]).clip(max=len(by_end) - 1)]
    matches = ends[nearest] == start[followers]
    return followers[matches], nearest[matches]


def _port_from(code: Code, machine: Kea1, times: Times) -> np.ndarray:
    """By pc: the cycle from which a transfer waits on the port, unless its own engine is the limit."""
    found, limit = np.full(len(code), _NEVER), machine.engine_bytes_per_cycle
    for op, (pcs, operands) in code.columns.items():
        if not isinstance(op, Transfer):
            continue
        data_from = times.start[pcs] + op.cycles(operands, machine)
        slowed = times.free[pcs] - data_from > np.ceil(transfer_bytes(operands) / limit)
        on_port = slowed | (limit >= machine.sustained_bytes_per_cycle)
        on_port &= operands.get("route", 0) < Route.SHARED
        found[pcs[on_port]] = data_from[on_port]
    return found
