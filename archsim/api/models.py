"""From a model's name or file to a Graph. Each reader is imported only when its kind of file turns up."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, TypeVar

from pydantic import BeforeValidator

from archsim import _registry
from archsim._files import read_json
from archsim.api import plan_files
from archsim.api.images import Preprocessing
from archsim.config.machine import Section
from archsim.config.quantities import Count
from archsim.config.sparsity import DENSE, Pattern, Sparsity
from archsim.config.validation import validated
from archsim.errors import InputError, UnknownNameError, suggestion
from archsim.workloads.graph import Graph
from archsim.workloads.importers.unknown import settled

_Params = TypeVar("_Params", bound=Section)
SUFFIXES = (".kgraph.json", ".tflite", ".onnx", ".mlir", ".csv", "config.json")
_FILE_SUFFIXES = (".json", ".tflite", ".onnx", ".mlir", ".csv")


class NoParams(Section):
    pass


class _Resizing(Section):
    batch: Count | None = None
    resolution: Count | None = None


class _Size(Section):
    size: Count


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


def load_model(path: Path, params: Mapping[str, object], others: type[Section] = NoParams) -> Model:
    """`others` has the parameters that are the back end's."""
    shared = Preprocessing, Calibration, Pruning, others
    is_file = path.suffix.lower() in _FILE_SUFFIXES or path.is_file() or (path / "config.json").is_file()
    if is_file:
        charges_host = own_params(params, _Lacking).unknown == "host"
        graph = settled(_read(path, params, (*shared, _Lacking)), str(path), charges_host)
    else:
        graph = _builtin(path, params, shared)
    sparsity = own_params(params, Pruning).sparsity
    return Model(graph, _preprocessing(graph, params), own_params(params, Calibration), sparsity)


def _preprocessing(graph: Graph, params: Mapping[str, object]) -> Preprocessing:
    """The user's settings outrank the model's own, and a preset replaces its mean and std."""
    replaced = ("mean", "std") if "preprocess" in params else ()
    own = {key: value for key, value in graph.image_settings.items() if key not in replaced}
    return own_params({**own, **params}, Preprocessing)


def _read(path: Path, params: Mapping[str, object], shared: tuple[type[Section], ...]) -> Graph:
    suffix = path.suffix.lower()
    if (path / "config.json").is_file() or (suffix == ".json" and _is_config(path)):
        from archsim.workloads.importers.huggingface import read_huggingface

        return read_huggingface(path, lambda section: only_params(params, section, *shared))
    if suffix == ".onnx":
        from archsim.workloads.importers.onnx import read_onnx

        dimensions = [key for key in params if all(key not in section.model_fields for section in shared)]
        sizes = {key: validated(_Size, {"size": params[key]}, f"--param {key}").size for key in dimensions}
        return read_onnx(path, sizes)
    if suffix == ".csv":
        from archsim.workloads.importers.scalesim import read_topology

        only_params(params, NoParams, *shared)
        return read_topology(path)
    if suffix == ".tflite":
        from archsim.workloads.importers.tflite import read_tflite

        new = only_params(params, _Resizing, *shared)
        return read_tflite(path, new.batch, new.resolution)
    if suffix in (".json", ".mlir"):
        from archsim.workloads.importers.tosa import read_tosa
        from archsim.workloads.kgraph import read_kgraph
        from archsim.workloads.resize import resized

        new = only_params(params, _Resizing, *shared)
        graph = read_tosa(path) if suffix == ".mlir" else read_kgraph(path)
        return resized(graph, new.batch, new.resolution) if new.batch or new.resolution else graph
    if kinds := [kind for kind in _registry.kinds() if plan_files.is_program(path, kind)]:
        raise InputError(f"{path}: this is a program for a machine of kind {' or '.join(kinds)}. Run it on one.")
    raise InputError(
        f"{path}: archsim cannot read this kind of file. Give a program, or one of: {', '.join(SUFFIXES)}."
    )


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
