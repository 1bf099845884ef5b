"""Every figure of a run, derived from its Timeline. docs/reports.md defines each."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from archsim.config.machine import share_of_peak
from archsim.isa.program import LayerMapping
from archsim.kernel.critical import walk_back
from archsim.kernel.timeline import BUSY, DMC_BYTES, Release, Resource, Timeline, Tokens
from archsim.plan import Compiled
from archsim.reports import metrics
from archsim.reports.glossary import OF_A_LAYER, OF_A_MAPPING
from archsim.reports.layers import LOW_USE, LayerTotals, layer_totals, why_low
from archsim.reports.records import Row
from archsim.reports.tracks import tracks
from archsim.reports.traffic import moved_between
from archsim.workloads.dtypes import DType

LAYER_COLUMNS = tuple(OF_A_LAYER)
_TOTALS = (
    "cycles", "seconds", "device_seconds", "macs", "dram_read_bytes", "dram_write_bytes", "dram_busy", "dmc_load",
    "dispatch_stall", "bound", "breakdown", "energy_joules", "energy_by_part",
)  # fmt: skip
_IN_TOTALS = (*_TOTALS, DMC_BYTES)
_WINDOWS = 250


class Measured:
    """Only the public members read spans or steps. `RepeatedMeasured` overrides those."""

    def __init__(self, compiled: Compiled, timeline: Timeline, counts: Row | None = None) -> None:
        """`counts` is for programs that stand for longer ones."""
        self.compiled, self.timeline, self._machine = compiled, timeline, compiled.machine
        self._given_counts = counts or {}
        self._finished = timeline.status == "ok"
        self._cycles_per_tick = compiled.machine.clock / compiled.machine.ticks_per_second

    def __getstate__(self) -> dict[str, object]:
        """The model and the programs may be large, so what needs them is worked out and they are left behind."""
        return vars(self) | {
            "figures": self.figures,
            "occupancy": self.occupancy,
            "releases": self.releases,
            "compiled": replace(self.compiled, graph=None, steps=()),
            "timeline": replace(self.timeline, views=(), order=None),
        }

    @cached_property
    def figures(self) -> Row:
        compiled, timeline, silicon = self.compiled, self.timeline, self._machine.silicon
        return {
            "machine": self._machine.name,
            "workload": compiled.name,
            "precision": compiled.precision,
            "parameters": compiled.parameters,
            "memory": compiled.memory._asdict() if compiled.memory else None,
            **self.totals,
            **self._token_rates,
            "prefill_tokens_per_second": self._prefill_rate,
            "inferences_per_second": self._inference_rate,
            "area_mm2": sum(silicon.area_mm2.values()) if silicon else None,
            "area_by_part": silicon.area_mm2 if silicon else None,
            "technology": silicon.node if silicon else None,
            "instructions": self.counts["instructions"],
            "programs": self.counts["programs"],
            "units": {name: _by_kind(states) for name, states in self.unit_states.items()},
            "layers": self._layers,
            "critical_path": self._critical_rows,
            "host_ops": self.counts["host_ops"],
            "engines": list(timeline.engines),
            "details": timeline.details or {key: n for key, n in timeline.counters.items() if key not in _IN_TOTALS},
            "estimate_rests_on": list(timeline.assumed),
            "not_modelled": list(self._machine.unmodelled),
            "notes": [*compiled.notes, *timeline.notes, *self._machine.notes],
        }

    @property
    def counts(self) -> Row:
        programs = self.compiled.programs
        own = {"instructions": sum(map(len, programs)), "programs": len(programs), "host_ops": self.compiled.host_ops}
        return own | self._given_counts

    @cached_property
    def mappings(self) -> dict[int, LayerMapping]:
        return self.compiled._mappings

    @property
    def traced(self) -> Timeline:
        """With every span that a trace shows."""
        return self.timeline

    @cached_property
    def layer_totals(self) -> list[LayerTotals]:
        return layer_totals(self.timeline, self.compiled.layers)

    def total(self, column: str) -> int:
        return metrics.total(self.timeline, column)

    def ticks_by_state(self, resource: Resource) -> dict[str, int]:
        return metrics.states(self.timeline, resource)

    def moved_between(self, column: str, edges: np.ndarray) -> np.ndarray:
        assert self.port
        return moved_between(self.timeline.spans[self.port][BUSY], column, edges)

    def live_shares(self, edges: np.ndarray) -> dict[str, np.ndarray]:
        shares: dict[str, np.ndarray] = {}
        for offset, view in self.timeline.views:
            for scratchpad, share in view.occupancy(edges - offset).items():
                shares[scratchpad] = shares.get(scratchpad, 0) + share
        return shares

    @property
    def headlines(self) -> tuple[tuple[str, str], ...]:
        return self.timeline.headlines

    @cached_property
    def unit_states(self) -> dict[str, dict[str, int]]:
        return {resource.name: states for resource, states in self._states.items() if resource.role != "port"}

    @cached_property
    def bus(self) -> dict[str, list]:
        return self.sampled(self._edges)

    def sampled(self, ticks: np.ndarray) -> dict[str, list]:
        if not (self._finished and self.port):
            return {}
        edges = _whole_and_distinct(ticks)
        read, written = self.moved_between("read_bytes", edges), self.moved_between("written_bytes", edges)
        saturation = (read + written) / (np.diff(edges) * self.peak_bytes_per_tick)
        return self._by_window(edges, {"read_bytes": read, "write_bytes": written, "saturation": saturation})

    @cached_property
    def occupancy(self) -> dict[str, list]:
        if not self._finished:
            return {}
        shares = self.live_shares(self._edges)
        return self._by_window(self._edges, shares) if shares else {}

    @cached_property
    def tracks(self) -> dict[str, str]:
        return tracks(self.traced, self._cycles_per_tick) if self._finished else {}

    @cached_property
    def releases(self) -> list[Release]:
        return [
            Release(sender, offset + sent, receiver, offset + received)
            for offset, view in self.timeline.views
            for sender, sent, receiver, received in view.releases()
        ]

    @cached_property
    def totals(self) -> Row:
        if not self._finished:
            return dict.fromkeys(_TOTALS)
        timeline, machine = self.timeline, self._machine
        busy = {resource: states[BUSY] for resource, states in self._states.items()}
        cycles = self._cycles(timeline.ticks)
        on_host = sum(count for resource, count in busy.items() if resource.role == "host")
        seconds = timeline.ticks / machine.ticks_per_second
        breakdown = {
            cause: float(ticks.sum()) / machine.ticks_per_second for cause, ticks in self.critical_ticks.items()
        }
        energy = {part: sum(by_layer.values()) for part, by_layer in timeline.energy.items()}
        if machine.silicon:
            energy["leakage"] = machine.silicon.leakage_watts * seconds
        return {
            "cycles": cycles,
            "seconds": seconds,
            "device_seconds": (cycles - on_host) / machine.clock,
            "macs": self.total("macs"),
            "dram_read_bytes": self.total("read_bytes"),
            "dram_write_bytes": self.total("written_bytes"),
            "dram_busy": busy[self.port] if self.port else 0,
            "dmc_load": self._dmc_load,
            "dispatch_stall": timeline.counters.get("dispatch_stall"),
            "bound": max(breakdown, key=breakdown.__getitem__),
            "breakdown": breakdown,
            "energy_joules": sum(energy.values()) if energy else None,
            "energy_by_part": energy or None,
        }

    @cached_property
    def _edges(self) -> np.ndarray:
        return _whole_and_distinct(np.linspace(0, self.timeline.ticks, _WINDOWS + 1))

    def _by_window(self, edges: np.ndarray, columns: Mapping[str, np.ndarray]) -> dict[str, list]:
        cycles = {"start_cycle": self._in_cycles(edges[:-1]), "end_cycle": self._in_cycles(edges[1:])}
        return {name: values.tolist() for name, values in {**cycles, **columns}.items()}

    @property
    def port(self) -> Resource | None:
        return next((resource for resource in self.timeline.spans if resource.role == "port"), None)

    @property
    def peak_bytes_per_tick(self) -> float:
        return self._machine.roofs.dram_bytes_per_cycle * self._cycles_per_tick

    @property
    def _dmc_load(self) -> float:
        """What the machine's load counter read. Where it has none, the same share is taken from the port's spans."""
        timeline = self.timeline
        if DMC_BYTES in timeline.counters:
            return timeline.counters[DMC_BYTES] / (timeline.ticks * self.peak_bytes_per_tick)
        return self.sampled(np.array([0, timeline.ticks]))["saturation"][0] if self.port else 0.0

    def _cycles(self, ticks: int) -> int:
        return round(ticks * self._cycles_per_tick)

    def _in_cycles(self, ticks: np.ndarray) -> np.ndarray:
        return np.round(ticks * self._cycles_per_tick).astype(np.int64)

    def _parts_in_cycles(self, ticks: np.ndarray | list[int]) -> np.ndarray:
        """Rounding the running total keeps the sum equal to the whole."""
        return np.diff(self._in_cycles(np.r_[0, np.cumsum(ticks)]))

    @property
    def _prefill_rate(self) -> float | None:
        """A lone block finishes no token, so it has none."""
        graph = self.compiled.graph
        if not (graph and graph.excerpt and self._finished) or graph.excerpt.is_block:
            return None
        return graph.tensors[graph.inputs[0]].size / self.totals["seconds"]

    @property
    def _inference_rate(self) -> float | None:
        """The first axis of a plain matrix counts its rows, not a batch."""
        compiled, graph = self.compiled, self.compiled.graph
        is_language_model = self.timeline.tokens or (graph and (graph.caches or graph.excerpt))
        if is_language_model or not (self._finished and compiled.inputs):
            return None
        first, sizes = compiled.inputs[0], {end.shape[:1] for end in (*compiled.inputs, *compiled.outputs)}
        is_tokens = len(first.shape) == 2 and first.dtype in (DType.INT32, DType.INT64)
        has_batch = len(sizes) == 1 and (len(first.shape) > 2 or is_tokens)
        return (first.shape[0] if has_batch else 1) / self.totals["seconds"]

    @property
    def _token_rates(self) -> dict[str, float | None]:
        """For a decode step. The ceiling is its bytes at the port's peak."""
        graph, totals, tokens = self.compiled.graph, self.totals, self.timeline.tokens
        if not tokens and graph and not graph.excerpt and graph.caches:
            batch = graph.tensors[graph.outputs[0]].shape[0]
            tokens = Tokens(finished=batch, requests=batch)
        if not (tokens and self._finished):
            return dict.fromkeys(("tokens_per_second", "ceiling_tokens_per_second", "requests_in_flight"))
        moved = totals["dram_read_bytes"] + totals["dram_write_bytes"]
        peak = self._machine.roofs.dram_bytes_per_cycle * self._machine.clock
        return {
            "tokens_per_second": tokens.finished / totals["seconds"],
            "ceiling_tokens_per_second": tokens.finished / tokens.runs * peak / moved if moved else None,
            "requests_in_flight": tokens.requests,
        }

    @cached_property
    def _states(self) -> dict[Resource, dict[str, int]]:
        if not self._finished:
            return {}
        found = {}
        for resource in self.timeline.spans:
            ticks = self.ticks_by_state(resource)
            found[resource] = dict(zip(ticks, self._parts_in_cycles(list(ticks.values())).tolist(), strict=True))
        return found

    @cached_property
    def critical_ticks(self) -> dict[str, np.ndarray]:
        units = {resource.name: table for resource, table in metrics.working_spans(self.timeline).items()}
        path = self.timeline.critical or walk_back(units, self.timeline.ticks)
        return metrics.critical_ticks(path, len(self.compiled.layers))

    @cached_property
    def _critical_cycles(self) -> np.ndarray:
        ticks = np.array(list(self.critical_ticks.values()))
        return self._parts_in_cycles(ticks.ravel()).reshape(ticks.shape)

    @property
    def _critical_rows(self) -> list[Row]:
        if not self._finished:
            return []
        causes, names = list(self.critical_ticks), [*(layer.name for layer in self.compiled.layers), None]
        places = np.argwhere(self._critical_cycles)
        cycles = self._critical_cycles[tuple(places.T)]
        largest_first = np.argsort(-cycles, kind="stable")
        return [
            {"resource": causes[cause], "layer": names[layer], "cycles": count}
            for (cause, layer), count in zip(
                places[largest_first].tolist(), cycles[largest_first].tolist(), strict=True
            )
        ]

    @cached_property
    def _on_path(self) -> list[tuple[int, str | None]]:
        """For each layer: its cycles of the critical path, and the resource that has most of them."""
        causes, cycles = list(self.critical_ticks), self._critical_cycles
        by_layer = zip(cycles.sum(axis=0).tolist(), cycles.argmax(axis=0).tolist(), strict=True)
        return [(count, causes[cause] if count else None) for count, cause in by_layer]

    @cached_property
    def _layers(self) -> list[Row]:
        if not (self._finished and self.compiled.layers):
            return []
        totals = self.layer_totals
        cycles = self._parts_in_cycles([each.ticks for each in totals])
        joules = self._joules_by_layer(cycles)
        return [self._layer_row(index, each, int(cycles[index]), joules[index]) for index, each in enumerate(totals)]

    def _joules_by_layer(self, cycles: np.ndarray) -> list[float] | list[None]:
        """Leakage, and instructions of no layer, are shared out by time."""
        if not self.totals["energy_by_part"]:
            return [None] * len(cycles)
        own = np.zeros(len(cycles))
        for part in self.timeline.energy.values():
            own += [part.get(index, 0) for index in range(len(cycles))]
        rest_per_cycle = (self.totals["energy_joules"] - sum(own.tolist())) / max(cycles.sum(), 1)
        return (own + rest_per_cycle * cycles).tolist()

    @cached_property
    def _share_of_width(self) -> float:
        """The width of an array counts its fastest format. That of any other unit is for its own work already."""
        return share_of_peak(self._machine, self.compiled.precision) if self._machine.roofs.array else 1

    def _layer_row(self, index: int, totals: LayerTotals, cycles: int, joules: float | None) -> Row:
        active_cycles, peak = self._cycles(totals.active_ticks), totals.peak_macs_per_cycle * self._share_of_width
        macs_per_cycle = totals.macs / active_cycles if active_cycles else 0.0
        moved = totals.read_bytes + totals.written_bytes
        critical_cycles, bound_by = self._on_path[index]
        row: Row = {
            "name": self.compiled.layers[index].name,
            "family": totals.family,
            "unit": totals.unit,
            "cycles": cycles,
            "active_cycles": active_cycles,
            "critical_cycles": critical_cycles,
            "bound_by": bound_by,
            "macs": totals.macs,
            "dram_read_bytes": totals.read_bytes,
            "dram_write_bytes": totals.written_bytes,
            "ops_per_byte": 2 * totals.macs / moved if moved else None,
            "gops": 2 * macs_per_cycle * self._machine.clock / 1e9,
            "utilisation": macs_per_cycle / peak if peak else None,
            "low_use": None,
            "energy_joules": joules,
            **(mapping._asdict() if (mapping := self.mappings.get(index)) else dict.fromkeys(OF_A_MAPPING)),
        }
        if row["utilisation"] and row["utilisation"] < LOW_USE:
            filled = totals.macs / max(totals.width_by_busy_ticks * self._share_of_width * self._cycles_per_tick, 1)
            fed = totals.macs / moved * self._machine.roofs.dram_bytes_per_cycle / peak if moved else np.inf
            row["low_use"] = why_low(row, filled, fed)
        return row


def _whole_and_distinct(rising_ticks: np.ndarray) -> np.ndarray:
    """np.unique would import numpy.ma, which is slow."""
    whole = rising_ticks.round().astype(np.int64)
    return whole[np.diff(whole, prepend=-1) > 0]


def _by_kind(states: Mapping[str, int]) -> dict[str, int]:
    return {
        kind: sum(cycles for state, cycles in states.items() if state.startswith(kind)) for kind in metrics.STATE_KINDS
    }
