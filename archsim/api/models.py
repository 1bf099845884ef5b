"""From a model's name or file to a Graph, quantised if need be."""

import io
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import numpy as np
from pydantic import BeforeValidator

from archsim import _registry
from archsim._files import read_bytes, read_json
from archsim.api import images, plan_files, tensors
from archsim.api.images import Preprocessing
from archsim.api.tensors import Inputs
from archsim.config.machine import Section
from archsim.config.quantities import Count
from archsim.config.validation import validated
from archsim.errors import InputError, UnknownNameError, suggestion
from archsim.plan import endpoints
from archsim.workloads.graph import Graph

_Params = TypeVar("_Params", bound=Section)
SUFFIXES = (".kgraph.json", ".tflite", ".onnx", ".mlir", ".csv", "config.json")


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


class Model(NamedTuple):
    graph: Graph
    preprocessing: Preprocessing
    calibration: Calibration


def own_params(params: Mapping[str, Any], model: type[_Params]) -> _Params:
    given = {key: value for key, value in params.items() if key in model.model_fields}
    return validated(model, given, "--param") if given else model.model_construct()


def only_params(params: Mapping[str, Any], model: type[_Params], *shared: type[Section]) -> _Params:
    """`shared` are the other sections whose keys may be present."""
    sections: list[type[Section]] = [model, *shared]
    known = [key for section in sections for key in section.model_fields]
    for key in params.keys() - known:
        raise UnknownNameError(f"--param {key}: this workload has no such parameter. {suggestion(key, known)}")
    return own_params(params, model)


def load_model(path: Path, params: Mapping[str, Any], others: type[Section] = NoParams) -> Model:
    """`others` has the parameters that are the back end's."""
    return Model(_graph(path, params, others), own_params(params, Preprocessing), own_params(params, Calibration))


def _graph(path: Path, params: Mapping[str, Any], others: type[Section]) -> Graph:
    """Each reader is imported only when its kind of file turns up."""

    def settings(model: type[_Params]) -> _Params:
        return only_params(params, model, Preprocessing, Calibration, others)

    suffix = path.suffix.lower()
    if (path / "config.json").is_file() or (suffix == ".json" and _is_config(path)):
        from archsim.workloads.builtin.blocks import Text
        from archsim.workloads.importers.huggingface import read_huggingface

        return read_huggingface(path, settings(Text))
    if suffix == ".onnx":
        from archsim.workloads.importers.onnx import read_onnx

        free = params.keys() - {*Preprocessing.model_fields, *Calibration.model_fields, *others.model_fields}
        return read_onnx(path, {key: validated(_Size, {"size": params[key]}, f"--param {key}").size for key in free})
    if suffix == ".csv":
        from archsim.workloads.importers.scalesim import read_topology

        settings(NoParams)
        return read_topology(path)
    if suffix == ".tflite":
        from archsim.workloads.importers.tflite import read_tflite

        sizes = settings(_Resizing)
        return read_tflite(path, sizes.batch, sizes.resolution)
    if suffix in (".json", ".mlir"):
        from archsim.workloads.importers.tosa import read_tosa
        from archsim.workloads.kgraph import read_kgraph
        from archsim.workloads.resize import resized

        sizes = settings(_Resizing)
        graph = read_tosa(path) if suffix == ".mlir" else read_kgraph(path)
        return resized(graph, sizes.batch, sizes.resolution) if sizes.batch or sizes.resolution else graph
    if path.is_file() and (kinds := [kind for kind in _registry.kinds() if plan_files.is_program(path, kind)]):
        raise InputError(f"{path}: this is a program for a machine of kind {' or '.join(kinds)}. Run it on one.")
    if path.is_file():
        raise InputError(
            f"{path}: archsim cannot read this kind of file. Give a program, or one of: {', '.join(SUFFIXES)}."
        )
    from archsim.workloads.builtin import BUILTINS

    name = path.as_posix().lower().removeprefix("workloads/")
    if name not in BUILTINS:
        cause = "this folder has no config.json" if path.is_dir() else "no such file or built-in workload"
        raise UnknownNameError(f"{path}: {cause}. {suggestion(name, BUILTINS)}")
    return BUILTINS[name].build(settings(BUILTINS[name].params))


def _is_config(path: Path) -> bool:
    if path.name.lower().endswith(SUFFIXES[0]):
        return False
    data = read_json(path)
    return isinstance(data, dict) and bool({"model_type", "architectures", "hidden_size"} & data.keys())


def folded(graph: Graph) -> Graph:
    from archsim_compiler import passes

    return passes.drop_unused(passes.fold_affine(graph))


def quantised(model: Model, needs_values: bool, inputs: Inputs | None = None) -> Graph:
    """Calibrate on the named data; failing that on the inputs about to be run; failing that on noise."""
    from archsim.workloads.builtin.checkpoint import SEEDED
    from archsim_compiler import calibration, quantiser

    graph, is_seeded, notes = folded(model.graph), SEEDED in model.graph.notes, []

    def observe() -> calibration.Ranges:
        data = list(samples(model, None if is_seeded else inputs))
        if not (is_seeded or model.calibration.calibration):
            on = "its own input" if inputs is not None else "noise, so its values mean little"
            notes.append(f"the model was calibrated on {on}; give --param calibration=DIR to use data")
        return calibration.observe(graph, data, model.calibration.observer)

    # Seeded weights cost time to make and change no cycle count. A model's own scales may change one.
    result = quantiser.quantise(graph, observe if needs_values or not is_seeded else None, model.calibration.bits)
    return replace(result, notes=(*result.notes, *notes))


def samples(model: Model, inputs: Inputs | None = None) -> Iterator[Mapping[str, np.ndarray]]:
    from archsim_compiler.calibration import seeded_sample

    ends, source = endpoints(model.graph, model.graph.inputs), model.calibration.calibration
    if source is None and inputs is None:
        yield seeded_sample(model.graph)
        return
    for each in _calibration_inputs(Path(source), model.graph) if source else [inputs]:
        assert each is not None
        yield tensors.read_inputs(each, ends, model.preprocessing, origin=source)


def _calibration_inputs(path: Path, graph: Graph) -> list[Inputs]:
    if path.is_dir():
        files: list[Inputs] = [
            each for each in sorted(path.rglob("[!.]*")) if each.suffix.lower() in (*images.SUFFIXES, ".npy")
        ]
        if not files:
            raise InputError(f"{path}: has no images or .npy files to calibrate on. Name another folder.")
        return files
    data = io.BytesIO(read_bytes(path))
    try:
        loaded = np.load(data, allow_pickle=False)
        arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError(f"{path}: this is not a folder, nor a whole .npz or .npy. Give one of those.") from None
    if len(graph.inputs) == 1 and graph.inputs[0] not in arrays:
        found = [each for key, each in arrays.items() if len(arrays) == 1 or key == "inputs"]
        arrays = dict(zip(graph.inputs, found, strict=False))
    if missing := [name for name in graph.inputs if name not in arrays]:
        raise InputError(f"{path}: has no array for the input {missing[0]}. Save its samples under that name.")
    stacks = {name: arrays[name] for name in graph.inputs}
    for name, stack in stacks.items():  # one sample, or a stack of single items for a batch of 1
        stacks[name] = stack[None] if stack.size == graph.tensors[name].size else np.atleast_1d(stack)
    return [
        {name: stack[index] for name, stack in stacks.items()}
        for index in range(max(min(map(len, stacks.values())), 1))
    ]
