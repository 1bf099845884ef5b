"""Every figure of a run, derived from its Timeline. docs/reports.md defines each."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from archsim.kernel.critical import walk_back
from archsim.kernel.timeline import BUSY, DMC_BYTES, ISSUE, SYNC, Resource, Timeline, Tokens
from archsim.plan import Compiled
from archsim.reports import metrics
from archsim.reports.metrics import IDLE, Row
from archsim.reports.traffic import moved_between

LAYER_COLUMNS = (
    "name", "family", "unit", "cycles", "active_cycles", "critical_cycles", "bound_by", "macs", "dram_read_bytes",
    "dram_write_bytes", "ops_per_byte", "gops", "utilisation", "low_use", "energy_joules",
)  # fmt: skip
_TOTALS = (
    "cycles", "seconds", "device_seconds", "macs", "dram_read_bytes", "dram_write_bytes", "dram_busy", "dmc_load",
    "dispatch_stall", "bound", "breakdown", "energy_joules", "energy_by_part",
)  # fmt: skip
_IN_TOTALS = (*_TOTALS, DMC_BYTES)
_WINDOWS = 250
_LOW_USE = 0.15


class Measured:
    def __init__(self, plan: Compiled, timeline: Timeline) -> None:
        self.plan, self.timeline, self._machine = plan, timeline, plan.machine
        self._finished = timeline.status == "ok"
        self._cycles_per_tick = plan.machine.clock / plan.machine.ticks_per_second

    def __getstate__(self) -> dict[str, object]:
        """Once the figures are known the model is not needed, and it may be large."""
        known = {"figures": self.figures, "plan": replace(self.plan, graph=None, steps=())}
        return vars(self) | known

    @cached_property
    def figures(self) -> dict[str, Any]:
        plan, timeline, silicon = self.plan, self.timeline, self._machine.silicon
        return {
            "machine": self._machine.name,
            "workload": plan.name,
            **self.totals,
            **self._token_rates,
            "area_mm2": sum(silicon.area_mm2.values()) if silicon else None,
            "area_by_part": silicon.area_mm2 if silicon else None,
            "technology": silicon.node if silicon else None,
            "instructions": sum(map(len, plan.programs)),
            "programs": len(plan.programs),
            "units": {name: _by_kind(states) for name, states in self.unit_states.items()},
            "layers": self._layers,
            "critical_path": self._critical_rows,
            "host_ops": plan.host_ops,
            "engines": list(timeline.engines),
            "details": timeline.details or {key: n for key, n in timeline.counters.items() if key not in _IN_TOTALS},
            "estimate_rests_on": list(timeline.assumed),
            "not_modelled": list(self._machine.unmodelled),
            "notes": [*plan.notes, *timeline.notes, *self._machine.notes],
        }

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
        if not (self._finished and self._port):
            return {}
        edges, port = np.unique(ticks.round().astype(np.int64)), self.timeline.spans[self._port][BUSY]
        read, written = moved_between(port, "read_bytes", edges), moved_between(port, "written_bytes", edges)
        saturation = (read + written) / (np.diff(edges) * self._peak_bytes_per_tick)
        return self._by_window(edges, {"read_bytes": read, "write_bytes": written, "saturation": saturation})

    @cached_property
    def occupancy(self) -> dict[str, list]:
        shares: dict[str, np.ndarray] = {}
        for offset, view in self.timeline.views if self._finished else ():
            shares |= {name: shares.get(name, 0) + each for name, each in view.occupancy(self._edges - offset).items()}
        return self._by_window(self._edges, shares) if shares else {}

    @cached_property
    def totals(self) -> dict[str, Any]:
        if not self._finished:
            return dict.fromkeys(_TOTALS)
        timeline, machine = self.timeline, self._machine
        busy = {resource: states[BUSY] for resource, states in self._states.items()}
        cycles, on_host = self._in_cycles(timeline.ticks), sum(busy[each] for each in busy if each.role == "host")
        seconds = timeline.ticks / machine.ticks_per_second
        breakdown = {cause: float(ticks.sum()) / machine.ticks_per_second for cause, ticks in self._critical.items()}
        energy = {part: sum(by_layer.values()) for part, by_layer in timeline.energy.items()}
        energy |= {"leakage": machine.silicon.leakage_watts * seconds} if machine.silicon else {}
        return {
            "cycles": cycles,
            "seconds": seconds,
            "device_seconds": (cycles - on_host) / machine.clock,
            "macs": metrics.total(timeline, "macs"),
            "dram_read_bytes": metrics.total(timeline, "read_bytes"),
            "dram_write_bytes": metrics.total(timeline, "written_bytes"),
            "dram_busy": busy[self._port] if self._port else 0,
            "dmc_load": self._dmc_load,
            "dispatch_stall": timeline.counters.get("dispatch_stall"),
            "bound": max(breakdown, key=breakdown.__getitem__),
            "breakdown": breakdown,
            "energy_joules": sum(energy.values()) if energy else None,
            "energy_by_part": energy or None,
        }

    @cached_property
    def _edges(self) -> np.ndarray:
        return np.unique(np.linspace(0, self.timeline.ticks, _WINDOWS + 1).round().astype(np.int64))

    def _by_window(self, edges: np.ndarray, columns: Mapping[str, np.ndarray]) -> dict[str, list]:
        cycles = {"start_cycle": self._in_cycles(edges[:-1]), "end_cycle": self._in_cycles(edges[1:])}
        return {name: values.tolist() for name, values in {**cycles, **columns}.items()}

    @property
    def _port(self) -> Resource | None:
        """None where everything ran on the host."""
        return next((resource for resource in self.timeline.spans if resource.role == "port"), None)

    @property
    def _peak_bytes_per_tick(self) -> float:
        return self._machine.roofs.dram_bytes_per_cycle * self._cycles_per_tick

    @property
    def _dmc_load(self) -> float:
        """What the machine's load counter read. Where it has none, the same share is taken from the port's spans."""
        timeline = self.timeline
        if DMC_BYTES in timeline.counters:
            return timeline.counters[DMC_BYTES] / (timeline.ticks * self._peak_bytes_per_tick)
        return self.sampled(np.array([0, timeline.ticks]))["saturation"][0] if self._port else 0.0

    def _in_cycles(self, ticks: Any) -> Any:
        cycles = np.round(ticks * self._cycles_per_tick).astype(np.int64)
        return cycles if cycles.ndim else int(cycles)

    def _parts_in_cycles(self, ticks: Any) -> np.ndarray:
        """Rounding the running total keeps the sum equal to the whole."""
        return np.diff(self._in_cycles(np.r_[0, np.cumsum(ticks)]))

    @property
    def _token_rates(self) -> dict[str, float | None]:
        """For a decode step. The ceiling is its bytes at the port's peak."""
        graph, totals, tokens = self.plan.graph, self.totals, self.timeline.tokens
        if not tokens and graph and (graph.state or graph.decoder):
            tokens = Tokens(*[graph.tensors[graph.outputs[0]].shape[0]] * 2)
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
        found = {}
        for resource in self.timeline.spans if self._finished else ():
            ticks = metrics.states(self.timeline, resource)
            found[resource] = dict(zip(ticks, self._parts_in_cycles(list(ticks.values())).tolist(), strict=True))
        return found

    @cached_property
    def _critical(self) -> dict[str, np.ndarray]:
        timeline, units = self.timeline, metrics.working_spans(self.timeline)
        path = timeline.critical or walk_back(
            {resource.name: table for resource, table in units.items()}, timeline.ticks
        )
        return metrics.critical_ticks(path, len(self.plan.layers))

    @cached_property
    def _critical_cycles(self) -> np.ndarray:
        ticks = np.array(list(self._critical.values()))
        return self._parts_in_cycles(ticks.ravel()).reshape(ticks.shape)

    @property
    def _critical_rows(self) -> list[Row]:
        if not self._finished:
            return []
        causes, names = list(self._critical), [*(layer.name for layer in self.plan.layers), None]
        rows = [
            {"resource": causes[cause], "layer": names[layer], "cycles": int(self._critical_cycles[cause, layer])}
            for cause, layer in np.argwhere(self._critical_cycles)
        ]
        return sorted(rows, key=lambda row: -row["cycles"])

    @cached_property
    def _layers(self) -> list[Row]:
        if not (self._finished and self.plan.layers):
            return []
        totals, causes, rows = metrics.layer_totals(self.timeline, self.plan.layers), list(self._critical), []
        cycles, energy = self._parts_in_cycles([row["ticks"] for row in totals]), self.totals["energy_by_part"]
        own = [sum(part.get(index, 0) for part in self.timeline.energy.values()) for index in range(len(totals))]
        # Leakage, and instructions of no layer, are shared out by time.
        rest_per_cycle = ((self.totals["energy_joules"] or 0) - sum(own)) / max(cycles.sum(), 1)
        for index, row in enumerate(totals):
            active, moved = self._in_cycles(row["active_ticks"]), row["dram_read_bytes"] + row["dram_write_bytes"]
            rate, on_path = row["macs"] / active if active else 0.0, self._critical_cycles[:, index]
            row |= {
                "cycles": int(cycles[index]),
                "active_cycles": active,
                "critical_cycles": int(on_path.sum()),
                "bound_by": causes[on_path.argmax()] if on_path.any() else None,
                "ops_per_byte": 2 * row["macs"] / moved if moved else None,
                "gops": 2 * rate * self._machine.clock / 1e9,
                "utilisation": rate / row["peak"] if row["peak"] else None,
                "energy_joules": float(own[index] + rest_per_cycle * cycles[index]) if energy else None,
            }
            row["low_use"] = self._why_low(row) if row["macs"] and (row["utilisation"] or 1) < _LOW_USE else None
            rows.append({column: row[column] for column in LAYER_COLUMNS})
        return rows

    def _why_low(self, row: Row) -> str:
        """Utilisation is the share of the time that its units are busy, times how well it fills them then."""
        unit, filled = metrics.unit_kinds(row["unit"]), row["macs"] / max(row["capacity"] * self._cycles_per_tick, 1)
        busy = row["utilisation"] / filled
        fed = (row["ops_per_byte"] or np.inf) / 2 * self._machine.roofs.dram_bytes_per_cycle / row["peak"]
        if fed < 2 * _LOW_USE:
            return f"at {row['ops_per_byte']:.3g} operations a byte, DRAM can feed only {fed:.1%} of {unit}"
        if filled < busy:
            return f"its shape uses {filled:.0%} of {unit} while that is busy"
        cause = f"waits for {row['bound_by']}" if row["bound_by"] not in (None, unit) else "shares its units"
        return f"it {cause}, and keeps {unit} busy {busy:.0%} of its time"


def _by_kind(states: Mapping[str, int]) -> dict[str, int]:
    kinds = BUSY, SYNC, ISSUE, IDLE
    return {kind: sum(cycles for state, cycles in states.items() if state.startswith(kind)) for kind in kinds}
