"""Several tokens in CENT's pipeline. Each station serves one at a time, in order."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import groupby
from string import ascii_letters
from typing import NamedTuple

import numpy as np

from archsim.kernel.sequence import in_sequence
from archsim.kernel.timeline import BUSY, Resource, Timeline, spans
from archsim.machines.cent.record import WORK_COLUMNS
from archsim.memory.cxl import Link
from archsim.memory.fifo_port import FifoPort

_Counted = list[tuple[np.ndarray, int]]
"""Tables of spans, and how often each occurs."""


class Pass(NamedTuple):
    """One token's, with the pipeline to itself."""

    timeline: Timeline
    stages: list[tuple[int | None, Timeline]]
    """Each with its station. The host's work before and after the blocks holds none."""
    link_cycles: Counter[Link]


def pipelined(passes: Sequence[Pass], counts: Sequence[int], batch: int) -> tuple[Timeline, Counter[Link]]:
    """Each request of the batch has `counts` tokens like each of the passes.

    The timeline shows the last token in full. The time for which it waits comes first, with the others' work in sum.
    """
    waiting = _last_end(passes, counts, batch) - passes[-1].timeline.ticks
    times = [batch * count for count in counts]
    link_cycles = Counter[Link]()
    for each, count in zip(passes, times, strict=True):
        link_cycles.update({link: count * cycles for link, cycles in each.link_cycles.items()})
    times[-1] -= 1
    earlier = [(each, count) for each, count in zip(passes, times, strict=True) if count]
    return in_sequence([*([_in_sum(earlier, waiting)] if earlier else []), passes[-1].timeline]), link_cycles


def _last_end(passes: Sequence[Pass], counts: Sequence[int], batch: int) -> int:
    stations, end = defaultdict[int, FifoPort](FifoPort), 0
    routes = []
    for each in passes:
        visits = groupby(each.stages, key=lambda stage: stage[0])
        routes.append([(station, sum(timeline.ticks for _, timeline in stages)) for station, stages in visits])
    for _ in range(batch):
        for route, count in zip(routes, counts, strict=True):
            for _ in range(count):
                end = 0
                for station, ticks in route:
                    end = end + ticks if station is None else stations[station].serve(end, ticks)
    return end


def _in_sum(passes: list[tuple[Pass, int]], ticks: int) -> Timeline:
    """A span for each resource and layer. The critical path is that of the busiest station."""
    busy, counters = defaultdict[Resource, _Counted](list), Counter[str]()
    energy = defaultdict[str, dict[int, float]](dict)
    loads, paths = Counter[int](), defaultdict[int, defaultdict[str, _Counted]](lambda: defaultdict(list))
    for each, count in passes:
        counters.update({name: count * number for name, number in each.timeline.counters.items()})
        for resource, states in each.timeline.spans.items():
            if resource.role != "host":  # its work for these tokens holds no device up
                busy[resource].append((states[BUSY], count))
        for part, by_layer in each.timeline.energy.items():
            energy[part] |= {layer: energy[part].get(layer, 0) + count * joules for layer, joules in by_layer.items()}
        for station, timeline in each.stages:
            if station is not None:
                loads[station] += count * timeline.ticks
                for cause, table in timeline.critical.items():
                    paths[station][cause].append((table, count))
    by_resource = {resource: _by_layer(counted) for resource, counted in busy.items()}
    by_device = defaultdict[str, list[np.ndarray]](list)
    for resource, table in by_resource.items():
        if resource.role == "port":  # all devices move their bytes at once, and so at an even rate
            table["end"] = table["read_bytes"] + table["written_bytes"]
            _lay_out([table], ticks, fills=True)
        else:  # a device's units hold its dispatcher in turn
            by_device[resource.name.lstrip(ascii_letters)].append(table)
    for own in by_device.values():
        _lay_out(own, ticks, fills=False)
    tables = {resource: {BUSY: table} for resource, table in by_resource.items()}
    critical = {cause: _by_layer(counted) for cause, counted in paths[max(loads, key=loads.__getitem__)].items()}
    _lay_out(list(critical.values()), ticks, fills=True)
    return Timeline(ticks, tables, dict(counters), critical=critical, energy=dict(energy))


def _by_layer(counted: _Counted) -> np.ndarray:
    """Each span starts at 0, and lasts as long as all of its layer's."""
    every = np.concatenate([table for table, _ in counted])
    times = np.concatenate([np.full(len(table), count) for table, count in counted])
    layers, places = np.unique(every["layer"], return_inverse=True)
    work = {column: np.bincount(places, times * every[column], len(layers)) for column in WORK_COLUMNS}
    lengths = np.bincount(places, times * (every["end"] - every["start"]), len(layers))
    return spans(np.zeros(len(layers)), lengths, layer=layers, **work)


def _lay_out(tables: Sequence[np.ndarray], ticks: int, fills: bool) -> None:
    """Puts such spans one after another. Blocks that share a device work at once, so theirs may have to shrink."""
    done = 0
    total = max(sum(int(table["end"].sum()) for table in tables), 1)
    scale = ticks / total if fills or total > ticks else 1
    for table in tables:
        edges = done + np.r_[0, np.cumsum(table["end"])]
        done = edges[-1]
        table["start"], table["end"] = np.round(scale * edges[:-1]), np.round(scale * edges[1:])
