"""From what a user names as the workload to a Plan."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from archsim import _registry
from archsim.api import plan_files
from archsim.api.runnable import Plan
from archsim.api.tensors import Preprocessing
from archsim.config.machine import Machine, Section
from archsim.config.quantities import Count
from archsim.config.validation import validated
from archsim.errors import InputError, suggestion
from archsim.plan import CompileOptions, Progress
from archsim.workloads.graph import Graph

_Params = TypeVar("_Params", bound=Section)


class Request(NamedTuple):
    workload: str | Path
    params: Mapping[str, Any] = {}
    options: Mapping[str, Any] = {}
    progress: Progress | None = None
    map_file: str | Path | None = None
    const_file: str | Path | None = None


class _NoParams(Section):
    pass


class _Resizing(Section):
    batch: Count | None = None
    resolution: Count | None = None


def load_plan(machine: Machine, request: Request, needs_values: bool) -> Plan:
    options = validated(CompileOptions, dict(request.options), "options")
    path, formats = plan_files.resolve(Path(request.workload)), _registry.part("formats", machine.kind)
    is_program = path.suffix.lower() in formats.SUFFIXES
    if not is_program and (request.map_file or request.const_file):
        raise InputError(f"{path}: only a program takes --map or --const. Leave them out.")
    if is_program or plan_files.is_manifest(path):
        _, preprocessing = _split(request.params, _NoParams)
        if options != CompileOptions():
            raise InputError(f"{path}: this is compiled already. Leave out the compiler's options.")
        sides = [Path(side) if side else None for side in (request.map_file, request.const_file)]
        ready = plan_files.read_program(path, machine, *sides) if is_program else plan_files.read(path, machine)
        return Plan(ready, preprocessing)
    graph, preprocessing = _load_graph(path, request.params, formats.SUFFIXES)
    if graph.is_float and machine.integer_only:
        from archsim_compiler import quantiser

        ranges = quantiser.observe(graph, [quantiser.seeded_sample(graph)]) if needs_values else None
        graph = quantiser.quantise(graph, ranges)
    backend = _registry.part("backends", machine.kind)
    return Plan(backend.compile_graph(graph, machine, options, request.progress), preprocessing)


def _load_graph(path: Path, params: Mapping[str, Any], programs: tuple[str, ...]) -> tuple[Graph, Preprocessing]:
    if path.is_file() or path.suffix:
        from archsim.workloads import kgraph, resize

        if path.suffix.lower() != ".json" and path.is_file():
            known = ", ".join([kgraph.SUFFIX, *programs, plan_files.SUFFIX])
            raise InputError(f"{path}: archsim cannot read this kind of file. Give one of: {known}.")
        sizes, preprocessing = _split(params, _Resizing)
        graph = kgraph.read_kgraph(path)
        changed = sizes.batch or sizes.resolution
        return resize.resized(graph, sizes.batch, sizes.resolution) if changed else graph, preprocessing
    from archsim.workloads.builtin import BUILTINS

    name = path.as_posix().lower().removeprefix("workloads/")
    if name not in BUILTINS:
        cause = "this is a folder, not a model" if path.is_dir() else "no such file or built-in workload"
        raise InputError(f"{path}: {cause}. {suggestion(name, BUILTINS)}")
    settings, preprocessing = _split(params, BUILTINS[name].params)
    return BUILTINS[name].build(settings), preprocessing


def _split(params: Mapping[str, Any], model: type[_Params]) -> tuple[_Params, Preprocessing]:
    """The workload's own parameters, and those that say how to read an image."""
    given = {key.strip().lower(): value for key, value in params.items()}
    known = [*model.model_fields, *Preprocessing.model_fields]
    for key in given:
        if key not in known:
            raise InputError(f"--param {key}: this workload has no such parameter. {suggestion(key, known)}")

    def own(section: type[Section]) -> Any:
        values = {key: value for key, value in given.items() if key in section.model_fields}
        return validated(section, values, "--param") if values else section.model_construct()

    return own(model), own(Preprocessing)
