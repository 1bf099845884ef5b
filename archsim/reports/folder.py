"""The files of `--report`."""

from typing import NamedTuple

import pandas as pd

from archsim.config.machine import Machine
from archsim.reports import plots
from archsim.reports.cells import csv_bytes
from archsim.reports.records import Row
from archsim.reports.run_page import Extras, page


class Tables(NamedTuple):
    layers: pd.DataFrame
    units: pd.DataFrame
    critical_path: pd.DataFrame
    bus: pd.DataFrame
    occupancy: pd.DataFrame


def report_files(result: Row, machine: Machine, tables: Tables, extras: Extras) -> dict[str, bytes]:
    if result["cycles"] is None:
        return {}
    title = f"{result['workload']} on {result['machine']}"
    figures = {
        "roofline": plots.roofline(title, result, machine),
        "utilisation": plots.utilisation(title, tables.units),
    }
    if not tables.bus.empty:
        figures["bus_saturation"] = plots.bus_saturation(title, tables.bus, machine)
    figures["critical_path"] = plots.critical_path(title, tables.critical_path)
    if not tables.occupancy.empty:
        figures["occupancy"] = plots.occupancy(title, tables.occupancy)
    pictures = {name: plots.png(figure) for name, figure in figures.items()}
    return (
        {f"{name}.csv": csv_bytes(table) for name, table in tables._asdict().items() if len(table.columns)}
        | {f"{name}.png": picture for name, picture in pictures.items()}
        | {"report.html": page(title, result, machine, extras, pictures)}
    )
