"""A critical path from spans alone, for a machine that records no dependencies."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from archsim.kernel.timeline import NO_LAYER, from_rows


def walk_back(by_cause: Mapping[str, np.ndarray], ticks: int) -> dict[str, np.ndarray]:
    """From the end: whatever ended last before a span began is taken to be what it waited for."""
    waiting = sorted(
        (-end, start, layer, cause)
        for cause, table in by_cause.items()
        for start, end, layer in table[["start", "end", "layer"]].tolist()
        if end > start
    )
    rows: defaultdict[str, list[tuple[int, ...]]] = defaultdict(list)
    for minus_end, start, layer, cause in waiting:
        if -minus_end < ticks:
            rows["idle"].append((-minus_end, ticks, layer))
        if -minus_end <= ticks:
            rows[cause].append((start, -minus_end, layer))
            ticks = start
    if ticks:
        rows["idle"].append((0, ticks, NO_LAYER))
    return {cause: from_rows(found[::-1]) for cause, found in rows.items()}
