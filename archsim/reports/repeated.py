"""The figures of a whole model, from the run of a sample that has only a few of its identical blocks.

Each block that was left out has the layers of a simulated one, under its own names. Nothing here is worked out span by
span for the whole model, except a trace.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from archsim.isa.program import LayerMapping
from archsim.kernel.laps import COUNTED_BY_BYTES
from archsim.kernel.stretch import Stretch, clipped, untangled
from archsim.kernel.timeline import BUSY, NO_LAYER, Release, Resource, Timeline, shifted
from archsim.plan import Compiled
from archsim.reports import metrics
from archsim.reports.layers import LayerTotals
from archsim.reports.measured import Measured
from archsim.reports.records import Row
from archsim.reports.traffic import moved_up_to

_TOLERANCE = 0.005
"""How far two periods may differ and still be called the same."""
_BYTES = ("read_bytes", "written_bytes")


class Pieces:
    """A sample's run, cut into its beginning, its blocks and its end. Each lasts as long as its layers' shares."""

    def __init__(self, run: Measured, of_layer: np.ndarray, phases: np.ndarray, blocks: int) -> None:
        """Each layer has its piece in `of_layer`, and in `phases` its place in its block, alike in every block."""
        self.run, self.of_layer, self._phases, self._count = run, of_layer, phases, blocks + 2
        self.ticks = self.summed([each.ticks for each in run.layer_totals]).round().astype(np.int64)
        self.moved = {column: self.summed([getattr(each, column) for each in run.layer_totals]) for column in _BYTES}

    def summed(self, by_layer: Sequence[float] | np.ndarray) -> np.ndarray:
        return np.bincount(self.of_layer, by_layer, self._count)

    @property
    def is_steady(self) -> bool:
        """Whether the blocks between the first and the last can stand for any number of others."""
        inner = self.ticks[2:-2]
        if not self._pays_its_way:
            return False
        return self._halves_agree(inner) if len(inner) > 1 else self._neighbours_agree()

    def is_typical_of(self, blocks: "Pieces") -> bool:
        """Whether the lone inner piece is as long as a block whose layers each take the median of their three times."""
        typical = np.median(blocks._blocks_by_phase, axis=0).sum()
        return self._pays_its_way and bool(abs(self.ticks[2] / typical - 1) <= _TOLERANCE)

    @property
    def _pays_its_way(self) -> bool:
        inner = self.ticks[2:-2]
        return bool(inner.all() and self._port_ticks[2:-2].sum() <= (1 + _TOLERANCE) * inner.sum())

    @staticmethod
    def _halves_agree(inner: np.ndarray) -> bool:
        """They do even where blocks alternate. A wide scatter is no steady period, even if it happens to cancel."""
        earlier, later = np.split(inner / inner.mean(), 2)
        error_of_the_mean = np.sqrt(np.mean((later - earlier) ** 2) / (2 * len(inner)))
        return bool(abs(np.mean(later - earlier)) <= 2 * _TOLERANCE and error_of_the_mean <= _TOLERANCE)

    def _neighbours_agree(self) -> bool:
        """Whether a lone inner block keeps pace with the last up to some layer, and with the first from there on.

        The first block may begin in another way than the rest, and the last may end in another.
        """
        first, middle, last = self._blocks_by_phase.cumsum(axis=1) / self.ticks[2]
        gap_before, gap_after = abs(last - middle), abs((first[-1] - first) - (middle[-1] - middle))
        widest_gap = np.maximum(np.maximum.accumulate(gap_before), np.maximum.accumulate(gap_after[::-1])[::-1])
        return bool(((gap_before + gap_after <= _TOLERANCE) & (widest_gap <= 2 * _TOLERANCE)).any())

    @cached_property
    def _blocks_by_phase(self) -> np.ndarray:
        by_phase = np.zeros((self._count, self._phases.max() + 2))
        np.add.at(by_phase, (self.of_layer, self._phases + 1), [each.ticks for each in self.run.layer_totals])
        return by_phase[1:-1]

    @property
    def _port_ticks(self) -> np.ndarray:
        """The least that each piece's bytes take. A piece that is quicker lives on what was fetched before it."""
        if not (port := self.run.port):
            return np.zeros(self._count)
        traffic, moved = self.run.timeline.spans[port][BUSY], sum(self.moved.values())
        best_rate = self.run.peak_bytes_per_tick
        if busy := metrics.covered(traffic).length:  # a DRAM model stays below its peak even when it is busy
            best_rate = (best_rate + sum(traffic[column].sum() for column in _BYTES) / busy) / 2
        return np.asarray(moved / best_rate)


def _interpolated(ticks: np.ndarray, values: np.ndarray, at: np.ndarray) -> np.ndarray:
    return np.asarray(np.interp(at, ticks, values))


class Copies(NamedTuple):
    """How the whole model follows from the sample."""

    sources: np.ndarray
    """For each of its pieces, the sample's that stands for it."""
    layers: np.ndarray
    """By its pieces and the sample's layers: the whole model's layer, or NO_LAYER where the piece has no such one."""


class RepeatedMeasured(Measured):
    def __init__(self, whole: Compiled, pieces: Pieces, copies: Copies, counts: Row) -> None:
        """`whole` has the whole model's layers and no steps, so `counts` has the figures that those would give."""
        self._pieces, self._sample, self._copies = pieces, pieces.run, copies
        self._stretch = Stretch(pieces.ticks, copies.sources)
        piece, layer = np.nonzero(copies.layers != NO_LAYER)
        self._source_of_layer = layer[np.argsort(copies.layers[piece, layer])]
        super().__init__(whole, self._without_spans(), counts)

    def _without_spans(self) -> Timeline:
        sample, ticks = self._sample.timeline, self._stretch.ticks
        moved = sum(self._pieces.moved.values())
        more_bytes = 1 + float(self._stretch.added @ moved / max(np.sum(moved), 1))
        counters = {
            key: round(count * (more_bytes if key in COUNTED_BY_BYTES else ticks / sample.ticks))
            for key, count in sample.counters.items()
        }
        energy = {}
        for part, by_layer in sample.energy.items():
            own = np.array([by_layer.get(layer, 0.0) for layer in range(len(self._pieces.of_layer))])
            energy[part] = dict(enumerate(own[self._source_of_layer].tolist())) | {NO_LAYER: by_layer.get(NO_LAYER, 0)}
        resources: dict[Resource, dict[str, np.ndarray]] = {resource: {} for resource in sample.spans}
        return replace(sample, ticks=ticks, spans=resources, counters=counters, energy=energy, critical={}, views=())

    @cached_property
    def mappings(self) -> dict[int, LayerMapping]:
        simulated, sources = self._sample.mappings, self._source_of_layer.tolist()
        return {layer: simulated[source] for layer, source in enumerate(sources) if source in simulated}

    @cached_property
    def layer_totals(self) -> list[LayerTotals]:
        return [self._sample.layer_totals[source] for source in self._source_of_layer.tolist()]

    def total(self, column: str) -> int:
        working = metrics.working_spans(self._sample.timeline).values()
        added = sum(self._stretch.added @ self._by_piece(table, table[column]) for table in working)
        return self._sample.total(column) + round(added)

    def _by_piece(self, table: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        has_layer = table["layer"] != NO_LAYER
        return self._pieces.summed(
            np.bincount(table["layer"][has_layer], amounts[has_layer], len(self._pieces.of_layer))
        )

    def ticks_by_state(self, resource: Resource) -> dict[str, int]:
        found = self._sample.ticks_by_state(resource)
        for piece in np.flatnonzero(self._stretch.added).tolist():
            for state, ticks in self._states_of_piece(resource, piece).items():
                found[state] += int(self._stretch.added[piece]) * ticks
        return found

    def _states_of_piece(self, resource: Resource, piece: int) -> dict[str, int]:
        """Busy is the work of its own layers, wherever that fell. The other states share the rest as in its time."""
        start, end = self._stretch.cuts[piece : piece + 2].tolist()
        tables = self._sample.timeline.spans[resource]
        window = Timeline(
            end - start, {resource: {state: clipped(table, start, end) for state, table in tables.items()}}
        )
        others, work = metrics.states(window, resource), tables[BUSY]
        busy = others.pop(BUSY)
        if resource.role != "port":
            busy = round(self._by_piece(work, work["end"] - work["start"])[piece])
        elif resource == self.port and (moved := sum(work[column].sum() for column in _BYTES)):
            own = sum(self._port_bytes(column)[piece] for column in _BYTES)
            in_window = sum(np.diff(moved_up_to(work, column, np.array([start, end])))[0] for column in _BYTES)
            busy = round(own * (busy / in_window if in_window else metrics.covered(work).length / moved))
        busy, before = min(busy, window.ticks), max(sum(others.values()), 1)
        found = {BUSY: busy} | {state: ticks * (window.ticks - busy) // before for state, ticks in others.items()}
        found[metrics.IDLE] += window.ticks - sum(found.values())
        return found

    def _port_bytes(self, column: str) -> np.ndarray:
        """By piece: those of its layers, and its share by time of what other clients of the port move."""
        assert self.port
        sample = self._sample.timeline
        of_others = sample.spans[self.port][BUSY][column].sum() - self._sample.total(column)
        return np.asarray(self._pieces.moved[column] + max(of_others, 0) * self._pieces.ticks / sample.ticks)

    def moved_between(self, column: str, edges: np.ndarray) -> np.ndarray:
        assert self.port
        traffic, stretch = self._sample.timeline.spans[self.port][BUSY], self._stretch
        amounts = self._port_bytes(column)[stretch.sources]
        simulated = np.unique(stretch.sources, return_index=True)[1]
        amounts[simulated] = np.diff(moved_up_to(traffic, column, stretch.cuts))
        return stretch.between(edges, lambda ticks: moved_up_to(traffic, column, ticks), amounts)

    def live_shares(self, edges: np.ndarray) -> dict[str, np.ndarray]:
        stretch = self._stretch
        fine = np.unique(np.r_[stretch.cuts, stretch.in_sample(edges)])
        found = {}
        for scratchpad, share in self._sample.live_shares(fine).items():
            so_far = np.r_[0, np.cumsum(share * np.diff(fine))]
            found[scratchpad] = stretch.between(edges, partial(_interpolated, fine, so_far)) / np.diff(edges)
        return found

    @cached_property
    def critical_ticks(self) -> dict[str, np.ndarray]:
        """A block that was added has the critical path of its source's layers, scaled to that block's period."""
        pieces, sources, simulated = self._pieces, self._source_of_layer, self._sample.critical_ticks
        of_no_layer = {cause: self._ticks_of_no_layer(table) for cause, table in self._sample.timeline.critical.items()}
        on_path = pieces.summed(np.sum(list(simulated.values()), axis=0)[:-1])
        by_piece = (pieces.ticks - sum(of_no_layer.values())) / np.maximum(on_path, 1)
        factor = by_piece[pieces.of_layer][sources]
        factor[np.unique(sources, return_index=True)[1]] = 1  # the simulated layers stay as they are
        return {
            cause: np.r_[ticks[sources] * factor, ticks[-1] + self._stretch.added @ of_no_layer[cause]]
            for cause, ticks in simulated.items()
        }

    def _ticks_of_no_layer(self, table: np.ndarray) -> np.ndarray:
        """By the piece in whose time they fall. A program's launch is an example."""
        own = table[table["layer"] == NO_LAYER]
        return np.array([metrics.covered(clipped(own, *edges)).length for edges in pairwise(self._stretch.cuts)])

    @cached_property
    def releases(self) -> list[Release]:
        stretch, simulated = self._stretch, self._sample.releases
        by_piece: list[list[Release]] = [[] for _ in stretch.lengths]
        pieces = np.searchsorted(stretch.cuts[1:-1], [each.received for each in simulated], "right")
        for piece, release in zip(pieces.tolist(), simulated, strict=True):
            by_piece[piece].append(release)
        return [
            Release(sender, sent + delay, receiver, received + delay)
            for source, delay in zip(stretch.sources.tolist(), stretch.delays.tolist(), strict=True)
            for sender, sent, receiver, received in by_piece[source]
        ]

    @property
    def traced(self) -> Timeline:
        sample = self._sample.timeline
        work = {unit: {BUSY: self._repeated_work(table)} for unit, table in metrics.working_spans(sample).items()}
        critical = {cause: self._repeated_path(table) for cause, table in sample.critical.items()}
        return replace(self.timeline, spans=work, critical=critical)

    def _repeated_work(self, table: np.ndarray) -> np.ndarray:
        """Each piece has the spans of its own layers, so that their bytes and MACs add up."""
        stretch = self._stretch
        has_layer = table["layer"] != NO_LAYER
        pieces = np.where(has_layer, self._pieces.of_layer[table["layer"]], 0)
        parts = []
        for piece, source in enumerate(stretch.sources):
            part = shifted(table[pieces == source], stretch.delays[piece])
            part["layer"] = np.where(part["layer"] == NO_LAYER, NO_LAYER, self._copies.layers[piece, part["layer"]])
            parts.append(part)
        return untangled(np.concatenate(parts), stretch.ticks)

    def _repeated_path(self, table: np.ndarray) -> np.ndarray:
        """Each piece has the spans of its source's time, so that they still cover every tick once."""
        stretch, parts = self._stretch, []
        for piece, source in enumerate(stretch.sources):
            part = shifted(clipped(table, *stretch.cuts[source : source + 2]), stretch.delays[piece])
            part["layer"] = np.where(part["layer"] == NO_LAYER, NO_LAYER, self._nearest_copies(piece)[part["layer"]])
            parts.append(part)
        return np.concatenate(parts)

    def _nearest_copies(self, piece: int) -> np.ndarray:
        """For each of the sample's layers, its copy that lies nearest to where it would, seen from this piece."""
        sources, of_layer = self._stretch.sources, self._pieces.of_layer
        nearest = []
        for source in range(len(self._stretch.lengths)):
            copies = np.flatnonzero(sources == source)
            nearest.append(copies[np.abs(copies - (piece + source - sources[piece])).argmin()])
        return np.asarray(self._copies.layers[np.array(nearest)[of_layer], np.arange(len(of_layer))])

    def __getstate__(self) -> dict[str, object]:
        """The releases of the whole model are many, and can be worked out again from the sample's."""
        return vars(self) | {
            "figures": self.figures,
            "occupancy": self.occupancy,
            "compiled": replace(self.compiled, graph=None),
        }
