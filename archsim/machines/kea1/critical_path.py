"""The critical path of a KEA-1 core.

Each instruction has two moments: its dispatch and its start. Each moment has one earlier moment that held it up, and
the cycles between the two are charged to whatever did.
"""

from typing import NamedTuple

import numpy as np

from archsim.config.kea1 import Kea1
from archsim.isa.kea1 import costs
from archsim.isa.kea1 import table as isa
from archsim.isa.kea1.code import Code
from archsim.isa.kea1.table import Unit
from archsim.kernel.timeline import spans

_NAMES = {unit: "dispatcher" if unit == Unit.CTRL else unit.name.rstrip("01") for unit in Unit}


class Times(NamedTuple):
    dispatched: np.ndarray
    start: np.ndarray
    free: np.ndarray
    retired: np.ndarray


def critical_path(
    code: Code, machine: Kea1, times: Times, work: np.ndarray, releases: np.ndarray
) -> dict[str, np.ndarray]:
    count, before = len(code), _moments_before(code, machine, times, releases).tolist()
    ends = np.maximum(times.retired, times.start + 1)
    path = [int(ends.argmax())]
    while before[path[-1]] >= 0:
        path.append(before[path[-1]])
    moments = np.array(path[::-1])
    pcs, ticks = moments % count, np.r_[times.start, times.dispatched][moments]
    start, end, units = ticks, np.r_[ticks[1:], ends.max()], np.where(moments < count, code.units[pcs], Unit.CTRL)
    split = np.minimum(end, _port_from(code, machine, times)[pcs])
    split[units == Unit.CTRL] = end[units == Unit.CTRL]
    own, on_port = (spans(*sides, layer=work["layer"][pcs]) for sides in ((start, split), (split, end)))
    found = {
        name: own[np.isin(units, [unit for unit in Unit if _NAMES[unit] == name]) & (split > start)]
        for name in dict.fromkeys(_NAMES.values())
    }
    return found | {"DRAM": on_port[end > split]}


def _moments_before(code: Code, machine: Kea1, times: Times, releases: np.ndarray) -> np.ndarray:
    """Moment pc is a start, and moment count + pc a dispatch. Later rules overrule earlier ones."""
    count, (dispatched, start, free, retired) = len(code), times
    every, on_ctrl = np.arange(count), code.units == Unit.CTRL
    of_start, of_dispatch = every + count, np.r_[-1, np.where(on_ctrl, every, every + count)[:-1]]
    of_dispatch[dispatched <= 0] = -1
    examined = dispatched.copy()
    for unit in isa.queued_units(machine):
        pcs, depth = np.flatnonzero((code.units == unit) & (start >= 0)), machine.dispatch.queue_depth
        stalled = dispatched[pcs[depth:]] == start[pcs[:-depth]]
        of_dispatch[pcs[depth:][stalled]] = pcs[:-depth][stalled]
        queued = start[pcs[:-1]] >= dispatched[pcs[1:]]
        of_start[pcs[1:][queued]] = pcs[:-1][queued]
        examined[pcs] = np.maximum(dispatched[pcs], np.r_[0, start[pcs[:-1]]][: len(pcs)]) + 1
        holders, late = pcs[free[pcs] > start[pcs]], pcs[start[pcs] > examined[pcs]]
        for ends in (retired, free) if len(holders) else ():
            by_end = holders[np.argsort(ends[holders], kind="stable")]
            holder = by_end[np.searchsorted(ends[by_end], start[late]).clip(max=len(by_end) - 1)]
            of_start[late[ends[holder] == start[late]]] = holder[ends[holder] == start[late]]
    blocked = (releases >= 0) & (start > examined)
    of_start[blocked] = releases[blocked]
    return np.r_[of_start, of_dispatch]


def _port_from(code: Code, machine: Kea1, times: Times) -> np.ndarray:
    """The cycle from which a transfer waits on the port, unless its own engine is the limit."""
    found, limit = np.full(len(code), np.iinfo(np.int64).max), machine.dma.bytes_per_cycle
    for op in (isa.DMA_LD, isa.DMA_ST):
        pcs, operands = code.of(op)
        data_from = times.start[pcs] + costs.OCCUPANCY[op](operands, machine)
        slowed = times.free[pcs] - data_from > costs.ceil_div(costs.dma_bytes(operands), limit)
        on_port = slowed | (limit >= machine.port_bytes_per_cycle)
        found[pcs[on_port]] = data_from[on_port]
    return found
