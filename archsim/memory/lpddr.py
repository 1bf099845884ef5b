"""A DRAM controller that queues requests, opens their rows ahead, refreshes, and turns the bus round."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count
from math import ceil
from typing import NamedTuple

import numpy as np
from simpy import Environment, Event

from archsim.config.lpddr import Lpddr
from archsim.kernel.events import now
from archsim.kernel.timeline import NO_LAYER, from_rows
from archsim.memory.port import Runs

_ACTIVATES_IN_A_WINDOW = 4
_LONG_AGO = -(2**40)

_Visit = tuple[int, int, int]
"""What a transfer needs of one page before it moves to another: the page, the bursts and the useful bytes."""


class _Cycles(NamedTuple):
    """The device's timing in cycles of the port. Each field is the setting of that name, less its `_ns`."""

    read_latency: int
    write_latency: int
    trcd: int
    tras: int
    trp: int
    trp_all: int
    trrd: int
    tfaw: int
    twr: int
    twtr: int
    trtw: int
    trfc: int


@dataclass(slots=True, eq=False)
class _Bank:
    row: int | None = None
    may_activate: int = 0
    may_access: int = 0
    may_precharge: int = 0


@dataclass(slots=True)
class _Transfer:
    to_ask: deque[_Visit]
    unserved: int
    bytes_per_cycle: float
    writes: bool
    done: Event
    taken_by: int = 0
    """When the client will have taken, or given, all the data that has been served."""


@dataclass(slots=True, eq=False)
class _Request:
    transfer: _Transfer
    bank: _Bank
    row: int
    bursts: int
    size: int
    arrived: int


class LpddrPort:
    """Consecutive pages are in consecutive banks, and a request is a transfer's visit to one page.

    Clients offer requests at their own rate to a bounded queue. A request's row may open from the cycle in which it
    enters the queue, while the bus serves others. Each bank keeps its requests in order, and among the banks the
    request that can start first is next. The controller wakes once for each request.
    """

    def __init__(self, env: Environment, timing: Lpddr, bytes_per_cycle: float, clock: int) -> None:
        self._env, self._timing, self._width = env, timing, bytes_per_cycle
        self._cycles = _Cycles(*(ceil(getattr(timing, f"{name}_ns") * clock / 1e9) for name in _Cycles._fields))
        self._refresh_interval = timing.trefi_ns * clock / 1e9
        self._banks = [_Bank() for _ in range(timing.banks)]
        self._activates = deque([_LONG_AGO] * _ACTIVATES_IN_A_WINDOW, _ACTIVATES_IN_A_WINDOW)
        self._next_activate = 0  # by tRRD and tFAW
        self._next_read = self._next_write = 0  # by the bus and its turnaround
        self._last_wrote: bool | None = None

        self._offers: list[tuple[int, int, _Transfer]] = []  # a heap: when each transfer has its next request ready
        self._offer_numbers = count()
        self._queue: list[_Request] = []
        self._queued_bursts = self._overtaking_bursts = 0
        self._has_room_since = self._busy_until = 0
        self._alarm: Event | None = None

        self._row_misses = self._turnarounds = self._refreshes = 0
        self._log: list[tuple[int, ...]] = []

    def transfer(self, size: int, *, rank: int, limit: float, writes: bool, runs: Runs) -> Event:
        """Fires when the last byte has moved, at no more than `limit` a cycle."""
        visits, cycle = deque(_visits(*runs(), self._timing)), now(self._env)
        transfer = _Transfer(visits, len(visits), limit, writes, self._env.event())
        heappush(self._offers, (cycle, next(self._offer_numbers), transfer))
        if cycle >= self._busy_until:
            self._serve_next()
        return transfer.done

    def spans(self) -> np.ndarray:
        return from_rows(self._log)

    def counters(self, ticks: int) -> dict[str, int]:
        self._refresh_until(ticks)
        return {
            "dram_row_hits": len(self._log) - self._row_misses,
            "dram_row_misses": self._row_misses,
            "dram_turnarounds": self._turnarounds,
            "dram_refreshes": self._refreshes,
        }

    def _on_alarm(self, alarm: Event) -> None:
        if alarm is self._alarm:  # else a new transfer woke the controller sooner
            self._serve_next()

    def _serve_next(self) -> None:
        cycle = now(self._env)
        self._admit(cycle)
        if self._queue:
            self._refresh_until(cycle)
            self._serve(self._choose(cycle), cycle)
            wakes = self._busy_until
        elif self._offers:
            wakes = self._offers[0][0]
        else:
            return
        self._alarm = self._env.timeout(wakes - cycle)
        self._alarm.callbacks.append(self._on_alarm)

    def _admit(self, cycle: int) -> None:
        """Queues what clients have offered since the controller last woke, each as of the cycle that it got in."""
        offers, banks = self._offers, self._banks
        while offers and offers[0][0] <= cycle and self._queued_bursts < self._timing.queue_bursts:
            offered, _, transfer = heappop(offers)
            page, bursts, size = transfer.to_ask.popleft()
            row, bank = divmod(page, len(banks))
            arrived = max(offered, self._has_room_since)
            self._queue.append(_Request(transfer, banks[bank], row, bursts, size, arrived))
            self._queued_bursts += bursts
            if transfer.to_ask:
                next_offer = arrived + ceil(size / transfer.bytes_per_cycle)
                heappush(offers, (next_offer, next(self._offer_numbers), transfer))

    def _choose(self, cycle: int) -> _Request:
        """Lest the oldest request starve, no more than a queueful may overtake it."""
        oldest = chosen = self._queue[0]
        if len(self._queue) > 1 and self._overtaking_bursts < self._timing.queue_bursts:
            soonest, banks_seen = self._first_access(oldest), {oldest.bank}
            for request in self._queue:
                if soonest <= cycle:
                    break
                if request.bank not in banks_seen:
                    banks_seen.add(request.bank)
                    if (access := self._first_access(request)) < soonest:
                        soonest, chosen = access, request
        self._overtaking_bursts = 0 if chosen is oldest else self._overtaking_bursts + chosen.bursts
        return chosen

    def _activation(self, request: _Request) -> int:
        """The first cycle in which the request's row can open, once any other row of its bank has closed."""
        bank = request.bank
        if bank.row is None:
            return max(request.arrived, bank.may_activate, self._next_activate)
        return max(max(request.arrived, bank.may_precharge) + self._cycles.trp, self._next_activate)

    def _first_access(self, request: _Request) -> int:
        """The first cycle that its bank and the bus allow for the request's first read or write command."""
        bank = request.bank
        row_is_open = bank.may_access if bank.row == request.row else self._activation(request) + self._cycles.trcd
        return max(row_is_open, self._next_write if request.transfer.writes else self._next_read)

    def _open_row(self, request: _Request) -> None:
        cycles, bank, activated = self._cycles, request.bank, self._activation(request)
        bank.row, bank.may_access, bank.may_precharge = request.row, activated + cycles.trcd, activated + cycles.tras
        self._activates.append(activated)
        self._next_activate = max(activated + cycles.trrd, self._activates[0] + cycles.tfaw)
        self._row_misses += 1

    def _serve(self, request: _Request, cycle: int) -> None:
        cycles, bank, writes = self._cycles, request.bank, request.transfer.writes
        if bank.row != request.row:
            self._open_row(request)
        access = max(cycle, self._first_access(request))
        duration = ceil(max(request.bursts * self._timing.burst_bytes, request.size) / self._width)
        self._busy_until = access + duration

        if self._queued_bursts >= self._timing.queue_bursts:
            self._has_room_since = access
        self._queue.remove(request)
        self._queued_bursts -= request.bursts

        start = access + (cycles.write_latency if writes else cycles.read_latency)
        end = start + duration
        if writes:
            self._next_read, self._next_write = end + cycles.twtr, self._busy_until
            bank.may_precharge = max(bank.may_precharge, end + cycles.twr)
            self._log.append((start, end, NO_LAYER, 0, request.size))
        else:
            self._next_read, self._next_write = self._busy_until, end + cycles.trtw - cycles.write_latency
            bank.may_precharge = max(bank.may_precharge, self._busy_until)
            self._log.append((start, end, NO_LAYER, request.size, 0))
        if self._last_wrote not in (None, writes):
            self._turnarounds += 1
        self._last_wrote = writes
        self._deliver(request, start, end, cycle)

    def _deliver(self, request: _Request, start: int, end: int, cycle: int) -> None:
        transfer = request.transfer
        begins = max(start, transfer.taken_by)  # a slow client is still taking earlier data
        transfer.taken_by = max(end, begins + ceil(request.size / transfer.bytes_per_cycle))
        transfer.unserved -= 1
        if not transfer.unserved:
            self._env.timeout(transfer.taken_by - cycle).callbacks.append(transfer.done.trigger)

    def _refresh_until(self, cycle: int) -> None:
        """Each refresh closes all rows. Those that fell due while the port was idle cost nothing more."""
        due = int(cycle // self._refresh_interval)
        if due <= self._refreshes:
            return
        first_due, last_due = ceil((self._refreshes + 1) * self._refresh_interval), ceil(due * self._refresh_interval)
        length = self._cycles.trp_all + self._cycles.trfc
        began = max(first_due, *(max(bank.may_precharge, bank.may_activate) for bank in self._banks))
        ended = max(began + (due - self._refreshes) * length, last_due + length)
        for bank in self._banks:
            bank.row, bank.may_activate = None, ended
        self._refreshes = due


def _visits(starts: np.ndarray, length: int, timing: Lpddr) -> Iterator[_Visit]:
    """The pages that runs of `length` bytes visit, in order. Neighbouring runs share a burst."""
    page_size, burst = timing.page_size, timing.burst_bytes
    if len(starts) == 1:  # most transfers are one run, for which NumPy's overhead would be most of the work
        low = int(starts[0])
        end = low + length
        while low < end:
            page = low // page_size
            high = min(end, (page + 1) * page_size)
            yield page, (high - 1) // burst - low // burst + 1, high - low
            low = high
        return

    # Cut the runs into pieces, each within a page.
    pieces = (starts + length - 1) // page_size - starts // page_size + 1
    piece_in_run = np.arange(pieces.sum()) - (np.cumsum(pieces) - pieces).repeat(pieces)
    starts = starts.repeat(pieces)
    pages = starts // page_size + piece_in_run
    lows, highs = np.maximum(starts, pages * page_size), np.minimum(starts + length, (pages + 1) * page_size)

    first_burst, last_burst = lows // burst, (highs - 1) // burst
    bursts = last_burst - first_burst + 1
    bursts[1:] -= first_burst[1:] == last_burst[:-1]

    # Consecutive pieces in one page are one visit.
    firsts = np.flatnonzero(np.diff(pages, prepend=-1))
    visit_bursts, visit_bytes = np.add.reduceat(bursts, firsts), np.add.reduceat(highs - lows, firsts)
    yield from zip(pages[firsts].tolist(), visit_bursts.tolist(), visit_bytes.tolist(), strict=True)
