"""Plans as files: one program, or numbered files with a manifest."""

from collections.abc import Iterable
from dataclasses import replace
from math import ceil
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
from archsim.workloads.dtypes import DType
from archsim.workloads.footprint import Memory

SUFFIX = ".plan.json"


class _Step(Section):
    file: str
    first_layer: int | None = None
    """Set for a host step, whose file is a graph."""


class _LayerTable(Section):
    layers: tuple[Layer, ...]


class _ModelSize(Section):
    """What a result says of the model, and its programs cannot tell."""

    parameters: int
    weights_bytes: int
    kv_bytes: int
    activation_bytes: int

    @staticmethod
    def of(compiled: Compiled) -> "_ModelSize | None":
        if compiled.parameters is None or not compiled.memory:
            return None
        weights, kv, activations, _ = compiled.memory
        return _ModelSize(
            parameters=compiled.parameters, weights_bytes=weights, kv_bytes=kv, activation_bytes=activations
        )

    def added_to(self, compiled: Compiled) -> Compiled:
        own = _registry.target(compiled.machine.kind).memory(compiled, compiled.machine)
        memory = Memory(self.weights_bytes, self.kv_bytes, self.activation_bytes, own.capacity_bytes if own else None)
        return replace(compiled, parameters=self.parameters, memory=memory)


class _Manifest(_LayerTable):
    version: Literal[1]
    kind: str
    name: str
    steps: tuple[_Step, ...]
    inputs: tuple[Endpoint, ...]
    outputs: tuple[Endpoint, ...]
    notes: tuple[str, ...] = ()
    model_size: _ModelSize | None = None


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


def files(compiled: Compiled, path: Path) -> dict[Path, bytes]:
    formats = formats_to_write(path, compiled.machine)
    is_one_program = len(compiled.steps) == 1 and len(compiled.programs) == 1 and compiled.copies == 1
    if not is_one_program:
        return _with_manifest(compiled, path, formats)
    (program,) = compiled.programs
    if "layer_runs" in program.metadata:  # they are indices into the layer table, so the file needs that too
        size = _ModelSize.of(compiled)
        program = program.annotated(layers=list(compiled.layers), model_size=size and size.model_dump())
    return formats.files(program, path)


def _with_manifest(compiled: Compiled, path: Path, formats: Formats[Machine, Program]) -> dict[Path, bytes]:
    from archsim.workloads import kgraph

    contents: dict[Path, bytes] = {}
    steps = []
    for number, step in enumerate(compiled.steps):
        if isinstance(step, HostStep):
            file = path.with_name(f"{path.stem}.{number}{kgraph.SUFFIX}")
            contents |= kgraph.kgraph_files(step.graph, file)
            steps.append(_Step(file=file.name, first_layer=step.first_layer))
        else:
            file = path.with_name(f"{path.stem}.{number}{path.suffix}")
            contents |= formats.files(step, file)
            steps.append(_Step(file=file.name))
    manifest = _Manifest(
        version=1, kind=compiled.machine.kind, name=compiled.name, steps=tuple(steps), layers=compiled.layers,
        inputs=compiled.inputs, outputs=compiled.outputs, notes=compiled.notes, model_size=_ModelSize.of(compiled),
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
        if "layer_runs" in program.metadata:  # one step of a plan, whose layer table is in the manifest
            program = program.annotated(layer_runs=None, mappings=None)
        layers = tuple(Layer(name, "", None) for name in program.region_names())
    precision = _registry.target(machine.kind).precision([program])
    compiled = Compiled(path.stem, machine, (program,), layers, program.inputs, program.outputs, precision=precision)
    size = program.metadata.get("model_size")
    return validated(_ModelSize, size, f"{path}: metadata").added_to(compiled) if size else compiled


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
    compiled = Compiled(manifest.name, machine, steps, manifest.layers, manifest.inputs, manifest.outputs)
    _check_hand_overs(compiled, path)
    if manifest.model_size:
        compiled = manifest.model_size.added_to(compiled)
    return replace(
        compiled, notes=manifest.notes, precision=_registry.target(machine.kind).precision(compiled.programs)
    )


def _check_hand_overs(compiled: Compiled, path: Path) -> None:
    """Each step must find its inputs among the plan's own and the outputs of earlier steps."""
    available: dict[str, tuple[tuple[int, ...], DType]] = {}

    def provide(ends: Iterable[Endpoint]) -> None:
        available.update({end.name: (end.shape, end.dtype) for end in ends})

    def require(ends: Iterable[Endpoint]) -> None:
        for end in ends:
            if available.get(end.name) != (end.shape, end.dtype):
                raise InputError(f"{path}: no earlier step gives {end.name} as it is needed. Compile it again.")

    provide(_share_of_one_core(end, compiled.copies) for end in compiled.inputs)
    for step in compiled.steps:
        require(step.inputs)
        provide(step.outputs)
    require(_share_of_one_core(end, compiled.copies) for end in compiled.outputs)
    if not compiled.steps:
        raise InputError(f"{path}: has no steps. Compile it again.")


def _share_of_one_core(end: Endpoint, cores: int) -> Endpoint:
    if not end.shape:
        return end
    batch, *rest = end.shape
    return replace(end, shape=(ceil(batch / cores), *rest))
