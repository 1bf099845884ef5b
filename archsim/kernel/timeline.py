"""The record that every machine leaves, and from which every report is made."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

NO_LAYER = -1

BUSY, ISSUE, SYNC = "busy", "issue", "sync"
"""The states of a resource. A sync state may name its cause, as in `sync: DMA0`."""

SPAN = np.dtype(
    [
        ("start", np.int64),
        ("end", np.int64),
        ("layer", np.int64),
        ("read_bytes", np.int64),
        ("written_bytes", np.int64),
        ("macs", np.int64),
        ("scale", np.float64),  # above 1 where a sample stands for more
    ]
)


def spans(start: np.ndarray | Sequence[int], end: np.ndarray | Sequence[int], **columns: object) -> np.ndarray:
    table = np.zeros(len(start), SPAN)
    for name, values in {"start": start, "end": end, "layer": NO_LAYER, "scale": 1, **columns}.items():
        table[name] = values
    return table


class Resource(NamedTuple):
    """`width` is its operations or bytes a cycle: its weight where it shares a tick with others."""

    name: str
    role: Literal["unit", "port", "host"]
    width: float


class Region(NamedTuple):
    """A stretch of the run that the program itself marked."""

    name: str
    start: int
    end: int


@dataclass(frozen=True)
class Timeline:
    """Spans by resource and state. Where they overlap, busy outranks sync, and sync outranks issue."""

    ticks: int
    spans: dict[Resource, dict[str, np.ndarray]]
    counters: dict[str, int] = field(default_factory=dict)
    regions: tuple[Region, ...] = ()
    status: Literal["ok", "deadlock", "fault"] = "ok"
    errors: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    engines: tuple[dict[str, Any], ...] = ()
    """The rates of each job, where several run side by side."""
    starts: np.ndarray | None = None
    """For a single program, the tick in which each instruction started."""


def in_sequence(timelines: Sequence[Timeline]) -> Timeline:
    """The timelines, one after another."""
    if len(timelines) == 1:
        return timelines[0]
    tables: dict[Resource, dict[str, list[np.ndarray]]] = {}
    counters: dict[str, int] = {}
    regions: list[Region] = []
    offset = 0
    for timeline in timelines:
        for resource, states in timeline.spans.items():
            for state, table in states.items():
                moved = table.copy()
                moved["start"] += offset
                moved["end"] += offset
                tables.setdefault(resource, {}).setdefault(state, []).append(moved)
        for name, count in timeline.counters.items():
            counters[name] = counters.get(name, 0) + count
        regions += [Region(name, start + offset, end + offset) for name, start, end in timeline.regions]
        offset += timeline.ticks
    joined = {
        resource: {state: np.concatenate(parts) for state, parts in states.items()}
        for resource, states in tables.items()
    }
    whole = Timeline(offset, joined, counters, tuple(regions))
    failed = next((timeline for timeline in timelines if timeline.status != "ok"), whole)
    warnings = tuple(warning for timeline in timelines for warning in timeline.warnings)
    return replace(whole, status=failed.status, errors=failed.errors, warnings=warnings)
