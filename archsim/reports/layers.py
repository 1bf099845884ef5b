"""The table of layers: what the spans give for each, and why one uses its units poorly."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from archsim.kernel.timeline import Resource, Timeline
from archsim.plan import Layer
from archsim.reports.metrics import covered, unit_kinds, working_spans
from archsim.reports.records import Row

LOW_USE = 0.15


class LayerTotals(NamedTuple):
    family: str
    unit: str | None
    """The units that do its MACs, as in MXU+DWU."""
    peak_macs_per_cycle: float
    width_by_busy_ticks: float
    """Summed over those units. In cycles, it is the MACs that they could have done while busy with it."""
    ticks: int
    """Its share of the run."""
    active_ticks: int
    macs: int
    read_bytes: int
    written_bytes: int


def layer_totals(timeline: Timeline, layers: Sequence[Layer]) -> list[LayerTotals]:
    count = len(layers)
    by_resource = {
        resource: table[(table["layer"] >= 0) & (table["layer"] < count)]
        for resource, table in working_spans(timeline).items()
    }
    every = np.concatenate(list(by_resource.values()))
    macs, read, written = (_summed(every, column, count) for column in ("macs", "read_bytes", "written_bytes"))
    macs_on = {resource: _summed(table, "macs", count) for resource, table in by_resource.items()}
    busy_on = {
        resource: np.bincount(table["layer"], table["end"] - table["start"], count)
        for resource, table in by_resource.items()
    }
    own_spans = _split_by_layer(every, count)
    shares = _shares(by_resource, timeline.ticks, count)
    region_ticks: dict[str, int] = {}
    for name, start, end in timeline.regions:
        region_ticks[name] = region_ticks.get(name, 0) + end - start

    totals = []
    for index, layer in enumerate(layers):
        units = [resource for resource in by_resource if macs_on[resource][index]]
        unit = "+".join(resource.name for resource in units) or None
        is_region = layer.macs is None
        totals.append(
            LayerTotals(
                family=layer.family or f"{unit_kinds(unit)} region".lstrip(),
                unit=unit,
                peak_macs_per_cycle=sum(resource.width for resource in units),
                width_by_busy_ticks=sum(resource.width * busy_on[resource][index] for resource in units),
                ticks=region_ticks.get(layer.name, 0) if is_region and region_ticks else shares[index],
                active_ticks=covered(own_spans[index]).length,
                macs=macs[index] if layer.macs is None else layer.macs,
                read_bytes=read[index],
                written_bytes=written[index],
            )
        )
    return totals


def why_low(row: Row, filled: float, fed: float) -> str:
    """Utilisation is the share of the time that its units are busy, times the share of them that is `filled` then.

    `fed` is the share of their peak that DRAM could supply.
    """
    unit, busy = unit_kinds(row["unit"]), row["utilisation"] / filled
    if fed < 2 * LOW_USE:
        return f"at {row['ops_per_byte']:.3g} operations a byte, DRAM can feed only {fed:.1%} of {unit}"
    if filled < busy:
        return f"its shape uses {filled:.0%} of {unit} while that is busy"
    cause = "shares its units" if row["bound_by"] in (None, unit) else f"waits for {row['bound_by']}"
    return f"it {cause}, and keeps {unit} busy {busy:.0%} of its time"


def _summed(table: np.ndarray, column: str, layer_count: int) -> list[int]:
    by_layer = np.bincount(table["layer"], table[column] * table["scale"], layer_count)
    return by_layer.round().astype(np.int64).tolist()


def _split_by_layer(table: np.ndarray, layer_count: int) -> list[np.ndarray]:
    in_order = table[np.argsort(table["layer"], kind="stable")]
    return np.split(in_order, np.searchsorted(in_order["layer"], np.arange(1, layer_count)))


def _shares(by_resource: dict[Resource, np.ndarray], ticks: int, layer_count: int) -> list[int]:
    """Split every tick among the layers at work in it, by the widths of the resources that they hold."""
    tables = {resource: table[table["start"] < table["end"]] for resource, table in by_resource.items()}
    every = np.concatenate(list(tables.values()))
    if not len(every):
        return [0] * layer_count
    start, end, layer = every["start"], every["end"], every["layer"]
    width = np.concatenate([np.full(len(table), float(resource.width)) for resource, table in tables.items()])

    # Cut the run wherever a span starts or ends. Within one piece, the width at work is constant.
    edges = np.sort(np.concatenate([[0, ticks], start, end]))
    lengths = np.diff(edges)
    first_edge, last_edge = np.searchsorted(edges, start), np.searchsorted(edges, end)
    width_steps = np.bincount(first_edge, width, len(edges)) - np.bincount(last_edge, width, len(edges))
    at_work = np.cumsum(width_steps)[:-1]
    is_idle = at_work < width.min() / 2  # not == 0, since the sum has rounding errors

    # Each unit of width earns an equal part of a piece, and a span earns what accrues between its two edges.
    earned_by_a_unit = np.where(is_idle, 0, lengths / np.maximum(at_work, width.min()))
    accrued = np.concatenate([[0], np.cumsum(earned_by_a_unit)])
    shares = np.bincount(layer, width * (accrued[last_edge] - accrued[first_edge]), layer_count)

    # An idle piece goes to the layer that starts next, or at the end to the one that started last.
    by_start = np.argsort(start, kind="stable")
    next_to_start = np.searchsorted(start[by_start], edges[:-1][is_idle]).clip(max=len(start) - 1)
    shares += np.bincount(layer[by_start[next_to_start]], lengths[is_idle], layer_count)

    # Rounding the running total keeps the sum equal to the whole.
    return np.diff(np.r_[0, np.cumsum(shares).round()]).astype(np.int64).tolist()
