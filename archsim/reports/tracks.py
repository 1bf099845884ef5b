"""A run's timeline, thinned out to what a page and a saved result can hold."""

import numpy as np

from archsim.kernel.timeline import NO_LAYER, Timeline
from archsim.reports.metrics import working_spans

_MOST_SLICES, _MOST_IN_A_TRACK = 30_000, 8_000


def tracks(timeline: Timeline, cycles_per_tick: float) -> dict[str, str]:
    """For each unit that works, four numbers a slice, with spaces between.

    They are its start in cycles after that of the slice before, its length, its layer, and the percentage of it in
    which the unit is busy. That is under 100 where one slice stands for several short ones.
    """
    tables = {unit.name: table[table["end"] > table["start"]] for unit, table in working_spans(timeline).items()}
    tables = {name: table for name, table in tables.items() if len(table)}
    most = min(_MOST_SLICES // max(len(tables), 1), _MOST_IN_A_TRACK)
    return {name: _slices(table, timeline.ticks, most, cycles_per_tick) for name, table in tables.items()}


def _slices(table: np.ndarray, ticks: int, most: int, cycles_per_tick: float) -> str:
    """Where there are too many, the spans that start in one window become a slice, named after the longest."""
    table = table[np.argsort(table["start"], kind="stable")]
    lengths = table["end"] - table["start"]
    window = np.arange(len(table)) if len(table) <= most else table["start"] // -(-ticks // most)
    firsts = np.flatnonzero(np.diff(window, prepend=-1))
    start, end = table["start"][firsts], np.maximum.reduceat(table["end"], firsts)
    longest = np.lexsort((-lengths, window))[firsts]
    busy = np.minimum(np.ceil(100 * np.add.reduceat(lengths, firsts) / (end - start)), 100)
    start, end = (np.round(each * cycles_per_tick) for each in (start, end))
    columns = np.diff(start, prepend=0), np.maximum(end - start, 1), np.maximum(table["layer"][longest], NO_LAYER), busy
    return " ".join(map(str, np.column_stack(columns).astype(np.int64).ravel().tolist()))
