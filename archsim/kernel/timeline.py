"""The record that every machine leaves, and from which every report is made."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, Literal, NamedTuple, Protocol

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


class Flow(NamedTuple):
    """One unit releasing another."""

    sender: str
    sent: int
    receiver: str
    received: int


class Views(Protocol):
    """What only some reports need of one program's run, worked out when they ask."""

    def flows(self) -> list[Flow]: ...

    def occupancy(self, edges: np.ndarray) -> dict[str, np.ndarray]:
        """For each scratchpad, the mean share of it that holds live data between one tick and the next."""


class Tokens(NamedTuple):
    """How many tokens are finished in the time of one run, and for how many requests."""

    finished: float
    requests: int
    runs: int = 1
    """How many runs like the one simulated are in flight."""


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
    critical: dict[str, np.ndarray] = field(default_factory=dict)
    """The critical path, as spans by cause. Together they cover every tick once."""
    energy: dict[str, dict[int, float]] = field(default_factory=dict)
    """Joules by part, and then by layer."""
    tokens: Tokens | None = None
    details: dict[str, Any] = field(default_factory=dict)
    """Figures that only this kind of machine has."""
    headlines: tuple[tuple[str, str], ...] = ()
    """Labelled lines that put those figures on the screen."""
    assumed: tuple[str, ...] = ()
    """The assumed parameters that the result rests on, which make it an estimate."""
    views: tuple[tuple[int, Views], ...] = ()
    """Each with the tick at which its program starts."""
    order: Any = None
    """For a single program, what its executor must know of the order of events."""


def in_sequence(timelines: Sequence[Timeline]) -> Timeline:
    """The timelines, one after another."""
    if len(timelines) == 1:
        return timelines[0]
    offsets = [0, *accumulate(timeline.ticks for timeline in timelines[:-1])]
    tables: dict[Resource, dict[str, list[np.ndarray]]] = {}
    critical: dict[str, list[np.ndarray]] = {}
    energy: dict[str, dict[int, float]] = {}
    counters: Counter[str] = Counter()
    regions: list[Region] = []
    for timeline, offset in zip(timelines, offsets, strict=True):
        for resource, states in timeline.spans.items():
            for state, table in states.items():
                tables.setdefault(resource, {}).setdefault(state, []).append(shifted(table, offset))
        for cause, table in timeline.critical.items():
            critical.setdefault(cause, []).append(shifted(table, offset))
        for part, by_layer in timeline.energy.items():
            sums = energy.setdefault(part, {})
            sums |= {layer: sums.get(layer, 0.0) + joules for layer, joules in by_layer.items()}
        counters.update(timeline.counters)
        regions += [Region(name, start + offset, end + offset) for name, start, end in timeline.regions]
    failed = next((timeline for timeline in timelines if timeline.status != "ok"), timelines[0])
    return Timeline(
        offsets[-1] + timelines[-1].ticks,
        {resource: _joined(states) for resource, states in tables.items()},
        dict(counters),
        tuple(regions),
        failed.status,
        failed.errors,
        warnings=tuple(dict.fromkeys(text for timeline in timelines for text in timeline.warnings)),
        notes=tuple(dict.fromkeys(text for timeline in timelines for text in timeline.notes)),
        critical=_joined(critical),
        energy=energy,
        views=tuple(
            (offset + at, view) for each, offset in zip(timelines, offsets, strict=True) for at, view in each.views
        ),
    )


def shifted(table: np.ndarray, ticks: int) -> np.ndarray:
    moved = table.copy()
    moved["start"] += ticks
    moved["end"] += ticks
    return moved


def _joined(parts: dict[str, list[np.ndarray]]) -> dict[str, np.ndarray]:
    return {name: np.concatenate(tables, dtype=SPAN) for name, tables in parts.items()}


def from_rows(rows: Sequence[tuple[int, ...]]) -> np.ndarray:
    """Spans from tuples of their first columns: start, end, layer, bytes read, bytes written and MACs."""
    start, end, *others = np.array(rows, np.int64).T if rows else ((), ())
    return spans(start, end, **dict(zip((SPAN.names or ())[2:], others, strict=False)))


def flattened(table: np.ndarray) -> np.ndarray:
    """The bytes of overlapping spans, as spans that do not overlap."""
    table = table[table["end"] > table["start"]]
    edges = np.unique(np.r_[table["start"], table["end"]])
    first, last = np.searchsorted(edges, table["start"]), np.searchsorted(edges, table["end"])

    def between_edges(rates: np.ndarray) -> np.ndarray:
        return np.cumsum(np.bincount(first, rates, len(edges)) - np.bincount(last, rates, len(edges)))[:-1]

    covered, moved = between_edges(np.ones(len(table))) > 0, {}
    for column in ("read_bytes", "written_bytes"):
        amounts = between_edges(table[column] / (table["end"] - table["start"])) * np.diff(edges)
        moved[column] = np.diff(np.r_[0, np.cumsum(amounts[covered]).round()])
    return spans(edges[:-1][covered], edges[1:][covered], **moved)
