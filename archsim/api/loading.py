"""From what a user names as the workload to a Plan."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from archsim import _registry
from archsim.api import models, plan_files
from archsim.api.runnable import Plan
from archsim.api.tensors import Inputs, Preprocessing
from archsim.config.machine import Machine
from archsim.config.validation import validated
from archsim.errors import InputError
from archsim.plan import CompileOptions, Progress


class Request(NamedTuple):
    workload: str | Path
    params: Mapping[str, Any] = {}
    options: Mapping[str, Any] = {}
    progress: Progress | None = None
    map_file: str | Path | None = None
    const_file: str | Path | None = None
    inputs: Inputs | None = None
    """Those about to be run, which a float model may be calibrated on."""


def lower_keys(params: Mapping[str, Any] | None) -> dict[str, Any]:
    return {key.strip().lower(): value for key, value in (params or {}).items()}


def check_names(machine: Machine, request: Request) -> None:
    """Reads the workload and its parameters, and compiles nothing."""
    path, params = plan_files.resolve(Path(request.workload)), lower_keys(request.params)
    if path.suffix.lower() in _registry.suffixes(machine.kind):
        models.only_params(params, Preprocessing)
        _registry.part("formats", machine.kind).load(path)
    elif plan_files.is_manifest(path) or _named(machine, path):
        models.only_params(params, Preprocessing)
    else:
        models.load_model(path, params, _registry.part("backends", machine.kind).Params)


def _named(machine: Machine, path: Path) -> Any:
    formats: Any = _registry.suffixes(machine.kind) and _registry.part("formats", machine.kind)
    return formats.named(path.as_posix()) if hasattr(formats, "named") and not path.exists() else None


def load_plan(machine: Machine, request: Request, needs_values: bool) -> Plan:
    options, params = validated(CompileOptions, dict(request.options), "options"), lower_keys(request.params)
    path = plan_files.resolve(Path(request.workload))
    is_program = path.suffix.lower() in _registry.suffixes(machine.kind)
    has_sides = is_program and getattr(_registry.part("formats", machine.kind), "HAS_SIDE_FILES", False)
    if not has_sides and (request.map_file or request.const_file):
        raise InputError(f"{path}: only a KEA-1 program takes --map or --const. Leave them out.")
    if named := _named(machine, path):
        models.only_params(params, models.NoParams)
        return Plan(plan_files.of_program(named, path, machine), Preprocessing())
    if is_program or plan_files.is_manifest(path):
        preprocessing = models.only_params(params, Preprocessing)
        if options != CompileOptions():
            raise InputError(f"{path}: this is compiled already. Leave out the compiler's options.")
        sides = [Path(side) if side else None for side in (request.map_file, request.const_file)]
        ready = plan_files.read_program(path, machine, *sides) if is_program else plan_files.read(path, machine)
        return Plan(ready, preprocessing)
    backend = _registry.part("backends", machine.kind)
    own = models.own_params(params, backend.Params)
    model = models.load_model(path, params, backend.Params)
    graph = model.graph
    if hasattr(backend, "check_size"):  # before any time goes on quantising
        backend.check_size(graph)
    if graph.is_float and machine.integer_only:
        graph = models.quantised(model, needs_values, request.inputs)
    return Plan(backend.compile_graph(graph, machine, options, request.progress, own), model.preprocessing)
