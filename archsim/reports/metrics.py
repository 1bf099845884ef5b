"""Totals derived from spans, in ticks. docs/reports.md defines each."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from archsim.kernel.intervals import Intervals
from archsim.kernel.timeline import BUSY, ISSUE, SPAN, SYNC, Resource, Timeline
from archsim.plan import Layer

Row = dict[str, Any]
IDLE = "idle"


def _covered(*tables: np.ndarray) -> Intervals:
    return Intervals.union(*(np.concatenate([table[side] for table in tables]) for side in ("start", "end")))


def unit_kinds(units: str | None) -> str:
    """NPU0+NPU1 is NPU."""
    return "+".join(dict.fromkeys(unit.rstrip(".0123456789") for unit in (units or "").split("+")))


def working_spans(timeline: Timeline) -> dict[Resource, np.ndarray]:
    """The busy spans of everything but ports, which only repeat the bytes that units ask of them."""
    return {resource: states[BUSY] for resource, states in timeline.spans.items() if resource.role != "port"}


def total(timeline: Timeline, column: str) -> int:
    return sum(round((table[column] * table["scale"]).sum()) for table in working_spans(timeline).values())


def states(timeline: Timeline, resource: Resource) -> dict[str, int]:
    """Ticks in each state, with sync split by cause. They add up to the run."""
    tables = timeline.spans[resource]
    ticks, counted, so_far = {}, [], 0
    for state in (BUSY, *sorted(name for name in tables if name.startswith(SYNC)), ISSUE):
        counted.append(tables.get(state, np.zeros(0, SPAN)))
        ticks[state] = _covered(*counted).length - so_far
        so_far += ticks[state]
    return ticks | {IDLE: timeline.ticks - so_far}


def critical_ticks(path: dict[str, np.ndarray], layer_count: int) -> dict[str, np.ndarray]:
    """By cause, and then by layer; the last entry is for ticks that belong to no layer."""
    return {
        cause: np.bincount(
            np.where((table["layer"] < 0) | (table["layer"] >= layer_count), layer_count, table["layer"]),
            table["end"] - table["start"],
            layer_count + 1,
        )
        for cause, table in path.items()
    }


def layer_totals(timeline: Timeline, layers: Sequence[Layer]) -> list[Row]:
    by_resource = {
        resource: table[(table["layer"] >= 0) & (table["layer"] < len(layers))]
        for resource, table in working_spans(timeline).items()
    }
    every = np.concatenate(list(by_resource.values()))

    def summed(table: np.ndarray, column: str) -> list[int]:
        weights = table[column] * table["scale"]
        return np.bincount(table["layer"], weights, len(layers)).round().astype(np.int64).tolist()

    shares = _shares(by_resource, timeline.ticks, len(layers))
    macs, read, written = (summed(every, column) for column in ("macs", "read_bytes", "written_bytes"))
    macs_by_unit = {resource.name: summed(table, "macs") for resource, table in by_resource.items()}
    capacity = np.zeros(len(layers))  # the MACs that its units could have done while busy with it
    for resource, table in by_resource.items():
        busy = np.bincount(table["layer"], table["end"] - table["start"], len(layers))
        capacity += resource.width * busy * (np.array(macs_by_unit[resource.name]) > 0)
    every = every[np.argsort(every["layer"], kind="stable")]
    groups = np.split(every, np.searchsorted(every["layer"], np.arange(1, len(layers))))
    region_ticks: dict[str, int] = {}
    for name, start, end in timeline.regions:
        region_ticks[name] = region_ticks.get(name, 0) + end - start
    rows = []
    for index, layer in enumerate(layers):
        unit = "+".join(name for name, counts in macs_by_unit.items() if counts[index]) or None
        is_region = layer.macs is None
        rows.append(
            {
                "name": layer.name,
                "family": layer.family or " ".join(filter(None, [unit_kinds(unit), "region"])),
                "unit": unit,
                "peak": sum(resource.width for resource in by_resource if macs_by_unit[resource.name][index]),
                "capacity": capacity[index],
                "ticks": region_ticks.get(layer.name, 0) if is_region and region_ticks else shares[index],
                "active_ticks": _covered(groups[index]).length,
                "macs": macs[index] if is_region else layer.macs,
                "dram_read_bytes": read[index],
                "dram_write_bytes": written[index],
            }
        )
    return rows


def _shares(by_resource: dict[Resource, np.ndarray], ticks: int, layer_count: int) -> list[int]:
    """Split every tick among the layers at work in it, by the widths of the resources that they hold."""
    starts, ends, layers, widths = [], [], [], []
    for resource, table in by_resource.items():
        kept = table["start"] < table["end"]
        starts.append(table["start"][kept])
        ends.append(table["end"][kept])
        layers.append(table["layer"][kept])
        widths.append(np.full(kept.sum(), float(resource.width)))
    start, end, layer, width = map(np.concatenate, (starts, ends, layers, widths))
    if not len(start):
        return [0] * layer_count
    edges = np.sort(np.r_[0, ticks, start, end])
    first, last = np.searchsorted(edges, start), np.searchsorted(edges, end)
    at_work = np.cumsum(np.bincount(first, width, len(edges)) - np.bincount(last, width, len(edges)))[:-1]
    lengths, idle = np.diff(edges), at_work < width.min() / 2
    per_width = np.r_[0, np.cumsum(np.where(idle, 0, lengths / np.maximum(at_work, width.min())))]
    shares = np.bincount(layer, width * (per_width[last] - per_width[first]), layer_count)
    by_start = np.argsort(start, kind="stable")  # an idle tick goes to the layer that starts next
    following = by_start[np.searchsorted(start[by_start], edges[:-1][idle]).clip(max=len(start) - 1)]
    shares += np.bincount(layer[following], lengths[idle], layer_count)
    return np.diff(np.r_[0, np.cumsum(shares).round()]).astype(np.int64).tolist()
