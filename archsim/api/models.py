"""From a model's name or file to a Graph. Each reader is imported only when its kind of file turns up."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple, TypeVar

from pydantic import BeforeValidator, Field

from archsim import _registry
from archsim._files import read_json
from archsim.api import plan_files
from archsim.api.images import Preprocessing
from archsim.config.machine import Section
from archsim.config.quantities import Count, Whole
from archsim.config.sparsity import DENSE, Pattern, Sparsity
from archsim.config.validation import validated
from archsim.errors import InputError, UnknownNameError, optional_module, suggestion
from archsim.workloads.graph import Graph
from archsim.workloads.importers.hub import is_hub_id
from archsim.workloads.importers.unknown import settled

if TYPE_CHECKING:
    from archsim.workloads.importers.pytorch.program import Program

_Params = TypeVar("_Params", bound=Section)
SUFFIXES = (".kgraph.json", ".tflite", ".onnx", ".pt2", ".mlir", ".csv", "config.json")
_FILE_SUFFIXES = (".json", ".tflite", ".onnx", ".pt2", ".mlir", ".csv")


class NoParams(Section):
    pass


class _Resizing(Section):
    batch: Count | None = None
    resolution: Count | None = None


class _TfliteParams(_Resizing):
    state: Literal["reset", "carried"] = "reset"
    """Whether the model's variables start afresh, or are inputs and outputs."""


class _TosaParams(_Resizing):
    function: str | None = None


class _Size(Section):
    size: Annotated[Whole, Field(ge=0, le=2**20)]


class Calibration(Section):
    calibration: str | None = None
    observer: Literal["minmax", "percentile"] = "minmax"
    bits: Annotated[Literal[8, 4], BeforeValidator(lambda bits: {"8": 8, "4": 4}.get(str(bits), bits))] = 8


class Pruning(Section):
    sparsity: Sparsity = DENSE


class _Lacking(Section):
    unknown: Literal["refuse", "host"] = "refuse"
    """What becomes of operators that archsim cannot compute."""


class Model(NamedTuple):
    graph: Graph
    preprocessing: Preprocessing
    calibration: Calibration
    sparsity: Pattern = DENSE
    """What its weights are still to be pruned to."""
    labels: tuple[str, ...] = ()
    """Of its classes."""
    is_pytorch: bool = False
    """Then its nodes are named after modules, and its weights are not read unless values are wanted."""


def own_params(params: Mapping[str, object], model: type[_Params]) -> _Params:
    given = {key: value for key, value in params.items() if key in model.model_fields}
    return validated(model, given, "--param") if given else model.model_construct()


def only_params(params: Mapping[str, object], model: type[_Params], *shared: type[Section]) -> _Params:
    """`shared` are the other sections whose keys may be present."""
    sections: list[type[Section]] = [model, *shared]
    known = [key for section in sections for key in section.model_fields]
    if unknown := [key for key in params if key not in known]:
        key = unknown[0]
        raise UnknownNameError(f"--param {key}: this workload has no such parameter. {suggestion(key, known)}")
    return own_params(params, model)


def load_model(
    path: Path,
    params: Mapping[str, object],
    others: type[Section] = NoParams,
    needs_values: bool = True,
    module: "Program | None" = None,
) -> Model:
    """`others` has the parameters that are the back end's. With a `module`, the path is only its name."""
    shared, suffix = (Preprocessing, Calibration, Pruning, others, _Lacking), path.suffix.lower()
    labels: tuple[str, ...] = ()
    prepare, is_pytorch = None, bool(module) or (suffix == ".pt2" and not path.is_dir())
    if is_pytorch:
        graph = _pytorch(path, params, shared, module)
    elif _is_pretrained(path):
        from archsim.api.pretrained import Importer, read_pretrained

        def settings(section: type[_Params]) -> _Params:
            return only_params(params, section, *shared, Importer)

        graph, labels, prepare, is_pytorch = read_pretrained(path, own_params(params, Importer), settings, needs_values)
    elif suffix in _FILE_SUFFIXES or path.is_file():
        graph = _read(path, params, shared)
    else:
        graph = _builtin(path, params, shared[:-1])
    graph = settled(graph, str(path), charges_host=own_params(params, _Lacking).unknown == "host")
    preprocessing = _preprocessing(graph, params)
    if prepare and not params.keys() & Preprocessing.model_fields.keys():
        preprocessing = preprocessing.replaced_by(prepare)
    sparsity = own_params(params, Pruning).sparsity
    return Model(graph, preprocessing, own_params(params, Calibration), sparsity, labels, is_pytorch)


def _is_pretrained(path: Path) -> bool:
    if (path / "config.json").is_file():
        return True
    if path.suffix.lower() == ".json":
        return _is_config(path)
    may_be_mistyped = path.parent.exists() or path.parent.name.lower() == "workloads"
    return is_hub_id(path.as_posix()) and not may_be_mistyped


def _pytorch(
    path: Path, params: Mapping[str, object], shared: tuple[type[Section], ...], module: "Program | None"
) -> Graph:
    optional_module("torch", "torch")
    from archsim.workloads.importers.pytorch.archive import read_archive
    from archsim.workloads.importers.pytorch.reader import read

    if module:
        only_params(params, NoParams, *shared)
    return read(module or read_archive(path, _dimensions(params, shared)))


def _dimensions(params: Mapping[str, object], shared: tuple[type[Section], ...]) -> dict[str, int]:
    """All parameters that are no other section's bind a dynamic dimension."""
    keys = [key for key in params if all(key not in section.model_fields for section in shared)]
    return {key: validated(_Size, {"size": params[key]}, f"--param {key}").size for key in keys}


def _preprocessing(graph: Graph, params: Mapping[str, object]) -> Preprocessing:
    """The user's settings outrank the model's own, and a preset replaces its mean and std."""
    replaced = ("mean", "std") if "preprocess" in params else ()
    own = {key: value for key, value in graph.image_settings.items() if key not in replaced}
    return own_params({**own, **params}, Preprocessing)


def _read(path: Path, params: Mapping[str, object], shared: tuple[type[Section], ...]) -> Graph:
    suffix = path.suffix.lower()
    if suffix == ".onnx":
        from archsim.workloads.importers.onnx import read_onnx
        from archsim.workloads.recognition import recognised

        return recognised(read_onnx(path, _dimensions(params, shared)))
    if suffix == ".csv":
        from archsim.workloads.importers.scalesim import read_topology

        only_params(params, NoParams, *shared)
        return read_topology(path)
    if suffix == ".tflite":
        from archsim.workloads.importers.tflite import read_tflite

        own = only_params(params, _TfliteParams, *shared)
        return read_tflite(path, own.batch, own.resolution, carries_state=own.state == "carried")
    if suffix == ".mlir":
        from archsim.workloads.importers.tosa import read_tosa
        from archsim.workloads.recognition import recognised

        chosen = only_params(params, _TosaParams, *shared)
        return recognised(_resized(read_tosa(path, chosen.function), chosen))
    if suffix == ".json":
        from archsim.workloads.kgraph import read_kgraph

        new = only_params(params, _Resizing, *shared)
        return _resized(read_kgraph(path), new)
    if suffix in (".pt", ".pth", ".ckpt"):
        raise InputError(
            f"{path}: this is a pickle, which can run any code, so archsim does not open it. "
            "Load the model in Python, and run the module or save it as a .pt2 with torch.export.save."
        )
    if kinds := [kind for kind in _registry.kinds() if plan_files.is_program(path, kind)]:
        raise InputError(f"{path}: this is a program for a machine of kind {' or '.join(kinds)}. Run it on one.")
    raise InputError(
        f"{path}: archsim cannot read this kind of file. Give a program, or one of: {', '.join(SUFFIXES)}."
    )


def _resized(graph: Graph, new: _Resizing) -> Graph:
    from archsim.workloads.resize import resized

    return resized(graph, new.batch, new.resolution) if new.batch or new.resolution else graph


def _builtin(path: Path, params: Mapping[str, object], shared: tuple[type[Section], ...]) -> Graph:
    from archsim.workloads.builtin import BUILTINS, builtin

    name = path.as_posix().lower().removeprefix("workloads/")
    if name not in BUILTINS:
        cause = "this folder has no config.json" if path.is_dir() else "no such file or built-in workload"
        raise UnknownNameError(f"{path}: {cause}. {suggestion(name, BUILTINS)}")
    section, build = builtin(name)
    graph = build(only_params(params, section, *shared))
    if params.get("weights") and (Path(str(params["weights"])) / "config.json").is_file():
        note = f"the config.json beside the weights is not read, since {name} has its own"
        return replace(graph, notes=(*graph.notes, note))
    return graph


def _is_config(path: Path) -> bool:
    if path.name.lower().endswith(".kgraph.json"):
        return False
    data = read_json(path)
    return isinstance(data, dict) and bool({"model_type", "architectures", "hidden_size"} & data.keys())
