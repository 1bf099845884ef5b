"""Totals derived from spans, in ticks. docs/reports.md defines each."""

from functools import cache

import numpy as np

from archsim.kernel.intervals import Intervals
from archsim.kernel.timeline import BUSY, ISSUE, SPAN, SYNC, Resource, Timeline
from archsim.reports.records import Row

IDLE = "idle"
STATE_KINDS = (BUSY, SYNC, ISSUE, IDLE)


def covered(*tables: np.ndarray) -> Intervals:
    starts = np.concatenate([table["start"] for table in tables])
    ends = np.concatenate([table["end"] for table in tables])
    return Intervals.union(starts, ends)


@cache
def unit_kinds(units: str | None) -> str:
    """NPU0+NPU1 is NPU."""
    return "+".join(dict.fromkeys(unit.rstrip(".0123456789") for unit in (units or "").split("+")))


def model_macs(result: Row) -> int:
    """Those that the model asks for. A program from elsewhere has only those that its instructions did."""
    layers = result["layers"]
    is_from_model = layers and "region" not in layers[0]["family"]
    return int(sum(layer["macs"] for layer in layers) if is_from_model else result["macs"])


def working_spans(timeline: Timeline) -> dict[Resource, np.ndarray]:
    """The busy spans of everything but ports, which only repeat the bytes that units ask of them."""
    return {resource: states[BUSY] for resource, states in timeline.spans.items() if resource.role != "port"}


def total(timeline: Timeline, column: str) -> int:
    return sum(round((table[column] * table["scale"]).sum()) for table in working_spans(timeline).values())


def states(timeline: Timeline, resource: Resource) -> dict[str, int]:
    """Ticks in each state, with sync split by cause. They add up to the run."""
    tables = timeline.spans[resource]
    by_rank = (BUSY, *sorted(name for name in tables if name.startswith(SYNC)), ISSUE)
    ticks: dict[str, int] = {}
    counted = []
    for state in by_rank:  # each gets what it covers beyond those before it
        counted.append(tables.get(state, np.zeros(0, SPAN)))
        ticks[state] = covered(*counted).length - sum(ticks.values())
    return ticks | {IDLE: timeline.ticks - sum(ticks.values())}


def critical_ticks(path: dict[str, np.ndarray], layer_count: int) -> dict[str, np.ndarray]:
    """By cause, and then by layer; the last entry is for ticks that belong to no layer."""
    ticks = {}
    for cause, table in path.items():
        has_layer = (table["layer"] >= 0) & (table["layer"] < layer_count)
        entries = np.where(has_layer, table["layer"], layer_count)
        ticks[cause] = np.bincount(entries, table["end"] - table["start"], layer_count + 1)
    return ticks
