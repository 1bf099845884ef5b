"""What a run returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from archsim._calls import Product, public
from archsim._files import json_bytes, write_files
from archsim._ledger import inputs_so_far, is_input, reserve_outputs
from archsim._registry import version
from archsim.config.machine import Machine
from archsim.errors import InputError
from archsim.kernel.timeline import BUSY, SYNC
from archsim.reports.glossary import OF_A_PLOT
from archsim.reports.measured import LAYER_COLUMNS, Measured
from archsim.reports.records import Row
from archsim.reports.saved import FILE_NAME, FORMAT_VERSION, Saved, Status

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_MOST_BUS_WINDOWS = 10**6


class Outcome(NamedTuple):
    """How a run ended, apart from its timing."""

    status: Status
    verified: bool | None = None
    relative_error: float | None = None
    top_classes: list[list[int]] | None = None
    warnings: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()
    top_labels: list[list[str]] | None = None


class Result(Product):
    """One run. docs/reports.md defines every figure; totals are None if the run did not reach its end."""

    def __init__(
        self,
        machine: Machine,
        source: Measured | Saved,
        outcome: Outcome,
        outputs: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self.status, self.verified = outcome.status, outcome.verified
        self.errors, self.warnings = tuple(outcome.errors), tuple(outcome.warnings)
        self.machine = machine
        self.outputs = dict(outputs or {})
        self._source, self._outcome = source, outcome
        self._files_read = inputs_so_far()

    def __repr__(self) -> str:
        workload = self._source.figures["workload"]
        return f"<Result of {workload} on {self.machine.name}: {self.status}, {self.cycles} cycles>"

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        from archsim.reports.run_page import notebook_summary

        return notebook_summary(self.to_dict(), self.machine)

    @property
    def cycles(self) -> int | None:
        return self._source.totals["cycles"]

    @property
    def seconds(self) -> float | None:
        return self._source.totals["seconds"]

    @property
    def layers(self) -> pd.DataFrame:
        """A row for each layer."""
        return _frame(self._source.figures["layers"], columns=list(LAYER_COLUMNS))

    @property
    def units(self) -> pd.DataFrame:
        """A row for each unit: its cycles by state, and its sync cycles by what it waited for."""
        states_by_unit, kinds_by_unit = self._source.unit_states, self._source.figures["units"]
        causes = sorted({state for each in states_by_unit.values() for state in each if state.startswith(f"{SYNC}:")})
        rows = []
        for name, states in states_by_unit.items():
            utilisation = states[BUSY] / max(sum(states.values()), 1)
            waits = {cause.replace(": ", "_").replace(" ", "_"): states.get(cause, 0) for cause in causes}
            rows.append({"name": name, **kinds_by_unit[name], "utilisation": utilisation, **waits})
        return _frame(rows)

    @property
    def critical_path(self) -> pd.DataFrame:
        """The run's cycles by the resource and layer that bound them, largest first."""
        return _frame(self._source.figures["critical_path"], columns=["resource", "layer", "cycles"])

    @property
    def bus(self) -> pd.DataFrame:
        """DRAM traffic in equal windows of the run."""
        return _frame(self._source.bus)

    @property
    def occupancy(self) -> pd.DataFrame:
        """The share of each scratchpad that holds live data, in the same windows. Empty if the machine has none."""
        return _frame(self._source.occupancy)

    @property
    def instructions(self) -> pd.DataFrame:
        """A row for each KEA-1 instruction: the cycles in which it was queued, started, ended and retired."""
        from archsim.reports.instructions import COLUMNS, instruction_rows

        layers = [layer.name for layer in self._measured.compiled.layers]
        rows = _frame(list(instruction_rows(self._measured.timeline, layers)), columns=list(COLUMNS))
        return rows.astype(dict.fromkeys(COLUMNS[-4:], "Int64"))

    @public
    def sample_bus(self, period_seconds: float) -> pd.DataFrame:
        """`bus` at a period of your choice, as one would poll a DRAM controller's load counter."""
        ticks = self._measured.timeline.ticks
        period = min(period_seconds * self.machine.ticks_per_second, ticks + 1)
        if period * _MOST_BUS_WINDOWS < ticks:
            raise InputError(f"A period of {period_seconds} s gives over {_MOST_BUS_WINDOWS:,} samples. Raise it.")
        return _frame(self._measured.sampled(np.r_[np.arange(0, ticks, period), ticks]))

    @public
    def to_dict(self) -> Row:
        """What `--json` prints."""
        outcome = {
            key: list(each) if isinstance(each, tuple) else each for key, each in self._outcome._asdict().items()
        }
        first = {"version": FORMAT_VERSION, "archsim_version": version(), "status": self.status}
        settings = self.machine.model_dump(mode="json")
        figures = {key: _copy(key, each) for key, each in self._source.figures.items()}
        return first | figures | outcome | {"machine_settings": settings}

    @public
    def summary(self, mappings: bool = False) -> str:
        """What `archsim run` prints. `mappings` adds a line for each layer, as `--mappings` does."""
        from archsim.reports.summary import mapping_table, summary

        figures = self.to_dict()
        text = summary(figures, self.machine, self._source.unit_states, self._source.headlines)
        return f"{text}\n\n{mapping_table(figures)}" if mappings else text

    @public
    def plot_roofline(self, axes: Axes) -> None:
        """Draw the roofline of `--report` on your own matplotlib axes."""
        from archsim.reports.plots import draw_roofline

        if self.cycles is None:
            raise InputError(f"The run ended in a {self.status}, so it has no roofline. See its errors.")
        draw_roofline(axes, self.to_dict(), self.machine)

    @public
    def save(self, path: str | Path) -> Path:
        """Write all figures and tables as one JSON file, which `archsim.load` opens."""
        write_files({Path(path): self._saved()})
        return Path(path)

    @public
    def report(self, folder: str | Path) -> list[Path]:
        """Write the tables as CSV, the plots as PNG, one HTML page, and what `save` does. Returns the files."""
        saved = Path(folder) / FILE_NAME
        is_drawn_in_place = isinstance(self._source, Saved) and is_input(saved)
        paths = [path for path in report_paths(Path(folder)) if not (is_drawn_in_place and path == saved)]
        reserve_outputs(paths)
        files = self._report_files(Path(folder))
        write_files({path: data for path, data in files.items() if path in paths})
        return list(files)

    @public
    def trace(self, path: str | Path) -> Path:
        """Write the timeline as Trace Event JSON, which Perfetto opens."""
        write_files({Path(path): self._trace()})
        return Path(path)

    def _saved(self) -> bytes:
        tables = {name: getattr(self._source, name) for name in Saved._fields if name != "figures"}
        return json_bytes(self.to_dict() | {"tables": tables})

    def _report_files(self, folder: Path, gains: Sequence[Row] = ()) -> dict[Path, bytes]:
        from archsim.reports.folder import Tables, report_files
        from archsim.reports.run_page import Extras

        extras = Extras(self.summary(), self._source.occupancy, self._source.tracks, gains)
        tables = Tables(self.layers, self.units, self.critical_path, self.bus, self.occupancy)
        files = {FILE_NAME: self._saved()} | report_files(self.to_dict(), self.machine, tables, extras)
        return {folder / name: content for name, content in files.items()}

    def _trace(self) -> bytes:
        from archsim.reports.trace_events import trace_events

        return trace_events(self._measured)

    @property
    def _measured(self) -> Measured:
        if isinstance(self._source, Saved):
            raise InputError("A saved result has its tables, but no timeline. Run the workload again.")
        return self._source


def _copy(key: str, figure: object) -> object:
    """The two long tables have flat rows, which copy much faster than `deepcopy` would."""
    if key in ("layers", "critical_path") and isinstance(figure, list):
        return list(map(dict, figure))
    return deepcopy(figure)


def report_paths(folder: Path) -> list[Path]:
    """Every file that a report may have."""
    tables = (f"{name}.csv" for name in ("layers", "units", "critical_path", "bus", "occupancy"))
    plots = (f"{name}.png" for name in OF_A_PLOT)
    return [folder / name for name in (FILE_NAME, *tables, *plots, "report.html")]


def _frame(table: Sequence[Row] | Mapping[str, list], columns: list[str] | None = None) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(table, columns=columns)
