"""A DRAM port with banks, open rows, refresh and bus turnaround."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

import numpy as np
from simpy import Environment, Event

from archsim.config.lpddr import Lpddr
from archsim.kernel.events import Process, now
from archsim.kernel.timeline import NO_LAYER, from_rows
from archsim.memory.fifo_port import FifoPort
from archsim.memory.port import Runs

_ACTIVATES_IN_A_WINDOW = 4
_LONG_AGO = -(2**40)


@dataclass(slots=True)
class _Bank:
    row: int | None = None
    may_activate: int = 0
    may_access: int = 0
    may_precharge: int = 0


class LpddrPort:
    """Serves requests in order of arrival, a page at a time. Consecutive pages are in consecutive banks.

    A client asks for its next page as soon as the data of the last begins, so that row is opened meanwhile.
    """

    def __init__(self, env: Environment, timing: Lpddr, bytes_per_cycle: float, clock: int) -> None:
        self._env, self._timing, self._width = env, timing, bytes_per_cycle
        in_ns = ((key.removesuffix("_ns"), value) for key, value in timing if key.endswith("_ns"))
        self._cycles = {key: ceil(value * clock / 1e9) for key, value in in_ns}
        self._refresh_interval = timing.trefi_ns * clock / 1e9
        self._banks, self._bus = [_Bank() for _ in range(timing.banks)], FifoPort()
        self._activates = deque([_LONG_AGO] * _ACTIVATES_IN_A_WINDOW, _ACTIVATES_IN_A_WINDOW)
        self._last_wrote = False
        self._counts = Counter(dict.fromkeys(("row_hits", "row_misses", "turnarounds", "refreshes"), 0))
        self._log: list[tuple[int, ...]] = []

    def transfer(self, size: int, *, rank: int, limit: int, writes: bool, runs: Runs) -> Event:
        return self._env.process(self._move(runs, limit, writes))

    def spans(self) -> np.ndarray:
        return from_rows(self._log)

    def counters(self, ticks: int) -> dict[str, int]:
        self._refresh_until(ticks)
        return {f"dram_{name}": count for name, count in self._counts.items()}

    def _move(self, runs: Runs, limit: int, writes: bool) -> Process:
        env, done = self._env, 0
        for page, bursts, size in self._by_page(*runs()):
            start, end = self._serve(page, max(bursts * self._timing.burst_bytes, size), writes)
            self._log.append((start, end, NO_LAYER, 0, size) if writes else (start, end, NO_LAYER, size, 0))
            begins = max(start, done)  # a slow client is still taking the last page
            done = max(end, begins + ceil(size / limit))
            yield env.timeout(begins - now(env))
        yield env.timeout(done - now(env))

    def _by_page(self, starts: np.ndarray, length: int) -> Iterator[list[int]]:
        """Each page in turn, with its bursts and useful bytes. Neighbouring runs share a burst."""
        page_size, burst = self._timing.page_size, self._timing.burst_bytes
        counts = (starts + length - 1) // page_size - starts // page_size + 1
        starts, within = starts.repeat(counts), np.arange(counts.sum()) - (np.cumsum(counts) - counts).repeat(counts)
        pages = starts // page_size + within
        low, high = np.maximum(starts, pages * page_size), np.minimum(starts + length, (pages + 1) * page_size)
        first, last = low // burst, (high - 1) // burst
        bursts = last - first + 1
        bursts[1:] -= first[1:] == last[:-1]
        changes = np.flatnonzero(np.diff(pages, prepend=-1))
        columns = pages[changes], np.add.reduceat(bursts, changes), np.add.reduceat(high - low, changes)
        return iter(np.column_stack(columns).tolist())

    def _serve(self, page: int, on_bus: int, writes: bool) -> tuple[int, int]:
        cycles, asked, (row, number) = self._cycles, now(self._env), divmod(page, len(self._banks))
        self._refresh_until(max(asked, self._bus.free))
        bank, latency = self._banks[number], cycles["write_latency" if writes else "read_latency"]
        self._counts["row_hits" if bank.row == row else "row_misses"] += 1
        if bank.row != row:
            closed = 0 if bank.row is None else max(asked, bank.may_precharge) + cycles["trp"]
            spaced = max(self._activates[-1] + cycles["trrd"], self._activates[0] + cycles["tfaw"])
            self._activates.append(activated := max(asked, bank.may_activate, closed, spaced))
            bank.row, bank.may_access, bank.may_precharge = row, activated + cycles["trcd"], activated + cycles["tras"]
        ready = max(asked, bank.may_access) + latency
        if writes != self._last_wrote and self._log:
            self._counts["turnarounds"] += 1
            ready = max(ready, self._bus.free + (cycles["trtw"] if writes else cycles["twtr"] + latency))
        self._last_wrote, duration = writes, ceil(on_bus / self._width)
        end = self._bus.serve(ready, duration)
        bank.may_precharge = max(bank.may_precharge, end + cycles["twr"] if writes else end - latency)
        return end - duration, end

    def _refresh_until(self, tick: int) -> None:
        """Each refresh closes all rows. Those that fell due while the port was idle cost nothing more."""
        due = int(tick // self._refresh_interval)
        if (missed := due - self._counts["refreshes"]) > 0:
            first, last = (ceil(count * self._refresh_interval) for count in (due - missed + 1, due))
            length = self._cycles["trp_all"] + self._cycles["trfc"]
            began = max(first, *(max(bank.may_precharge, bank.may_activate) for bank in self._banks))
            for bank in self._banks:
                bank.row, bank.may_activate = None, max(began + missed * length, last + length)
            self._counts["refreshes"] = due
