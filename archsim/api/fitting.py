"""A board's measurements beside what the model gives, and the parameters that bring the two together."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from archsim.api.measurements import ENGINES, Measurement
from archsim.config.loader import load_machine
from archsim.config.machine import Machine, dotted
from archsim.config.rk3588 import Rk3588
from archsim.errors import InputError, optional_module, suggestion
from archsim.isa import rk3588 as scripts
from archsim.kernel.timeline import DMC_BYTES, Timeline
from archsim.machines.rk3588.system import simulate

_Jobs = tuple[scripts.Job, ...]
_WEIGHT_RATE = "weight_bytes_per_second"
_STEP = 0.02
"""Of each parameter, for slopes. Requests are whole bytes, so a much finer step would show none."""
_OUT_OF_BOUNDS = 10.0
"""The relative error charged for parameters that the machine refuses."""


def simulated(rows: Sequence[Measurement], machine: Machine) -> list[float]:
    """Each in its row's own unit."""
    if not isinstance(machine, Rk3588):
        raise InputError(f"{machine.name}: measurements of a shared bus need a machine of kind rk3588.")

    @cache
    def run(jobs: _Jobs) -> Timeline:
        script = scripts.Script((jobs,))
        scripts.validate(script, machine)
        return simulate(script, machine)

    return [_quantity(row, machine, run) / row.unit_size for row in rows]


def _quantity(row: Measurement, machine: Rk3588, run: Callable[[_Jobs], Timeline]) -> float:
    """In rows, GB/s, per cent, GMAC/s or ms."""
    if isinstance(row.case, int):
        return machine.npu.tile_rows(row.case)
    jobs = row.case.stages[0]
    timeline = run(jobs)
    match row.quantity.split("_"):
        case ["sum", "bw"]:
            return _rate(timeline, _WEIGHT_RATE, "cpu", "npu") / 1e9
        case [name, "bw"]:
            return _rate(timeline, _WEIGHT_RATE, ENGINES[name]) / 1e9
        case [name, "retention"]:
            engine = ENGINES[name]
            alone = run(tuple(job for job in jobs if job.engine == engine))
            key = _WEIGHT_RATE if _rate(alone, _WEIGHT_RATE, engine) else "iterations_per_second"
            return 100 * _rate(timeline, key, engine) / _rate(alone, key, engine)
        case ["dmc"]:
            seconds = timeline.ticks / machine.ticks_per_second
            return 100 * timeline.counters[DMC_BYTES] / seconds / machine.dram.bytes_per_second
        case ["mac", "rate"]:
            return _rate(timeline, "macs_per_second", "npu") / 1e9
        case _:
            return 1e3 * timeline.ticks / machine.ticks_per_second


def _rate(timeline: Timeline, key: str, *engines: str) -> float:
    return sum(float(each[key] or 0) for each in timeline.engines if each["engine"] in engines)


def fitted(rows: Sequence[Measurement], machine: Machine, keys: Sequence[str]) -> dict[str, float]:
    """Least squares on relative errors, over the logarithms of the keys, from their present values."""
    optimize = optional_module("scipy.optimize", "fit")
    rows = [row for row in rows if row.is_fitted]
    if zeros := [row for row in rows if not row.measured]:
        raise InputError(f"{zeros[0].place}: a measured 0 has no relative error to fit. Give it the role prediction.")
    if len(rows) < len(keys):
        raise InputError(f"{len(rows)} measurements cannot fix {len(keys)} parameters. Measure more, or fit fewer.")
    start = np.array([_present_value(machine, key) for key in keys])
    measured = np.array([row.measured for row in rows])

    def values(logs: np.ndarray) -> dict[str, float]:
        return {key: float(f"{value:.5g}") for key, value in zip(keys, start * np.exp(logs), strict=True)}

    def errors(logs: np.ndarray) -> np.ndarray:
        try:
            trial = load_machine(machine, values(logs))
        except InputError:
            return np.full(len(rows), _OUT_OF_BOUNDS)
        return np.array(simulated(rows, trial)) / measured - 1

    def slopes(logs: np.ndarray) -> np.ndarray:
        return optimize.approx_fprime(logs, errors, _STEP).reshape(len(rows), len(keys))

    simulated(rows, machine)  # so that a bad case is an error, not a poor fit
    best = optimize.least_squares(errors, np.zeros(len(keys)), slopes, bounds=(-3, 3), xtol=1e-3, max_nfev=15)
    return values(best.x)


def _present_value(machine: Machine, key: str) -> float:
    settings = dotted(machine.model_dump())
    known = {name: value for name, value in settings.items() if isinstance(value, float) and value > 0}
    if key not in known:
        raise InputError(f"--fit {key}: this is not a real-valued key above 0. {suggestion(key, known)}")
    return known[key]
