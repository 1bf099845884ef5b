"""Plans as files: one program, or numbered files with a manifest."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

from archsim import _registry
from archsim._files import json_bytes, read_json
from archsim.config.machine import Machine, Section
from archsim.config.validation import validated
from archsim.errors import InputError
from archsim.isa.program import Endpoint, Program
from archsim.plan import Compiled, HostStep, Layer
from archsim.target import Formats

SUFFIX = ".plan.json"


class _Step(Section):
    file: str
    first_layer: int | None = None
    """Set for a host step, whose file is a graph."""


class _LayerTable(Section):
    layers: tuple[Layer, ...]


class _Manifest(_LayerTable):
    version: Literal[1]
    kind: str
    name: str
    steps: tuple[_Step, ...]
    inputs: tuple[Endpoint, ...]
    outputs: tuple[Endpoint, ...]
    notes: tuple[str, ...] = ()


def is_manifest(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIX)


def resolve(path: Path) -> Path:
    """The name given to `compile -o` also stands for the manifest that was written in its place."""
    replaced = path.suffix and not path.exists() and path.with_suffix(SUFFIX).is_file()
    return path.with_suffix(SUFFIX) if replaced else path


def is_program(path: Path, kind: str) -> bool:
    formats = _registry.target(kind).formats
    return formats is not None and path.suffix.lower() in formats.suffixes


def formats_to_write(path: Path, machine: Machine) -> Formats[Machine, Program]:
    formats = _formats(path, machine)
    if path.suffix.lower() not in formats.suffixes:
        raise InputError(f"{path}: the suffix chooses the format. End the name with {' or '.join(formats.suffixes)}.")
    return formats


def _formats(path: Path, machine: Machine) -> Formats[Machine, Program]:
    if not (formats := _registry.target(machine.kind).formats):
        raise InputError(f"{path}: {machine.name} has no form of program to save. Use `archsim run`.")
    return formats


def files(plan: Compiled, path: Path) -> dict[Path, bytes]:
    formats = formats_to_write(path, plan.machine)
    if len(plan.steps) == len(plan.programs) == plan.copies == 1:
        (program,) = plan.programs
        has_table = "layer_runs" in program.metadata
        return formats.files(program.annotated(layers=list(plan.layers)) if has_table else program, path)
    from archsim.workloads import kgraph

    contents: dict[Path, bytes] = {}
    steps = []
    for number, step in enumerate(plan.steps):
        if isinstance(step, HostStep):
            target = path.with_name(f"{path.stem}.{number}{kgraph.SUFFIX}")
            contents |= kgraph.kgraph_files(step.graph, target)
            steps.append(_Step(file=target.name, first_layer=step.first_layer))
        else:
            target = path.with_name(f"{path.stem}.{number}{path.suffix}")
            contents |= formats.files(step, target)
            steps.append(_Step(file=target.name))
    manifest = _Manifest(
        version=1, kind=plan.machine.kind, name=plan.name, steps=tuple(steps), layers=plan.layers,
        inputs=plan.inputs, outputs=plan.outputs, notes=plan.notes,
    )  # fmt: skip
    return {path.with_suffix(SUFFIX): json_bytes(manifest.model_dump()), **contents}


def _program(path: Path, machine: Machine) -> Program:
    formats = _formats(path, machine)
    program = formats.load(path, None, None)
    formats.validate(program, machine)
    return program


def read_program(path: Path, machine: Machine, map_file: Path | None, const_file: Path | None) -> Compiled:
    return of_program(_formats(path, machine).load(path, map_file, const_file), path, machine)


def of_program(program: Program, path: Path, machine: Machine) -> Compiled:
    formats = _formats(path, machine)
    formats.validate(program, machine)
    if program.metadata.get("cores", 1) > 1:
        raise InputError(f"{path}: this is one step of a plan for several cores. Run its {SUFFIX}.")
    if formats.bind:
        program = formats.bind(program, machine)
    if "layers" in program.metadata:
        layers = validated(_LayerTable, {"layers": program.metadata["layers"]}, str(path)).layers
    else:
        program = program.annotated(layer_runs=None) if "layer_runs" in program.metadata else program
        layers = tuple(Layer(name, "", None) for name in program.region_names())
    precision = _registry.target(machine.kind).precision([program])
    return Compiled(path.stem, machine, (program,), layers, program.inputs, program.outputs, precision=precision)


def read(path: Path, machine: Machine) -> Compiled:
    from archsim.workloads.kgraph import read_kgraph

    manifest = validated(_Manifest, read_json(path), str(path))
    if manifest.kind != machine.kind:
        raise InputError(f"{path}: compiled for a {manifest.kind} machine, not {machine.kind}. Compile it again.")
    steps = tuple(
        _program(path.parent / step.file, machine)
        if step.first_layer is None
        else HostStep(read_kgraph(path.parent / step.file), step.first_layer)
        for step in manifest.steps
    )
    plan = Compiled(manifest.name, machine, steps, manifest.layers, manifest.inputs, manifest.outputs)
    _check_hand_overs(plan, path)
    return replace(plan, notes=manifest.notes, precision=_registry.target(machine.kind).precision(plan.programs))


def _check_hand_overs(plan: Compiled, path: Path) -> None:
    def of_one_core(ends: tuple[Endpoint, ...]) -> tuple[Endpoint, ...]:
        return tuple(
            replace(end, shape=(*(-(-n // plan.copies) for n in end.shape[:1]), *end.shape[1:])) for end in ends
        )

    available = {end.name: (end.shape, end.dtype) for end in of_one_core(plan.inputs)}

    def require(ends: tuple[Endpoint, ...]) -> None:
        for end in ends:
            if available.get(end.name) != (end.shape, end.dtype):
                raise InputError(f"{path}: no earlier step gives {end.name} as it is needed. Compile it again.")

    for step in plan.steps:
        require(step.inputs)
        available |= {end.name: (end.shape, end.dtype) for end in step.outputs}
    require(of_one_core(plan.outputs))
    if not plan.steps:
        raise InputError(f"{path}: has no steps. Compile it again.")
