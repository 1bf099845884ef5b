"""A critical path from spans alone, for a machine that records no dependencies."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from archsim.kernel.timeline import NO_LAYER, from_rows


class _Work(NamedTuple):
    start: int
    end: int
    layer: int
    cause: str


def walk_back(by_cause: Mapping[str, np.ndarray], ticks: int) -> dict[str, np.ndarray]:
    """From the end: whatever ended last before a span began is taken to be what it waited for."""
    work = [
        _Work(start, end, layer, cause)
        for cause, table in by_cause.items()
        for start, end, layer in table[["start", "end", "layer"]].tolist()
        if end > start
    ]
    # Of spans that end together, the longest is taken.
    work.sort(key=lambda each: (-each.end, each.start, each.layer, each.cause))
    rows: defaultdict[str, list[tuple[int, ...]]] = defaultdict(list)
    reached = ticks
    for start, end, layer, cause in work:
        if end < reached:
            rows["idle"].append((end, reached, layer))
        if end <= reached:
            rows[cause].append((start, end, layer))
            reached = start
    if reached:
        rows["idle"].append((0, reached, NO_LAYER))
    return {cause: from_rows(found[::-1]) for cause, found in rows.items()}
