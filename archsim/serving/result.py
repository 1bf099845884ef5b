"""What `serve` returns."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING

from archsim._calls import Product, public
from archsim._files import json_bytes, write_files
from archsim._ledger import inputs_so_far, reserve_outputs
from archsim.config.machine import Machine
from archsim.reports.records import Row
from archsim.serving.figures import Limit, request_row
from archsim.serving.server import Server
from archsim.serving.summary import summary

if TYPE_CHECKING:
    import pandas as pd

REPORT_FILES = (
    "serving.json", "requests.csv", "rates.csv", "steps.csv", "latency.png", "timeline.png", "load.png", "serving.html",
)  # fmt: skip


class Serving(Product):
    """A server's runs. docs/serving.md defines every figure.

    Of several rates, `status`, `requests` and the plots describe the highest that serves, or else the lowest.
    """

    def __init__(self, machine: Machine, figures: Row, shown: Server, limits: Sequence[Limit]) -> None:
        self.status: str = figures["status"]
        self.machine = machine
        self._figures, self._limits = figures, limits
        self._requests, self._levels = list(map(request_row, shown.jobs)), shown.levels
        self._files_read = inputs_so_far()

    def __repr__(self) -> str:
        return f"<Serving of {self._figures['workload']} on {self.machine.name}: {self.status}>"

    @property
    def requests(self) -> pd.DataFrame:
        """A row for each request."""
        return _frame(self._requests)

    @property
    def rates(self) -> pd.DataFrame:
        """A row for each rate, with columns such as `ttft_seconds_p99`."""
        return _frame(self._figures["rates"])

    @property
    def steps(self) -> pd.DataFrame:
        """A row for each program on the grid that was simulated."""
        return _frame(self._figures["steps"])

    @public
    def to_dict(self) -> Row:
        """What `--json` prints."""
        return deepcopy(self._figures)

    @public
    def summary(self) -> str:
        """What `archsim serve` prints."""
        return summary(self._figures, self._requests, self._limits)

    @public
    def report(self, folder: str | Path) -> list[Path]:
        """Write the figures as JSON, the tables as CSV, the plots as PNG, and one HTML page. Returns the files."""
        from archsim.reports.cells import csv_bytes
        from archsim.serving.page import page
        from archsim.serving.plots import pictures

        reserve_outputs(Path(folder) / name for name in REPORT_FILES)
        tables = {"requests": self.requests, "rates": self.rates, "steps": self.steps}
        drawn = pictures(self._figures, tables["requests"], self._levels, self._limits)
        files = {"serving.json": json_bytes(self._figures)}
        files |= {f"{name}.csv": csv_bytes(table) for name, table in tables.items()}
        files |= {f"{name}.png": picture for name, picture in drawn.items()}
        files["serving.html"] = page(self._figures, self._requests, self._limits, drawn)
        write_files(placed := {Path(folder) / name: content for name, content in files.items()})
        return list(placed)


def _frame(rows: list[Row]) -> pd.DataFrame:
    import pandas as pd

    return pd.json_normalize(rows, sep="_")
