"""From what a user names as the workload to a Plan."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from archsim import _registry
from archsim.api import models, plan_files
from archsim.api.capacity import enough_devices, what_would_fit
from archsim.api.compiling import Compilation
from archsim.api.images import Preprocessing
from archsim.api.runnable import Plan
from archsim.api.tensors import Inputs
from archsim.config.machine import Machine
from archsim.config.validation import validated
from archsim.errors import CompileError, InputError, TooLargeError
from archsim.isa.program import Program
from archsim.plan import CompileOptions, Progress

if TYPE_CHECKING:
    from archsim.workloads.importers.pytorch.program import Program as Exported


class Request(NamedTuple):
    """All that a user says about a run, apart from the machine."""

    workload: str | Path
    params: Mapping[str, object] = {}
    options: Mapping[str, object] = {}
    progress: Progress | None = None
    map_file: str | Path | None = None
    const_file: str | Path | None = None
    inputs: Inputs | None = None
    """Those about to be run, which a float model may be calibrated on."""
    unroll: bool = False
    """Whether every block of a long model is simulated, even for its timing alone."""
    module: "Exported | None" = None
    """A PyTorch module, of which `workload` is only the name."""


def lower_keys(params: Mapping[str, object] | None) -> dict[str, object]:
    return {key.strip().lower(): value for key, value in (params or {}).items()}


def check_names(machine: Machine, request: Request) -> None:
    """Reads the workload and its parameters, and compiles nothing."""
    path, params = plan_files.resolve(Path(request.workload)), lower_keys(request.params)
    target = _registry.target(machine.kind)
    if target.formats and plan_files.is_program(path, machine.kind):
        models.only_params(params, Preprocessing)
        target.formats.load(path, None, None)
    elif plan_files.is_manifest(path) or _named_program(machine, path):
        models.only_params(params, Preprocessing)
    else:
        models.load_model(path, _for_backend(params, machine), target.backend.params, False, request.module)


def load_plan(machine: Machine, request: Request, needs_values: bool) -> Plan:
    options, params = validated(CompileOptions, dict(request.options), "options"), lower_keys(request.params)
    path, formats = plan_files.resolve(Path(request.workload)), _registry.target(machine.kind).formats
    is_program = plan_files.is_program(path, machine.kind)
    takes_side_files = is_program and formats is not None and formats.has_side_files
    if (request.map_file or request.const_file) and not takes_side_files:
        raise InputError(f"{path}: only a KEA-1 program takes --map or --const. Leave them out.")
    if named := _named_program(machine, path):
        models.only_params(params, models.NoParams)
        return Plan(plan_files.of_program(named, path, machine), Preprocessing())
    is_manifest = plan_files.is_manifest(path)
    if not (is_program or is_manifest):
        return _compiled_model(machine, path, request, options, needs_values)
    preprocessing = models.only_params(params, Preprocessing)
    if options != CompileOptions():
        raise InputError(f"{path}: this is compiled already. Leave out the compiler's options.")
    if is_manifest:
        return Plan(plan_files.read(path, machine), preprocessing)
    map_file = Path(request.map_file) if request.map_file else None
    const_file = Path(request.const_file) if request.const_file else None
    return Plan(plan_files.read_program(path, machine, map_file, const_file), preprocessing)


def _named_program(machine: Machine, path: Path) -> Program | None:
    formats = _registry.target(machine.kind).formats
    if formats is None or formats.named is None or path.exists():  # a file outranks a name
        return None
    return formats.named(path.as_posix())


def _compiled_model(
    machine: Machine, path: Path, request: Request, options: CompileOptions, needs_values: bool
) -> Plan:
    backend, given = _registry.target(machine.kind).backend, lower_keys(request.params)
    params = _for_backend(given, machine)
    own_params = models.own_params(params, backend.params)
    model = models.load_model(path, params, backend.params, needs_values, request.module)
    compilation = Compilation(machine, model, own_params, options, needs_values, request.inputs, request.progress)
    if "precision" in given.keys() - params.keys():
        _require_precision(str(given["precision"]), compilation.precision, machine)

    def require_room(changes: Mapping[str, object]) -> None:
        changed, is_same_model = {**params, **changes}, changes.keys() <= backend.params.model_fields.keys()
        other = model if is_same_model else models.load_model(path, changed, backend.params, needs_values=False)
        Compilation(machine, other, models.own_params(changed, backend.params), options, False).require_room()

    try:
        return compilation.plan(request.unroll)
    except TooLargeError as error:
        may_shrink = not model.is_pytorch  # each size would take an export
        advice = what_would_fit(params, backend.params.model_fields, require_room, may_shrink)
        devices = enough_devices(machine, lambda larger: replace(compilation, machine=larger).require_room())
        raise TooLargeError(" ".join(filter(None, (str(error), devices, advice)))) from None


def _for_backend(params: dict[str, object], machine: Machine) -> dict[str, object]:
    """A machine that has no choice of precision takes the parameter only as a check of its own."""
    backend = _registry.target(machine.kind).backend
    if backend.precision and "precision" not in backend.params.model_fields:
        return {key: value for key, value in params.items() if key != "precision"}
    return params


def _require_precision(asked: str, own: str | None, machine: Machine) -> None:
    if asked.lower() != own:
        has_width = "weight_bits" in _registry.target(machine.kind).backend.params.model_fields
        remedy = "Set the width of its weights with weight_bits" if has_width else "Leave it out"
        raise CompileError(
            f"precision={asked}: {machine.name} computes this in {own} alone. {remedy}, or run the model on edge, "
            "which has every format."
        )
