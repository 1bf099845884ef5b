"""The record that every machine leaves, and from which every report is made."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

import numpy as np

NO_LAYER = -1

BUSY, ISSUE, SYNC = "busy", "issue", "sync"
"""The states of a resource. A sync state may name its cause, as in `sync: DMA0`."""

DMC_BYTES = "dmc_bytes"
"""Among the counters of a machine that has a DMC load counter: the bytes that it counted."""

Status = Literal["ok", "deadlock", "fault"]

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


class Release(NamedTuple):
    """One unit releasing another."""

    sender: str
    sent: int
    receiver: str
    received: int


class Views(Protocol):
    """What only some reports need of one program's run, worked out when they ask."""

    def releases(self) -> list[Release]: ...

    def occupancy(self, edges: np.ndarray) -> dict[str, np.ndarray]:
        """For each scratchpad, the mean share of it that holds live data between one tick and the next."""


class Tokens(NamedTuple):
    """How many tokens are finished in the time of one run, and for how many requests."""

    finished: float
    requests: int
    runs: float = 1
    """How many runs like the one simulated are in flight."""


@dataclass(frozen=True)
class Timeline:
    """Spans by resource and state. Where they overlap, busy outranks sync, and sync outranks issue.

    Plug-ins build it, so the order of its fields is fixed. `sequence.py` says how each is joined.
    """

    ticks: int
    spans: dict[Resource, dict[str, np.ndarray]]
    counters: Mapping[str, float] = field(default_factory=dict)
    regions: tuple[Region, ...] = ()
    status: Status = "ok"
    errors: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    engines: tuple[Mapping[str, str | float | None], ...] = ()
    """The rates of each job, where several run side by side."""
    critical: dict[str, np.ndarray] = field(default_factory=dict)
    """The critical path, as spans by cause. Together they cover every tick once."""
    energy: dict[str, dict[int, float]] = field(default_factory=dict)
    """Joules by part, and then by layer."""
    tokens: Tokens | None = None
    details: Mapping[str, object] = field(default_factory=dict)
    """Figures that only this kind of machine has."""
    headlines: tuple[tuple[str, str], ...] = ()
    """Labelled lines that put those figures on the screen."""
    assumed: tuple[str, ...] = ()
    """The assumed parameters that the result rests on, which make it an estimate."""
    views: tuple[tuple[int, Views], ...] = ()
    """Each with the tick at which its program starts."""
    order: object = None
    """For a single program, what its executor must know of the order of events."""


def shifted(table: np.ndarray, ticks: int) -> np.ndarray:
    moved = table.copy()
    moved["start"] += ticks
    moved["end"] += ticks
    return moved


def from_rows(rows: Sequence[tuple[int, ...]]) -> np.ndarray:
    """Spans from tuples of their first columns: start, end, layer, bytes read, bytes written and MACs."""
    if not rows:
        return spans([], [])
    start, end, *others = np.array(rows, np.int64).T
    return spans(
        start, end, **dict(zip(("layer", "read_bytes", "written_bytes", "macs", "scale"), others, strict=False))
    )


def flattened(table: np.ndarray) -> np.ndarray:
    """The bytes of overlapping spans, as spans that do not overlap."""
    table = table[table["end"] > table["start"]]
    edges = np.unique(np.r_[table["start"], table["end"]])
    first, last = np.searchsorted(edges, table["start"]), np.searchsorted(edges, table["end"])

    def between_edges(rates: np.ndarray) -> np.ndarray:
        """For each gap between edges, the sum of the rates of the spans that cover it."""
        changes = np.bincount(first, rates, len(edges)) - np.bincount(last, rates, len(edges))
        return np.cumsum(changes)[:-1]

    covered, moved = between_edges(np.ones(len(table))) > 0, {}
    for column in ("read_bytes", "written_bytes"):
        amounts = between_edges(table[column] / (table["end"] - table["start"])) * np.diff(edges)
        # Rounding the running total keeps the sum equal to the whole.
        moved[column] = np.diff(np.cumsum(amounts[covered]).round(), prepend=0)
    return spans(edges[:-1][covered], edges[1:][covered], **moved)
