"""`archsim.run` and `archsim.compile`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from archsim.api.loading import Request, load_plan
from archsim.api.runnable import Inputs, Plan
from archsim.config.loader import load_machine
from archsim.config.machine import Machine
from archsim.plan import Progress
from archsim.reports.result import Result


def compile(
    machine: str | Path | Machine,
    workload: str | Path,
    *,
    overrides: Mapping[str, Any] | None = None,
    params: Mapping[str, Any] | None = None,
    effort: int = 1,
    fusion: bool = True,
    prefetch: bool = True,
    overlap: bool = True,
    progress: Progress | None = None,
    map_file: str | Path | None = None,
    const_file: str | Path | None = None,
) -> Plan:
    """Compile a model, or load a ready program, to run many times.

    `machine` and `workload` are paths or names of built-ins. `overrides` sets machine keys, as in
    `{"mxu.rows": 32}`, and `params` the workload's. `effort` above 1 searches for a faster program, and calls
    `progress(done, total)` as it goes. `map_file` and `const_file` belong to a .kasm.
    Raises InputError, or its subclass CompileError.
    """
    options = {"effort": effort, "fusion": fusion, "prefetch": prefetch, "overlap": overlap}
    request = Request(workload, params or {}, options, progress, map_file, const_file)
    return load_plan(load_machine(machine, overrides), request, needs_values=True)


def run(
    machine: str | Path | Machine,
    workload: str | Path,
    *,
    overrides: Mapping[str, Any] | None = None,
    params: Mapping[str, Any] | None = None,
    inputs: Inputs | None = None,
    verify: bool = False,
    values: bool = False,
    effort: int = 1,
    fusion: bool = True,
    prefetch: bool = True,
    overlap: bool = True,
    progress: Progress | None = None,
    map_file: str | Path | None = None,
    const_file: str | Path | None = None,
) -> Result:
    """`compile` and then `Plan.run`, except that a run for timing alone never builds the weights."""
    options = {"effort": effort, "fusion": fusion, "prefetch": prefetch, "overlap": overlap}
    request = Request(workload, params or {}, options, progress, map_file, const_file)
    plan = load_plan(load_machine(machine, overrides), request, values or verify or inputs is not None)
    return plan.run(inputs, verify=verify, values=values)
