"""The files of `--report`."""

import io
from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from archsim._files import json_bytes
from archsim.config.machine import Machine
from archsim.reports import plots

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def report_files(
    result: Mapping[str, Any], machine: Machine, layers: pd.DataFrame, units: pd.DataFrame, bus: pd.DataFrame
) -> dict[str, bytes]:
    files = {"result.json": json_bytes(result)}
    if result["cycles"] is None:
        return files
    title = f"{result['workload']} on {result['machine']}"
    if not bus.empty:
        files |= {"bus.csv": _csv(bus), "bus_saturation.png": _png(plots.bus_saturation(title, bus, machine))}
    return files | {
        "layers.csv": _csv(layers),
        "units.csv": _csv(units),
        "roofline.png": _png(plots.roofline(title, result, machine)),
        "utilisation.png": _png(plots.utilisation(title, units)),
    }


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run a name such as `=1+1`."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def _csv(table: pd.DataFrame) -> bytes:
    return table.map(_as_text).to_csv(index=False, float_format="%.10g", lineterminator="\n").encode()


def _png(figure: Figure) -> bytes:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=130)
    return picture.getvalue()
