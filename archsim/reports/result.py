"""What a run returns."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from archsim._files import write_files
from archsim.config.machine import Machine
from archsim.errors import InputError
from archsim.kernel.timeline import BUSY, ISSUE, SYNC, Resource, Timeline, Tokens
from archsim.memory.load_counter import LoadCounter
from archsim.plan import Plan
from archsim.reports import metrics
from archsim.reports.metrics import IDLE, Row

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

Status = Literal["ok", "deadlock", "race", "fault", "mismatch"]

_FORMAT_VERSION = 1
_BUS_WINDOWS, _MOST_BUS_WINDOWS = 250, 10**6
_TOP_CLASSES = 5
_LAYER_COLUMNS = (
    "name", "family", "unit", "cycles", "active_cycles", "macs", "dram_read_bytes", "dram_write_bytes",
    "ops_per_byte", "gops", "utilisation",
)  # fmt: skip
_TOTALS = (
    "cycles", "seconds", "device_seconds", "macs", "dram_read_bytes", "dram_write_bytes", "dram_busy",
    "dmc_load", "dispatch_stall", "bound",
)  # fmt: skip


class Result:
    """One run. docs/reports.md defines every figure; totals are None if the run did not reach its end."""

    def __init__(
        self,
        plan: Plan,
        timeline: Timeline,
        status: Status,
        *,
        outputs: Mapping[str, np.ndarray] | None = None,
        verified: bool | None = None,
        relative_error: float | None = None,
        errors: tuple[str, ...] = (),
        warnings: tuple[str, ...] = (),
        on_given_input: bool = False,
    ) -> None:
        self.status = status
        self.machine: Machine = plan.machine
        self.outputs = dict(outputs or {})
        self.verified = verified
        self.errors = errors
        self.warnings = warnings
        self._relative_error = relative_error
        self._plan = plan
        self._timeline = timeline
        self._on_given_input = on_given_input

    def __repr__(self) -> str:
        return f"<Result of {self._plan.name} on {self.machine.name}: {self.status}, {self.cycles} cycles>"

    @property
    def cycles(self) -> int | None:
        return self._totals["cycles"]

    @property
    def seconds(self) -> float | None:
        return self._totals["seconds"]

    @property
    def layers(self) -> pd.DataFrame:
        """A row for each layer."""
        import pandas as pd

        return pd.DataFrame(self._layer_rows, columns=list(_LAYER_COLUMNS))

    @property
    def units(self) -> pd.DataFrame:
        """A row for each unit: its cycles by state, and its sync cycles by what it waited for."""
        import pandas as pd

        causes = sorted({cause for each in self._unit_states.values() for cause in each if cause.startswith(SYNC)})
        rows = [
            {"name": name, **self._unit_rows[name], "utilisation": states[BUSY] / sum(states.values())}
            | {cause.replace(": ", "_").replace(" ", "_"): states.get(cause, 0) for cause in causes}
            for name, states in self._unit_states.items()
        ]
        return pd.DataFrame(rows)

    @property
    def bus(self) -> pd.DataFrame:
        """DRAM traffic in equal windows of the run."""
        return self._sampled(np.linspace(0, self._timeline.ticks, _BUS_WINDOWS + 1))

    def sample_bus(self, period_seconds: float) -> pd.DataFrame:
        """`bus` at a period of your choice, as one would poll a DRAM controller's load counter."""
        period, ticks = period_seconds * self.machine.ticks_per_second, self._timeline.ticks
        if not period * _MOST_BUS_WINDOWS >= ticks:
            raise InputError(f"A period of {period_seconds} s gives over {_MOST_BUS_WINDOWS:,} samples. Raise it.")
        return self._sampled(np.r_[np.arange(0, ticks, period), ticks])

    def _sampled(self, ticks: np.ndarray) -> pd.DataFrame:
        import pandas as pd

        if not (self._finished and (counter := self._counter)):
            return pd.DataFrame()
        edges = np.unique(ticks.round().astype(np.int64))
        cycles = {"start_cycle": self._in_cycles(edges[:-1]), "end_cycle": self._in_cycles(edges[1:])}
        moved = {"read_bytes": counter.moved("read_bytes", edges), "write_bytes": counter.moved("written_bytes", edges)}
        return pd.DataFrame(cycles | moved | {"saturation": counter.load(edges)})

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {
            "version": _FORMAT_VERSION,
            "status": self.status,
            "machine": self.machine.name,
            "workload": self._plan.name,
            **self._totals,
            "instructions": sum(map(len, self._plan.programs)),
            "programs": len(self._plan.programs),
            "units": self._unit_rows,
            "layers": self._layer_rows,
            "host_ops": self._plan.host_ops,
            "verified": self.verified,
            "relative_error": self._relative_error,
            "top_classes": self._top_classes,
            "engines": list(self._timeline.engines),
            **self._token_rates,
            "breakdown": self._breakdown,
            "energy_joules": sum(sum(part.values()) for part in self._timeline.energy.values()) or None,
            "details": self._timeline.details,
            "estimate_rests_on": list(self._timeline.assumed),
            "not_modelled": list(self.machine.unmodelled),
            "notes": [*self._plan.notes, *self._timeline.notes, *self.machine.notes],
            "warnings": list(self.warnings),
            "errors": list(self.errors),
        }

    def summary(self) -> str:
        """What `archsim run` prints."""
        from archsim.reports.summary import summary

        return summary(self.to_dict(), self.machine, self._unit_states, self._timeline.headlines)

    def plot_roofline(self, axes: Axes) -> None:
        """Draw the roofline of `--report` on your own matplotlib axes."""
        from archsim.reports.plots import draw_roofline

        draw_roofline(axes, self.to_dict(), self.machine)

    def report(self, folder: str | Path) -> list[Path]:
        """Write the tables as CSV, the plots as PNG and `to_dict()` as JSON. Returns the files."""
        from archsim.reports.folder import report_files

        files = report_files(self.to_dict(), self.machine, self.layers, self.units, self.bus)
        paths = {Path(folder) / name: content for name, content in files.items()}
        write_files(paths)
        return list(paths)

    @property
    def _finished(self) -> bool:
        return self._timeline.status == "ok"

    @property
    def _port(self) -> Resource | None:
        """None where everything ran on the host."""
        return next((resource for resource in self._timeline.spans if resource.role == "port"), None)

    @property
    def _counter(self) -> LoadCounter | None:
        peak = self.machine.roofs.dram_bytes_per_cycle * self.machine.clock / self.machine.ticks_per_second
        return LoadCounter(self._timeline.spans[self._port][BUSY], peak) if self._port else None

    def _in_cycles(self, ticks: Any) -> Any:
        cycles = np.round(ticks * (self.machine.clock / self.machine.ticks_per_second)).astype(np.int64)
        return cycles if cycles.ndim else int(cycles)

    @property
    def _token_rates(self) -> dict[str, float | None]:
        """For a decode step, which is a model with state. The ceiling is its bytes at the port's peak."""
        graph, totals, tokens = self._plan.graph, self._totals, self._timeline.tokens
        if not tokens and graph and (graph.state or graph.decoder):
            tokens = Tokens(*[graph.tensors[graph.outputs[0]].shape[0]] * 2)
        if not (tokens and self._finished):
            return dict.fromkeys(("tokens_per_second", "ceiling_tokens_per_second", "requests_in_flight"))
        moved = totals["dram_read_bytes"] + totals["dram_write_bytes"]
        peak = self.machine.roofs.dram_bytes_per_cycle * self.machine.clock
        return {
            "tokens_per_second": tokens.finished / totals["seconds"],
            "ceiling_tokens_per_second": tokens.finished / tokens.runs * peak / moved if moved else None,
            "requests_in_flight": tokens.requests,
        }

    @property
    def _breakdown(self) -> dict[str, float] | None:
        ticks = {cause: int((table["end"] - table["start"]).sum()) for cause, table in self._timeline.critical.items()}
        seconds = {cause: count / self.machine.ticks_per_second for cause, count in ticks.items()}
        return seconds if self._finished else None

    @cached_property
    def _states(self) -> dict[Resource, dict[str, int]]:
        found = {}
        for resource in self._timeline.spans if self._finished else ():
            ticks = metrics.states(self._timeline, resource)
            # Rounding the running total keeps the sum equal to the run.
            cycles = np.diff(self._in_cycles(np.cumsum([0, *ticks.values()])))
            found[resource] = dict(zip(ticks, cycles.tolist(), strict=True))
        return found

    @property
    def _unit_states(self) -> dict[str, dict[str, int]]:
        return {resource.name: states for resource, states in self._states.items() if resource.role != "port"}

    @cached_property
    def _unit_rows(self) -> dict[str, dict[str, int]]:
        return {
            name: {
                kind: sum(cycles for state, cycles in states.items() if state.startswith(kind))
                for kind in (BUSY, SYNC, ISSUE, IDLE)
            }
            for name, states in self._unit_states.items()
        }

    @cached_property
    def _totals(self) -> dict[str, Any]:
        if not self._finished:
            return dict.fromkeys(_TOTALS)
        timeline = self._timeline
        busy = {resource: states[BUSY] for resource, states in self._states.items()}
        cycles, on_host = (self._in_cycles(timeline.ticks), sum(busy[each] for each in busy if each.role == "host"))
        return {
            "cycles": cycles,
            "seconds": timeline.ticks / self.machine.ticks_per_second,
            "device_seconds": (cycles - on_host) / self.machine.clock,
            "macs": metrics.total(timeline, "macs"),
            "dram_read_bytes": metrics.total(timeline, "read_bytes"),
            "dram_write_bytes": metrics.total(timeline, "written_bytes"),
            "dram_busy": busy[self._port] if self._port else 0,
            "dmc_load": float(counter.load(np.array([0, timeline.ticks]))[0]) if (counter := self._counter) else 0.0,
            "dispatch_stall": timeline.counters.get("dispatch_stall"),
            "bound": metrics.bound(timeline).name,
        }

    @cached_property
    def _layer_rows(self) -> list[Row]:
        if not (self._finished and self._plan.layers):
            return []
        rows = []
        for row in metrics.layer_totals(self._timeline, self._plan.layers):
            active, moved = (self._in_cycles(row["active_ticks"]), row["dram_read_bytes"] + row["dram_write_bytes"])
            rate = row["macs"] / active if active else 0.0
            row |= {
                "cycles": self._in_cycles(row["ticks"]),
                "active_cycles": active,
                "ops_per_byte": 2 * row["macs"] / moved if moved else None,
                "gops": 2 * rate * self.machine.clock / 1e9,
                "utilisation": rate / row["peak"] if row["peak"] else None,
            }
            rows.append({column: row[column] for column in _LAYER_COLUMNS})
        return rows

    @property
    def _top_classes(self) -> list[list[int]] | None:
        """For each item of the batch, where the only output is a row of scores."""
        if not self._on_given_input or len(self.outputs) != 1:
            return None
        (scores,) = self.outputs.values()
        if scores.shape[-1] < 2 or any(size != 1 for size in scores.shape[1:-1]):
            return None
        rows = scores.reshape(-1, scores.shape[-1]).astype(np.float64)
        return np.argsort(-rows, kind="stable")[:, :_TOP_CLASSES].tolist()
