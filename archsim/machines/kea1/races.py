"""Finds accesses by two units to the same address that no SIGNAL and WAIT put in order."""

from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from archsim.isa.kea1.code import Code
from archsim.isa.kea1.fields import Space
from archsim.isa.kea1.footprints import Footprints
from archsim.isa.kea1.op import Unit
from archsim.isa.kea1.program import Kea1Program
from archsim.units.semaphore import SIGNAL, WAIT, events_and_amounts

_PAIRS_AT_A_TIME = 1 << 18
_Clock = tuple[int, ...]
"""For each unit, its last pc that is known to have retired."""
_NOTHING_RETIRED: _Clock = (-1,) * len(Unit)


def shared_events(code: Code) -> list[int]:
    """The events with several signalling or several waiting units, whose pairing depends on timing."""
    shared = set()
    for pcs, operands in (code.of(SIGNAL), code.of(WAIT)):
        users = set(zip(operands["event"].tolist(), code.units[pcs].tolist(), strict=True))
        units_of = Counter(event for event, _ in users)
        shared |= {event for event, units in units_of.items() if units > 1}
    return sorted(shared)


def races(program: Kea1Program, touched: Footprints, order: np.ndarray) -> Iterator[str]:
    """`order` lists the pcs as they took effect, and decides which SIGNAL each WAIT consumed."""
    clocks = vector_clocks(program.code, order)
    units = program.code.units[touched.pc]
    for space in Space:
        here = (touched.space == space) & (touched.pc >= program.entry_pc)
        rows = {unit: np.flatnonzero(here & (units == unit)) for unit in Unit}
        for one, other in combinations(Unit, 2):
            for first, second in _unordered(touched, clocks, one, rows[one], other, rows[other]):
                if (address := shared_address(touched, first, second)) is not None:
                    yield _describe(program, touched, sorted((first, second)), f"{space.name} address {address}")


def _describe(program: Kea1Program, touched: Footprints, rows: list[int], where: str) -> str:
    earlier, later = (int(touched.pc[row]) for row in rows)
    did, does = ("writes" if touched.writes[row] else "reads" for row in rows)
    return (
        f"{program.locate(later)} {does} {where}, which {program.describe(earlier)} "
        f"{did}, and nothing orders them. Put a SIGNAL after the one and a WAIT before the other."
    )


def _merged(one: _Clock, other: _Clock) -> _Clock:
    return tuple(map(max, one, other))


def vector_clocks(code: Code, order: np.ndarray) -> np.ndarray:
    """The vector clock in force at each pc."""
    events, amounts = events_and_amounts(code)
    is_signal = np.zeros(len(code), bool)
    is_signal[code.of(SIGNAL).pcs] = True
    # For each event, what has been given and not yet taken: an amount, and what its giver knew to have retired.
    gifts: defaultdict[int, deque[tuple[int, _Clock]]] = defaultdict(deque)
    # For each unit, its WAITs and its clock after each, beginning with one above the program.
    wait_pcs: list[list[int]] = [[-1] for _ in Unit]
    history: list[list[_Clock]] = [[_NOTHING_RETIRED] for _ in Unit]
    pcs = order[amounts[order] > 0]
    columns = pcs, is_signal[pcs], code.units[pcs], events[pcs], amounts[pcs]
    for pc, gives, unit, event, amount in zip(*(column.tolist() for column in columns), strict=True):
        clock = history[unit][-1]
        if gives:
            with_own_work = (*clock[:unit], pc, *clock[unit + 1 :])
            at_its_dispatch = history[Unit.CTRL][bisect_left(wait_pcs[Unit.CTRL], pc) - 1]
            gifts[event].append((amount, _merged(with_own_work, at_its_dispatch)))
            continue
        while amount > 0 and gifts[event]:
            available, known = gifts[event].popleft()
            clock = _merged(clock, known)
            if available > amount:
                gifts[event].appendleft((available - amount, known))
            amount -= available
        wait_pcs[unit].append(pc)
        history[unit].append(clock)

    def in_force(unit: Unit, at: np.ndarray) -> np.ndarray:
        last_wait_above = np.searchsorted(wait_pcs[unit], at) - 1
        return np.array(history[unit])[last_wait_above]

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
    my_writes, my_reads = ones[touched.writes[ones] == 1], ones[touched.writes[ones] == 0]
    their_writes = others[touched.writes[others] == 1]
    for mine, theirs in ((my_writes, others), (my_reads, their_writes)):
        # Clocks only grow, so theirs that are unordered with one of mine form a range: from the first that mine does
        # not know to have retired, up to the first that knows that of mine.
        my_pcs, their_pcs = touched.pc[mine], touched.pc[theirs]
        firsts = np.searchsorted(their_pcs, clocks[my_pcs, other], side="right")
        stops = np.searchsorted(clocks[their_pcs, one], my_pcs)
        yield from near_pairs(touched, mine, theirs, firsts, stops)


def near_pairs(
    touched: Footprints, mine: np.ndarray, theirs: np.ndarray, firsts: np.ndarray, stops: np.ndarray
) -> Iterator[tuple[int, int]]:
    """Each row of mine with those in its range of theirs, where their bounds overlap."""
    for my_index, their_index in _pairs_in_ranges(firsts, stops):
        left, right = mine[my_index], theirs[their_index]
        near = (touched.low[left] < touched.high[right]) & (touched.low[right] < touched.high[left])
        yield from zip(left[near].tolist(), right[near].tolist(), strict=True)


def _pairs_in_ranges(firsts: np.ndarray, stops: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Every i and j with firsts[i] <= j < stops[i]. They come in chunks, since there may be quadratically many."""
    counts = np.maximum(stops - firsts, 0)
    pairs_through, total = np.cumsum(counts), int(counts.sum())
    pairs_before = pairs_through - counts
    for begin in range(0, total, _PAIRS_AT_A_TIME):
        numbers = np.arange(begin, min(begin + _PAIRS_AT_A_TIME, total))
        i = np.searchsorted(pairs_through, numbers, side="right")
        yield i, firsts[i] + numbers - pairs_before[i]


def shared_address(touched: Footprints, first: int, second: int) -> int | None:
    """The lowest address that both rows touch."""
    ones, others = touched.run_starts(first, repeats=False), np.sort(touched.run_starts(second, repeats=False))
    # For each run of the first row, the earliest of the second's that ends after it begins.
    index = np.searchsorted(others, ones - touched.run[second], side="right")
    nearest = others[index.clip(max=len(others) - 1)]
    overlap = (nearest < ones + touched.run[first]) & (ones < nearest + touched.run[second])
    return int(np.maximum(ones, nearest)[overlap].min()) if overlap.any() else None
