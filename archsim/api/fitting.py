"""Measurements beside what the model gives, and the parameters that bring the two together."""

from collections.abc import Sequence
from math import log

import numpy as np

from archsim import _registry
from archsim.api.loading import Request, load_plan
from archsim.api.measurements import Measurement, Workload
from archsim.config.loader import load_machine
from archsim.config.machine import Machine, dotted
from archsim.errors import InputError, optional_module, suggestion

_STEP = 0.02
"""Of each parameter, for slopes. Requests are whole bytes, so a much finer step would show none."""
_WHOLE_STEP = 0.25
"""Of a count or a size, which changes a compiled program only now and then."""
_OUT_OF_BOUNDS = 10.0
"""The relative error charged for parameters that the machine refuses."""


def simulated(rows: Sequence[Measurement], machine: Machine) -> list[float]:
    """Each in its row's own unit."""
    gauge = _registry.target(machine.kind).gauge(machine)

    def value(row: Measurement) -> float:
        if isinstance(row.case, Workload):
            return _milliseconds(row.case, machine, row.place)
        if not gauge:
            raise InputError(
                f"{machine.name}: measurements of a shared bus need a machine of kind rk3588. "
                "For this one, give the columns workload and measured."
            )
        return gauge(row.case, row.quantity)

    return [value(row) / row.unit_size for row in rows]


def _milliseconds(workload: Workload, machine: Machine, place: str) -> float:
    try:
        result = load_plan(machine, Request(workload.name, workload.params), needs_values=False).run()
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    if result.status != "ok" or result.seconds is None:
        raise InputError(f"{place}: {workload.name} ends in a {result.status}, and so has no time. Correct it.")
    return 1e3 * result.seconds


def fitted(rows: Sequence[Measurement], machine: Machine, keys: Sequence[str]) -> dict[str, float]:
    """Least squares on relative errors, over the logarithms of the keys, from their present values."""
    optimize = optional_module("scipy.optimize", "fit")
    rows = [row for row in rows if row.is_fitted]
    if zeros := [row for row in rows if not row.measured]:
        raise InputError(f"{zeros[0].place}: a measured 0 has no relative error to fit. Give it the role prediction.")
    if len(rows) < len(keys):
        raise InputError(f"{len(rows)} measurements cannot fix {len(keys)} parameters. Measure more, or fit fewer.")
    trials = _Trials(rows, machine, {key: _present_value(machine, key) for key in keys})
    best = optimize.least_squares(
        trials.errors, np.zeros(len(keys)), trials.slopes, bounds=(-3, 3), xtol=1e-3, ftol=1e-2, max_nfev=15
    )
    return trials.values(best.x)


class _Trials:
    """Machines whose keys are `exp(logs)` times those at the start. Each is simulated once."""

    def __init__(self, rows: Sequence[Measurement], machine: Machine, start: dict[str, float]) -> None:
        self._rows, self._machine, self._start = rows, machine, start
        # The first is outside any handler, so that a bad case is an error and not a poor fit.
        self._known: dict[tuple[float, ...], np.ndarray | None] = {tuple(start.values()): self._errors_of(machine)}

    def values(self, logs: np.ndarray) -> dict[str, float]:
        return {
            key: max(round(start * factor), 1) if isinstance(start, int) else float(f"{start * factor:.5g}")
            for (key, start), factor in zip(self._start.items(), np.exp(logs).tolist(), strict=True)
        }

    def errors(self, logs: np.ndarray) -> np.ndarray:
        found = self._tried(logs)
        return np.full(len(self._rows), _OUT_OF_BOUNDS) if found is None else found

    def slopes(self, logs: np.ndarray) -> np.ndarray:
        """Upwards, or downwards from a key's upper limit."""
        columns = []
        for along, value in zip(np.eye(len(logs)), self.values(logs).values(), strict=True):
            step = max(_WHOLE_STEP, log(1 + 1 / value)) if isinstance(value, int) else _STEP
            if self._tried(logs + step * along) is None:
                step = -step
            columns.append((self.errors(logs + step * along) - self.errors(logs)) / step)
        return np.column_stack(columns)

    def _tried(self, logs: np.ndarray) -> np.ndarray | None:
        values = self.values(logs)
        if (point := tuple(values.values())) not in self._known:
            try:
                self._known[point] = self._errors_of(load_machine(self._machine, values))
            except InputError:
                self._known[point] = None
        return self._known[point]

    def _errors_of(self, machine: Machine) -> np.ndarray:
        return np.array(simulated(self._rows, machine)) / np.array([row.measured for row in self._rows]) - 1


def _present_value(machine: Machine, key: str) -> float:
    settings = dotted(machine.model_dump())
    numbers = {name: value for name, value in settings.items() if isinstance(value, int | float)}
    numbers = {name: value for name, value in numbers.items() if not isinstance(value, bool) and name != "version"}
    if key in settings and (settings[key] is None or numbers.get(key) == 0):
        raise InputError(f"--fit {key}: a fit starts from a value above 0. Give one with --set {key}=VALUE.")
    if key not in numbers:
        raise InputError(f"--fit {key}: this is not a key with a number for its value. {suggestion(key, numbers)}")
    return numbers[key]
