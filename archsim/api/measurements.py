"""Reads a CSV of measurements: the times of workloads, or the figures of a board's mixes of jobs."""

import re
from pathlib import Path
from typing import NamedTuple

from archsim._tables import plain_number, read_table
from archsim.errors import InputError, suggestion
from archsim.isa import rk3588 as scripts

_DECIMAL = {"G": 1.0, "": 1e-9, "k": 1e-6, "M": 1e-3, "T": 1e3}
_BYTE_RATES = {f"{prefix}B/s": size for prefix, size in _DECIMAL.items()}
_BYTE_RATES |= {"KiB/s": 2**10 / 1e9, "MiB/s": 2**20 / 1e9, "GiB/s": 2**30 / 1e9}
_BYTE_RATES |= {f"{prefix}bit/s": size / 8 for prefix, size in _DECIMAL.items()}
_MAC_RATES = {f"{prefix}MAC/s": size for prefix, size in _DECIMAL.items()}
_MAC_RATES |= {f"{prefix}{name}": size / 2 for prefix, size in _DECIMAL.items() for name in ("OPS", "FLOPS")}
_SHARES = {"%": 1.0, "percent": 1.0, "fraction": 100.0, "ratio": 100.0}
_UNITS = {
    **dict.fromkeys((f"{name}_bw" for name in (*scripts.MEASURED_ENGINES, "sum")), _BYTE_RATES),
    **dict.fromkeys((f"{name}_retention" for name in scripts.MEASURED_ENGINES), _SHARES),
    "dmc": _SHARES,
    "mac_rate": _MAC_RATES,
    "time": {"ms": 1.0, "s": 1e3, "us": 1e-3, "µs": 1e-3, "ns": 1e-6},
    "tile_rows": {"rows": 1.0},
}
"""For each quantity, its units and their sizes. The first is the model's own."""

_FITTED_ROLES = ("calibration", "fit", "fitted", "train", "training")
_HELD_OUT_ROLES = ("prediction", "predicted", "validation", "test", "check", "holdout", "held out")
_TIMES = {"measured_s": "s", "measured_ms": "ms", "measured_us": "us", "measured_ns": "ns"}
"""Headings that give the unit too."""
_NOT_PARAMETERS = ("workload", "params", "quantity", "measured", "unit", "role", "tolerance", "name", "note", "source")


class Workload(NamedTuple):
    name: str | Path
    params: dict[str, str]


class Measurement(NamedTuple):
    place: str
    cells: dict[str, str | float]
    """The whole row, to be given back with the simulated value."""
    quantity: str
    measured: float
    unit_size: float
    """One of the row's units, in the model's."""
    is_fitted: bool
    case: Workload | scripts.Script | int
    """The workload or the jobs to run, or for `tile_rows` the K of the product."""


def read_measurements(path: Path) -> list[Measurement]:
    names: list[str] = []
    found = []
    for number, cells in read_table(path):
        if names:
            if "case" not in names and any(cells[len(names) :]):
                raise InputError(f"{path}:{number}: this row has more cells than there are columns. Correct it.")
            found.append(_measurement(dict(zip(names, cells, strict=False)), path.parent, f"{path}:{number}"))
        elif {"case", "workload"} & set(map(str.lower, cells)):
            singular = {"units": "unit", "roles": "role", "notes": "note", "parameters": "params"}
            names = [singular.get(cell.lower(), cell.lower()) for cell in cells]
            if repeated := [name for name in names if name and names.count(name) > 1]:
                raise InputError(f"{path}:{number}: there are two columns called {repeated[0]}. Remove one.")
    if not found:
        raise InputError(
            f"{path}: has no measurements. Give the columns case, quantity and measured, or workload and measured."
        )
    return found


def _measurement(row: dict[str, str], folder: Path, place: str) -> Measurement:
    is_workload = "workload" in row and "case" not in row
    if is_workload:
        row = _with_time(row, place)
    quantity = row.get("quantity", "").lower()
    if quantity not in _UNITS:
        raise InputError(f"{place}: unknown quantity {quantity!r}. {suggestion(quantity, _UNITS)}")
    measured = _number(row, "measured", place)
    cells: dict[str, str | float] = {**row, "quantity": quantity, "measured": measured}
    if row.get("tolerance"):
        cells["tolerance"] = _number(row, "tolerance", place)
    unit_size = _unit_size(row.get("unit", ""), quantity, place)
    case = _workload(row, folder, place) if is_workload else _case(row.get("case", ""), quantity, folder, place)
    return Measurement(place, cells, quantity, measured, unit_size, _is_fitted(row.get("role", ""), place), case)


def _with_time(row: dict[str, str], place: str) -> dict[str, str]:
    """With the columns quantity, measured and unit, however the row gives its time."""
    if row.get("quantity", "").lower() not in ("", "time"):
        raise InputError(f"{place}: the quantity of a workload is its time, not {row['quantity']!r}. Correct the row.")
    plain = {name: cell for name, cell in row.items() if name not in _TIMES} | {"quantity": "time"}
    headings = [name for name in _TIMES if row.get(name)]
    if not headings:
        return plain | {"unit": row.get("unit") or "ms"}
    if len(headings) > 1 or row.get("measured") or row.get("unit"):
        raise InputError(f"{place}: {headings[0]} gives the time and its unit, and so does another column. Remove one.")
    return plain | {"measured": row[headings[0]], "unit": _TIMES[headings[0]]}


def _workload(row: dict[str, str], folder: Path, place: str) -> Workload:
    """Its parameters have a column each, or stand in `params` as KEY=VALUE. A file is looked for beside the table."""
    params = {name: plain_number(cell) for name, cell in row.items() if name and cell and name not in _NOT_PARAMETERS}
    for pair in re.findall(r"[^\s,;]+", row.get("params", "")):
        key, _, value = pair.partition("=")
        if not value or key.lower() in params:
            raise InputError(f"{place}: params has {pair!r}. Give each parameter once, as KEY=VALUE.")
        params[key.lower()] = value
    if not (name := row["workload"]):
        raise InputError(f"{place}: the workload is missing. Name a built-in or a file.")
    return Workload(folder / name if (folder / name).exists() else name, params)


def _number(row: dict[str, str], column: str, place: str) -> float:
    text = plain_number(row.get(column, ""))
    if not re.fullmatch(r"\d+(\.\d*|,\d{1,2})?", text):
        raise InputError(f"{place}: {column} is {row.get(column, '')!r}. Give a number, with a point for decimals.")
    return float(text.replace(",", "."))


def _unit_size(unit: str, quantity: str, place: str) -> float:
    if not unit:
        return 1.0
    sizes = {name.casefold(): size for name, size in _UNITS[quantity].items()}
    # Case matters only here: a small b after a capital prefix means bits.
    spelling = re.sub(r"^([KMGT])b(?=/s|ps)", r"\1bit", unit.replace(" ", "")).casefold()
    spelling = re.sub(r"(?<=b)ps$|(?<=bit)ps$", "/s", spelling).replace("op/s", "ops")
    if spelling not in sizes:
        raise InputError(f"{place}: {unit!r} is no unit of {quantity}. Choose from: {', '.join(_UNITS[quantity])}.")
    return sizes[spelling]


def _is_fitted(role: str, place: str) -> bool:
    spelling = re.sub("[-_]", " ", role.lower())
    if spelling and spelling not in (*_FITTED_ROLES, *_HELD_OUT_ROLES):
        raise InputError(f"{place}: unknown role {role!r}. Give calibration to fit the row, or prediction not to.")
    return spelling not in _HELD_OUT_ROLES


def _case(case: str, quantity: str, folder: Path, place: str) -> scripts.Script | int:
    if quantity == "tile_rows" and (cap := re.fullmatch(r"cap_k([1-9]\d*)", case.lower())):
        return int(cap[1])
    script = scripts.load(folder / case) if Path(case).suffix.lower() in scripts.SUFFIXES else scripts.named(case)
    if script is None or quantity == "tile_rows":
        raise InputError(f"{place}: unknown case {case!r}. Give a mix such as gemv3_npu, a workload's YAML, or cap_kK.")
    engine = "npu" if quantity == "mac_rate" else scripts.MEASURED_ENGINES.get(quantity.partition("_")[0])
    if engine and all(job.engine != engine for job in script.stages[0]):
        raise InputError(f"{place}: {case} has no {engine} job to give {quantity}. Correct the row.")
    return script
