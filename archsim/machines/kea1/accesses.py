"""What follows from the addresses that a KEA-1 program touches: DRAM runs, bank loads, traffic and live data."""

from functools import cache, cached_property

import numpy as np

from archsim.config.kea1 import WORD_BYTES, Kea1
from archsim.isa.kea1.fields import Space
from archsim.isa.kea1.footprints import Footprints, footprints
from archsim.isa.kea1.program import Kea1Program

ON_CHIP = (Space.SPM_A, Space.SPM_W, Space.ACC)
_GRANULES = 1024


class Accesses:
    def __init__(self, program: Kea1Program, machine: Kea1) -> None:
        self._program, self._machine = program, machine

    @cached_property
    def table(self) -> Footprints:
        return footprints(self._program.code, self._machine)

    @cached_property
    def _dram_rows(self) -> dict[int, int]:
        rows = np.flatnonzero(self.table.space == Space.DRAM)
        return dict(zip(self.table.pc[rows].tolist(), rows.tolist(), strict=True))

    def dram_runs(self, offset: int, pc: int) -> tuple[np.ndarray, int]:
        table, row = self.table, self._dram_rows[pc]
        inner, outer = (
            np.arange(table.count1[row]) * table.stride1[row],
            np.arange(table.count2[row]) * table.stride2[row],
        )
        return (offset + table.base[row] + outer[:, None] + inner).ravel(), int(table.run[row])

    def moved_bytes(self) -> np.ndarray:
        """Of each row of the table, in each direction that it has."""
        table = self.table
        return table.run * table.count1 * table.count2 * np.where(table.space == Space.ACC, WORD_BYTES, 1)

    @cached_property
    def bank_words(self) -> list[np.ndarray | None]:
        """For each instruction, the words that it needs of every bank. Adding to ACC is one access."""
        conflicts = self._machine.bank_conflicts
        assert conflicts
        table, banks, word = self.table, conflicts.banks, conflicts.word_bytes
        period = banks * word

        @cache
        def histogram(
            space: int, base: int, run: int, count1: int, stride1: int, count2: int, stride2: int
        ) -> np.ndarray:
            starts = (base + np.arange(count2)[:, None] * stride2 + np.arange(count1) * stride1).ravel()
            first, last = starts // word, (starts + run - 1) // word
            first[1:] += first[1:] == last[:-1]  # a word is kept for the next run
            bank, words = np.arange(banks)[:, None], np.zeros((len(ON_CHIP), banks))
            words[space] = ((last - bank) // banks - (first - 1 - bank) // banks).sum(1)
            return words.ravel()

        found: list[np.ndarray | None] = [None] * len(self._program)
        columns = (
            table.pc,
            table.space,
            table.base % period,
            table.run,
            table.count1,
            table.stride1,
            table.count2,
            table.stride2,
        )
        for pc, *pattern in np.column_stack(columns)[table.space != Space.DRAM].tolist():
            found[pc] = histogram(*pattern) if found[pc] is None else histogram(*pattern) + found[pc]
        return found

    def occupancy(self, start: np.ndarray, free: np.ndarray, edges: np.ndarray) -> dict[str, np.ndarray]:
        """A granule is live from a write until the last read before it is written again."""
        table, found = self.table, {}
        order = np.argsort(start[table.pc], kind="stable")
        for space in ON_CHIP:
            rows, size = order[(table.space[order] == space) & (start[table.pc[order]] >= 0)], space.size(self._machine)
            low, high = table.low[rows] * _GRANULES // size, -(-table.high[rows] * _GRANULES // size)
            written, read, lives = np.full(_GRANULES, -1), np.full(_GRANULES, -1), []
            columns = low, high, table.reads[rows], table.writes[rows], start[table.pc[rows]], free[table.pc[rows]]
            for first, last, reads, writes, began, ended in np.column_stack(columns).tolist():
                since, until = written[first:last], read[first:last]
                if not writes:
                    until[:] = ended
                elif not reads:
                    done = until > since
                    lives.append(np.array([since[done], until[done]]))
                    since[done | (since < 0)], until[:] = began, -1
            began, ended = np.concatenate([*lives, np.array([written, read])[:, read > written]], axis=1)
            so_far = _time_since(began[began >= 0], edges) - _time_since(ended[began >= 0], edges)
            found[space.name] = np.diff(so_far) / np.diff(edges) / _GRANULES
        return found


def _time_since(ticks: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """For each edge, the sum of its distances from all earlier ticks."""
    ticks = np.sort(ticks)
    earlier = np.searchsorted(ticks, edges)
    return earlier * edges - np.r_[0, np.cumsum(ticks)][earlier]
