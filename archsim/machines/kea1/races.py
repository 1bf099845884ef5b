"""Finds accesses by two units to the same address that no SIGNAL and WAIT put in order."""

from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from archsim.isa.kea1 import table as isa
from archsim.isa.kea1.code import Code
from archsim.isa.kea1.fields import Space
from archsim.isa.kea1.footprints import Footprints
from archsim.isa.kea1.program import Kea1Program
from archsim.isa.kea1.table import Unit

_PAIRS_AT_A_TIME = 1 << 18
_Clock = tuple[int, ...]
"""For each unit, its last pc that is known to have retired."""
_NOTHING_RETIRED: _Clock = (-1,) * len(Unit)


def shared_events(code: Code) -> list[int]:
    """The events with several signalling or several waiting units, whose pairing depends on timing."""
    shared = set()
    for pcs, operands in (code.of(isa.SIGNAL), code.of(isa.WAIT)):
        users = set(zip(operands["event"].tolist(), code.units[pcs].tolist(), strict=True))
        events = [event for event, _ in users]
        shared |= {event for event in events if events.count(event) > 1}
    return sorted(shared)


def races(program: Kea1Program, touched: Footprints, order: np.ndarray) -> Iterator[str]:
    """`order` lists the pcs as they took effect, and decides which SIGNAL each WAIT consumed."""
    clocks = _clocks(program.code, order)
    units = program.code.units[touched.pc]
    for space in Space:
        here = (touched.space == space) & (touched.pc >= program.entry_pc)
        rows = {unit: np.flatnonzero(here & (units == unit)) for unit in Unit}
        for one, other in combinations(Unit, 2):
            for first, second in _unordered(touched, clocks, one, rows[one], other, rows[other]):
                if (address := _shared_address(touched, first, second)) is not None:
                    yield _describe(program, touched, sorted((first, second)), f"{space.name} address {address}")


def _describe(program: Kea1Program, touched: Footprints, rows: list[int], where: str) -> str:
    earlier, later = (int(touched.pc[row]) for row in rows)
    did, does = ("writes" if touched.writes[row] else "reads" for row in rows)
    return (
        f"{program.place(later)}: {program.describe(later)} {does} {where}, which {program.describe(earlier)} "
        f"{did}, and nothing orders them. Put a SIGNAL after the one and a WAIT before the other."
    )


def _merged(one: _Clock, other: _Clock) -> _Clock:
    return tuple(map(max, one, other))


def _clocks(code: Code, order: np.ndarray) -> np.ndarray:
    """The vector clock in force at each pc."""
    events, amounts = np.zeros((2, len(code)), np.int64)
    for op, name in ((isa.SIGNAL, "inc"), (isa.WAIT, "threshold")):
        pcs, operands = code.of(op)
        events[pcs], amounts[pcs] = operands["event"], operands[name]
    pcs = order[amounts[order] > 0]
    tokens: defaultdict[int, deque[tuple[int, _Clock]]] = defaultdict(deque)
    wait_pcs: list[list[int]] = [[-1] for _ in Unit]
    history: list[list[_Clock]] = [[_NOTHING_RETIRED] for _ in Unit]
    columns = pcs, code.opcodes[pcs], code.units[pcs], events[pcs], amounts[pcs]
    for pc, opcode, unit, event, amount in zip(*(column.tolist() for column in columns), strict=True):
        clock = history[unit][-1]
        if opcode == isa.SIGNAL.code:
            inherited = history[Unit.CTRL][bisect_left(wait_pcs[Unit.CTRL], pc) - 1]
            tokens[event].append((amount, _merged(inherited, (*clock[:unit], pc, *clock[unit + 1 :]))))
            continue
        while amount > 0 and tokens[event]:
            available, known = tokens[event].popleft()
            clock = _merged(clock, known)
            if available > amount:
                tokens[event].appendleft((available - amount, known))
            amount -= available
        wait_pcs[unit].append(pc)
        history[unit].append(clock)

    def in_force(unit: Unit, at: np.ndarray) -> np.ndarray:
        return np.array(history[unit])[np.searchsorted(wait_pcs[unit], at) - 1]

    clocks = in_force(Unit.CTRL, np.arange(len(code)))  # a CTRL WAIT holds back all later instructions
    for unit in Unit:
        own = np.flatnonzero(code.units == unit)
        clocks[own] = np.maximum(clocks[own], in_force(unit, own))
    return clocks


def _unordered(
    touched: Footprints, clocks: np.ndarray, one: Unit, ones: np.ndarray, other: Unit, others: np.ndarray
) -> Iterator[tuple[int, int]]:
    """Pairs of rows that are unordered, include a write, and have overlapping bounds."""
    if not len(ones) or not len(others):
        return
    for mine, theirs in (
        (ones[touched.writes[ones] == 1], others),
        (ones[touched.writes[ones] == 0], others[touched.writes[others] == 1]),
    ):
        # Clocks only grow, so the other unit's unordered accesses form one range.
        my_pcs, their_pcs = touched.pc[mine], touched.pc[theirs]
        firsts = np.searchsorted(their_pcs, clocks[my_pcs, other], side="right")
        counts = np.maximum(np.searchsorted(clocks[their_pcs, one], my_pcs) - firsts, 0)
        ends = np.cumsum(counts)
        for begin in range(0, int(counts.sum()), _PAIRS_AT_A_TIME):
            pairs = np.arange(begin, min(begin + _PAIRS_AT_A_TIME, ends[-1]))
            index = np.searchsorted(ends, pairs, side="right")
            left, right = mine[index], theirs[firsts[index] + pairs - (ends - counts)[index]]
            near = (touched.low[left] < touched.high[right]) & (touched.low[right] < touched.high[left])
            yield from zip(left[near].tolist(), right[near].tolist(), strict=True)


def _shared_address(touched: Footprints, first: int, second: int) -> int | None:
    ones, others = touched.run_starts(first), np.sort(touched.run_starts(second))
    nearest = np.searchsorted(others, ones - touched.run[second], side="right").clip(max=len(others) - 1)
    hits = (others[nearest] < ones + touched.run[first]) & (ones < others[nearest] + touched.run[second])
    return int(np.maximum(ones, others[nearest])[hits].min()) if hits.any() else None
