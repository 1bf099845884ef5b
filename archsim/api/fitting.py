"""A board's measurements beside what the model gives, and the parameters that bring the two together."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from archsim._tables import plain_number, read_table
from archsim.config.loader import load_machine
from archsim.config.machine import Machine, dotted
from archsim.config.rk3588 import Rk3588
from archsim.errors import InputError, optional_module, suggestion
from archsim.isa import rk3588 as scripts
from archsim.kernel.timeline import DMC_BYTES, Timeline
from archsim.machines.rk3588.system import simulate

Row = dict[str, Any]
_ENGINES = {"cpu": "cpu", "npu": "npu", "mali": "gpu"}
QUANTITIES = (
    *(f"{name}_{kind}" for kind in ("bw", "retention") for name in _ENGINES),
    "sum_bw",
    "dmc",
    "mac_rate",
    "time",
    "tile_rows",
)
_STEP = 0.02
"""Of each parameter, for slopes. Requests are whole bytes, so a much finer step would show none."""


def read_measurements(path: Path) -> list[Row]:
    names, rows = list[str](), []
    for number, cells in read_table(path):
        if not names:
            names = [cell.lower() for cell in cells] if "case" in map(str.lower, cells) else []
            continue
        row: Row = dict(zip(names, cells, strict=False))
        row["quantity"] = row.get("quantity", "").lower()
        if row["quantity"] not in QUANTITIES:
            raise InputError(
                f"{path}:{number}: unknown quantity {row['quantity']!r}. {suggestion(row['quantity'], QUANTITIES)}"
            )
        for key in ("measured", *(["tolerance"] if row.get("tolerance") else [])):
            if not re.fullmatch(r"\d+(\.\d*|,\d{1,2})?", text := plain_number(row.get(key, ""))):
                raise InputError(
                    f"{path}:{number}: {key} is {row.get(key, '')!r}. Give a number, with a point for decimals."
                )
            row[key] = float(text.replace(",", "."))
        rows.append(row | {"script": _script(row, path, number)})
    if not rows:
        raise InputError(f"{path}: has no measurements. Give the columns case, quantity and measured.")
    return rows


def _script(row: Row, path: Path, line: int) -> scripts.Script | int:
    """For a cap, its K."""
    case = row.get("case", "")
    if row["quantity"] == "tile_rows" and (cap := re.fullmatch(r"cap_k([1-9]\d*)", case.lower())):
        return int(cap[1])
    script = scripts.load(path.parent / case) if Path(case).suffix.lower() in scripts.SUFFIXES else scripts.named(case)
    if script is None or row["quantity"] == "tile_rows":
        raise InputError(
            f"{path}:{line}: unknown case {case!r}. Give a mix such as gemv3_npu, a workload's YAML, or cap_kK."
        )
    engine = _ENGINES.get(row["quantity"].partition("_")[0])
    if engine and all(job.engine != engine for job in script.stages[0]):
        raise InputError(f"{path}:{line}: {case} has no {engine} job to give {row['quantity']}. Correct the row.")
    return script


def simulated(rows: Sequence[Row], machine: Machine) -> list[float]:
    if not isinstance(machine, Rk3588):
        raise InputError(f"{machine.name}: measurements of a shared bus need a machine of kind rk3588.")

    @cache
    def run(jobs: tuple[scripts.Job, ...]) -> Timeline:
        scripts.validate(script := scripts.Script((jobs,)), machine)
        return simulate(script, machine)

    return [_quantity(row, machine, run) for row in rows]


def _quantity(row: Row, machine: Rk3588, run: Callable[[tuple[scripts.Job, ...]], Timeline]) -> float:
    if isinstance(row["script"], int):
        return machine.npu.tile_rows(row["script"])
    jobs, (subject, _, kind) = row["script"].stages[0], row["quantity"].partition("_")
    timeline = run(jobs)

    def rate(of: Timeline, key: str, *engines: str) -> float:
        return sum(each[key] or 0 for each in of.engines if each["engine"] in engines)

    if kind == "bw":
        return (
            rate(timeline, "weight_bytes_per_second", *(["cpu", "npu"] if subject == "sum" else [_ENGINES[subject]]))
            / 1e9
        )
    if kind == "retention":
        engine = _ENGINES[subject]
        alone = run(tuple(job for job in jobs if job.engine == engine))
        key = "weight_bytes_per_second" if rate(alone, "weight_bytes_per_second", engine) else "iterations_per_second"
        return 100 * rate(timeline, key, engine) / rate(alone, key, engine)
    if subject == "dmc":
        seconds = timeline.ticks / machine.ticks_per_second
        return 100 * timeline.counters[DMC_BYTES] / seconds / machine.dram.bytes_per_second
    return (
        rate(timeline, "macs_per_second", "npu") / 1e9
        if subject == "mac"
        else 1e3 * timeline.ticks / machine.ticks_per_second
    )


def fitted(rows: Sequence[Row], machine: Machine, keys: Sequence[str]) -> Mapping[str, float]:
    """Least squares on relative errors, over the logarithms of the keys, from their present values."""
    optimize = optional_module("scipy.optimize", "fit")
    rows = [row for row in rows if row.get("role", "").lower() != "prediction" and row["measured"]]
    if len(rows) < len(keys):
        raise InputError(f"{len(rows)} measurements cannot fix {len(keys)} parameters. Measure more, or fit fewer.")
    start, measured = (
        np.array([_present_value(machine, key) for key in keys]),
        np.array([row["measured"] for row in rows]),
    )

    def values(logs: np.ndarray) -> dict[str, float]:
        return {key: float(f"{value:.5g}") for key, value in zip(keys, start * np.exp(logs), strict=True)}

    def errors(logs: np.ndarray) -> np.ndarray:
        try:
            trial = load_machine(machine, values(logs))
        except InputError:  # outside a parameter's limits
            return np.full(len(rows), 10.0)
        return np.array(simulated(rows, trial)) / measured - 1

    def slopes(logs: np.ndarray) -> np.ndarray:
        return optimize.approx_fprime(logs, errors, _STEP).reshape(len(rows), len(keys))

    simulated(rows, machine)  # so that a bad case is an error, not a poor fit
    return values(optimize.least_squares(errors, np.zeros(len(keys)), slopes, bounds=(-3, 3), xtol=1e-3, max_nfev=15).x)


def _present_value(machine: Machine, key: str) -> float:
    settings = dotted(machine.model_dump())
    known = {name: value for name, value in settings.items() if isinstance(value, float) and value > 0}
    if key not in known:
        raise InputError(f"--fit {key}: this is not a real-valued key above 0. {suggestion(key, known)}")
    return known[key]
