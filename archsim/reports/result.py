"""What a run returns."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from archsim._files import write_files
from archsim.config.machine import Machine
from archsim.kernel.timeline import BUSY, ISSUE, SYNC, Resource, Timeline
from archsim.plan import Plan
from archsim.reports import metrics
from archsim.reports.metrics import IDLE, Row

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

Status = Literal["ok", "deadlock", "race", "fault", "mismatch"]

_FORMAT_VERSION = 1
_BUS_WINDOWS = 250
_TOP_CLASSES = 5
_LAYER_COLUMNS = (
    "name", "family", "unit", "cycles", "active_cycles", "macs", "dram_read_bytes", "dram_write_bytes",
    "ops_per_byte", "gops", "utilisation",
)  # fmt: skip
_TOTALS = (
    "cycles", "seconds", "device_seconds", "macs", "dram_read_bytes", "dram_write_bytes", "dram_busy",
    "dispatch_stall", "bound",
)  # fmt: skip
_NOT_ON_THESE_MACHINES = ("tokens_per_second", "requests_in_flight", "energy_joules", "breakdown")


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
        import pandas as pd

        if not (self._finished and self._port):
            return pd.DataFrame()
        ticks, read, written = metrics.port_traffic(self._timeline, self._port, _BUS_WINDOWS)
        edges = self._in_cycles(ticks.astype(np.int64))
        peak = np.diff(edges) * self.machine.roofs.dram_bytes_per_cycle
        columns = {"start_cycle": edges[:-1], "end_cycle": edges[1:], "read_bytes": read, "write_bytes": written}
        return pd.DataFrame(columns | {"saturation": (read + written) / peak})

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
            "top_classes": self._top_classes,
            **dict.fromkeys(_NOT_ON_THESE_MACHINES),
            "not_modelled": list(self.machine.not_modelled),
            "notes": [*self._plan.notes, *self.machine.notes],
            "warnings": list(self.warnings),
            "errors": list(self.errors),
        }

    def summary(self) -> str:
        """What `archsim run` prints."""
        from archsim.reports.summary import summary

        return summary(self.to_dict(), self.machine, self._unit_states)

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

    def _in_cycles(self, ticks: Any) -> Any:
        machine = self.machine
        return ticks if machine.clock == machine.ticks_per_second else ticks * machine.clock // machine.ticks_per_second

    @cached_property
    def _states(self) -> dict[Resource, dict[str, int]]:
        resources = self._timeline.spans if self._finished else ()
        return {
            resource: {
                state: self._in_cycles(ticks) for state, ticks in metrics.states(self._timeline, resource).items()
            }
            for resource in resources
        }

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
        # A unit that is busy only because it waits for the port is not the bound.
        bound = max(busy, key=lambda resource: busy[resource] * (1.1 if resource.role == "port" else 1))
        return {
            "cycles": cycles,
            "seconds": timeline.ticks / self.machine.ticks_per_second,
            "device_seconds": (cycles - on_host) / self.machine.clock,
            "macs": metrics.total(timeline, "macs"),
            "dram_read_bytes": metrics.total(timeline, "read_bytes"),
            "dram_write_bytes": metrics.total(timeline, "written_bytes"),
            "dram_busy": busy[self._port] if self._port else 0,
            "dispatch_stall": timeline.counters.get("dispatch_stall"),
            "bound": bound.name,
        }

    @cached_property
    def _layer_rows(self) -> list[Row]:
        if not (self._finished and self._plan.layers):
            return []
        rows, peaks = [], self.machine.roofs.macs_per_cycle
        for row in metrics.layer_totals(self._timeline, self._plan.layers):
            active, moved = (self._in_cycles(row["active_ticks"]), row["dram_read_bytes"] + row["dram_write_bytes"])
            rate = row["macs"] / active if active else 0.0
            peak = sum(peaks.get(unit, 0) for unit in (row["unit"] or "").split("+"))
            row |= {
                "cycles": self._in_cycles(row["ticks"]),
                "active_cycles": active,
                "ops_per_byte": 2 * row["macs"] / moved if moved else None,
                "gops": 2 * rate * self.machine.clock / 1e9,
                "utilisation": rate / peak if peak else None,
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
