"""How many words each instruction needs of each scratchpad bank, for the model of bank conflicts."""

from functools import cache

import numpy as np

from archsim.config.kea1 import BankConflicts
from archsim.isa.kea1.fields import ON_CHIP, Space
from archsim.isa.kea1.footprints import Footprints


def bank_loads(touched: Footprints, instructions: int, conflicts: BankConflicts) -> list[np.ndarray | None]:
    """By pc: the words in every bank of every on-chip space, or None for none at all. Adding to ACC is one access."""
    banks, word = conflicts.banks, conflicts.word_bytes

    @cache  # a program has few distinct patterns
    def words_by_bank(
        space: int, base: int, run: int, inner_count: int, inner_stride: int, outer_count: int, outer_stride: int
    ) -> np.ndarray:
        starts = (base + np.arange(outer_count)[:, None] * outer_stride + np.arange(inner_count) * inner_stride).ravel()
        first, last = starts // word, (starts + run - 1) // word
        first[1:] += first[1:] == last[:-1]  # a run's last word is kept, in case the next begins in it
        bank = np.arange(banks)[:, None]
        # Word w lies in bank w % banks, so (w - bank) // banks goes up by one at each word of that bank.
        in_each_run = (last - bank) // banks - (first - 1 - bank) // banks
        words = np.zeros((len(ON_CHIP), banks))
        words[space] = in_each_run.sum(axis=1)
        return words.ravel()

    loads: list[np.ndarray | None] = [None] * instructions
    base = touched.base % (banks * word)  # the rest of it does not change the banks
    dimensions = touched.inner_count, touched.inner_stride, touched.outer_count, touched.outer_stride
    rows = np.column_stack([touched.pc, touched.space, base, touched.run, *dimensions])
    for pc, *pattern in rows[touched.space != Space.DRAM].tolist():
        words, so_far = words_by_bank(*pattern), loads[pc]
        loads[pc] = words if so_far is None else words + so_far
    return loads
