"""The run of a long tile loop, from that of a program which has only a few laps of it.

A *lap* is a stretch of the loop, and all laps are alike. The program has one to warm up, two that are measured, and
the loop's end. The measured pair stands for all that was left out, so its time is drawn out and its amounts multiplied.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from archsim.kernel.timeline import BUSY, NO_LAYER, Region, Release, Timeline, Views

LAPS = 3
"""Of each loop, these are marked: the one that warms up, and the measured pair. Lap 0 is all that is in none."""
_LAYERS_A_LAP = 2**20
_TIME_TOLERANCE, _BYTES_TOLERANCE = 0.005, 0.02
"""As shares of the whole run."""
_BYTES = ("read_bytes", "written_bytes")
COUNTED_BY_BYTES = ("dram_row_hits", "dram_row_misses", "dram_turnarounds")
"""All other counters grow with time."""


class UnsteadyError(Exception):
    """The measured laps cannot stand for others, so longer ones must be simulated."""


def in_lap(layer: int, lap: int) -> int:
    """What an instruction gives as its layer, so that its spans and its energy tell its lap too."""
    return layer + lap * _LAYERS_A_LAP


def plain_layers(layers: np.ndarray) -> np.ndarray:
    return np.where(layers == NO_LAYER, NO_LAYER, layers % _LAYERS_A_LAP)


def occurrences(layers: np.ndarray, pairs: Sequence[float]) -> np.ndarray:
    """How often the whole run has what is so marked. `pairs` says how many each loop's measured pair stands for."""
    by_lap = np.array([1.0, *(times for count in pairs for times in (1.0, count, count))])
    return np.asarray(by_lap[_laps(layers)])


def _laps(layers: np.ndarray) -> np.ndarray:
    return np.maximum(layers, 0) // _LAYERS_A_LAP


@dataclass(frozen=True)
class _Clock:
    """Pairs of ticks, in the simulated run and the whole one. Between them, time passes evenly."""

    simulated: np.ndarray
    whole: np.ndarray

    def late(self, ticks: np.ndarray | Sequence[int]) -> np.ndarray:
        return np.asarray(np.interp(ticks, self.simulated, self.whole).round().astype(np.int64))

    def early(self, ticks: np.ndarray) -> np.ndarray:
        return np.asarray(np.interp(ticks, self.whole, self.simulated))

    def drawn_out(self, table: np.ndarray) -> np.ndarray:
        drawn = table.copy()
        drawn["start"], drawn["end"] = self.late(table["start"]), self.late(table["end"])
        drawn["layer"] = plain_layers(table["layer"])
        return drawn


@dataclass(frozen=True)
class _DrawnOutViews:
    views: Views
    start: int
    clock: _Clock

    def releases(self) -> list[Release]:
        own = self.views.releases()
        sent = self.clock.late([self.start + each.sent for each in own]).tolist()
        received = self.clock.late([self.start + each.received for each in own]).tolist()
        return [each._replace(sent=at, received=by) for each, at, by in zip(own, sent, received, strict=True)]

    def occupancy(self, edges: np.ndarray) -> dict[str, np.ndarray]:
        within = edges.clip(0, self.clock.whole[-1])
        early = self.clock.early(within)
        fine = np.unique(np.r_[self.clock.simulated, np.floor(early), np.ceil(early)]).astype(np.int64)
        late, found = self.clock.late(fine), {}
        for scratchpad, share in self.views.occupancy(fine - self.start).items():
            so_far = np.r_[0, np.cumsum(share * np.diff(late))]
            found[scratchpad] = np.diff(np.interp(within, late, so_far)) / np.diff(edges)
        return found


def lengthened(run: Timeline, pairs: Sequence[float]) -> Timeline:
    """Raises UnsteadyError."""
    if run.status != "ok":
        raise UnsteadyError
    work = np.concatenate([states[BUSY] for resource, states in run.spans.items() if resource.role != "port"])
    clock, periods = _clock(work, pairs, run.ticks)
    ticks = int(clock.whole[-1])
    moved = sum(work[column] for column in _BYTES)
    whole_moved = float(moved @ occurrences(work["layer"], pairs))

    tables = {}
    for resource, states in run.spans.items():
        tables[resource] = {state: clock.drawn_out(table) for state, table in states.items()}
        busy, drawn = states[BUSY], tables[resource][BUSY]
        if resource.role != "port":
            _multiply(drawn, occurrences(busy["layer"], pairs))
            continue
        # A port knows no layers. In a steady loop it moves, during the measured laps, as much as they need.
        _multiply(drawn, np.maximum(drawn["end"] - drawn["start"], 1) / np.maximum(busy["end"] - busy["start"], 1))
        of_others = max(_bytes(busy) - np.sum(moved), 0) * ticks / run.ticks
        if abs(_bytes(drawn) - of_others - whole_moved) > _BYTES_TOLERANCE * _bytes(drawn):
            raise UnsteadyError

    more_bytes = whole_moved / max(np.sum(moved), 1)
    counters = {
        key: round(count * (more_bytes if key in COUNTED_BY_BYTES else ticks / run.ticks))
        for key, count in run.counters.items()
    }
    return replace(
        run,
        ticks=ticks,
        spans=tables,
        counters=counters,
        regions=tuple(Region(name, *clock.late(ends).tolist()) for name, *ends in run.regions),
        notes=(*run.notes, *([_note(periods, ticks, run.ticks)] if periods else [])),
        critical={cause: clock.drawn_out(table) for cause, table in run.critical.items()},
        energy={part: _whole_energy(by_layer, pairs, ticks / run.ticks) for part, by_layer in run.energy.items()},
        views=tuple((0, _DrawnOutViews(views, start, clock)) for start, views in run.views),
        order=None,
    )


def _clock(work: np.ndarray, pairs: Sequence[float], ticks: int) -> tuple[_Clock, int]:
    """And how many of the loops are in this program. A lap ends with the last of its instructions."""
    ends = np.zeros(1 + LAPS * len(pairs), np.int64)
    np.maximum.at(ends, _laps(work["layer"]), work["end"])
    simulated, whole, doubt = [0], [0], 0.0
    for (warm, first, second), count in zip(ends[1:].reshape(-1, LAPS).tolist(), pairs, strict=True):
        if not (warm or first or second):
            continue
        if not simulated[-1] < warm < first < second:
            raise UnsteadyError
        whole.append(whole[-1] + warm - simulated[-1])
        whole.append(whole[-1] + round((second - warm) * count))
        simulated += [warm, second]
        doubt += abs((second - first) - (first - warm)) * (count - 1)
    whole.append(whole[-1] + ticks - simulated[-1])
    if doubt > _TIME_TOLERANCE * whole[-1]:
        raise UnsteadyError
    return _Clock(np.array([*simulated, ticks]), np.array(whole)), len(simulated) // 2


def _multiply(table: np.ndarray, factors: np.ndarray) -> None:
    for column in (*_BYTES, "macs"):
        # Rounding the running total keeps the sum equal to the whole.
        added = np.cumsum(table[column] * (factors - 1)).round().astype(np.int64)
        table[column] += np.diff(added, prepend=0)


def _bytes(table: np.ndarray) -> int:
    return sum(int(table[column].sum()) for column in _BYTES)


def _whole_energy(by_layer: Mapping[int, float], pairs: Sequence[float], more_time: float) -> dict[int, float]:
    """What has no layer, such as the fetching of semaphores, grows with time."""
    layers, found = np.array(list(by_layer), np.int64), defaultdict[int, float](float)
    factors = np.where(layers == NO_LAYER, more_time, occurrences(layers, pairs))
    for layer, joules, factor in zip(plain_layers(layers).tolist(), by_layer.values(), factors.tolist(), strict=True):
        found[layer] += joules * factor
    return dict(found)


def _note(loops: int, ticks: int, simulated_ticks: int) -> str:
    return (
        f"{loops} long tile loop{'s were' if loops > 1 else ' was'} simulated until steady, which is "
        f"{simulated_ticks / ticks:.0%} of a program's time; the rest is charged at that pace, "
        "and --unroll simulates it all"
    )
