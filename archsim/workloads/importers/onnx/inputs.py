"""The model's inputs: their types, and their shapes once symbolic dimensions are bound."""

import re
from collections.abc import Mapping, Sequence
from math import prod
from pathlib import Path

import numpy as np
import onnx

from archsim.errors import InputError, suggestion
from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.composing.composer import Composer
from archsim.workloads.importers.composing.values import Constant, Value, numpy_type
from archsim.workloads.importers.onnx.file import type_name


def declare(compose: Composer, entry: onnx.ValueInfoProto, sizes: Mapping[str, int]) -> Value:
    """An input that a parameter gives a value, or leaves empty, is a constant and none of the Graph's inputs."""
    kind, dimensions = entry.type.WhichOneof("value"), entry.type.tensor_type.shape.dim
    if kind not in ("tensor_type", None):
        raise UnsupportedError(f"is of the kind {kind.removesuffix('_type')}, which is not supported")
    if not entry.type.tensor_type.HasField("shape"):
        raise UnsupportedError("has an unknown shape")
    dtype, shape = type_name(entry.type.tensor_type.elem_type), []
    for axis in range(len(dimensions)):
        if (size := _size(entry, axis, sizes)) is None:
            remedy = f". If that 0 stands for any size, bind it with --param {_parameters(entry, axis)[0]}=SIZE"
            raise UnsupportedError(
                f"is an empty tensor, with a size of 0 on axis {axis}, which is not supported{remedy}"
            )
        shape.append(size)
    if _is_switch(entry) and entry.name.lower() in sizes:
        return Constant(np.full(shape, sizes[entry.name.lower()], numpy_type(dtype)))
    return (
        Constant(np.empty(shape, numpy_type(dtype))) if 0 in shape else compose.input(entry.name, tuple(shape), dtype)
    )


def check_sizes(entries: Sequence[onnx.ValueInfoProto], sizes: Mapping[str, int], path: Path) -> None:
    """Every parameter must name a dimension, and every dimension must get a size."""
    axes = [(entry, axis) for entry in entries for axis in range(len(entry.type.tensor_type.shape.dim))]
    known = {name for entry, axis in axes for key in _parameters(entry, axis) for name in (key, *_names_in(key))}
    known |= {entry.name.lower() for entry in entries if _is_switch(entry)}
    for key in sorted(sizes.keys() - known):
        raise InputError(f"--param {key}: {path.name} has no such symbolic dimension. {suggestion(key, known)}")
    for entry, axis in axes:
        if axis == 0 and _size(entry, axis, sizes) == 0:
            raise InputError(f"{path}: the batch of the input {entry.name} would be 0. Give it a size from 1 up.")
    unsized = [each for each in axes if _size(*each, sizes) is None and not _is_zero(*each)]
    if unsized:
        keys = [_parameters(*each)[0] for each in unsized]
        wanted = dict.fromkeys(name for key in keys for name in _names_in(key) or [key] if name not in sizes)
        remedy = "Bind it with " + " ".join(f"--param {name}=SIZE" for name in wanted)
        if all("resolution" in _parameters(*each) for each in unsized):
            remedy += ", or for a square image with --param resolution=SIZE"
        entry, axis = unsized[0]
        raise InputError(f"{path}: axis {axis} of the input {entry.name} is an unknown dimension. {remedy}.")


def _is_switch(entry: onnx.ValueInfoProto) -> bool:
    """Whether it is one whole number or bool, such as a sample rate, on which shapes and branches may depend."""
    tensor = entry.type.tensor_type
    kinds = (onnx.TensorProto.BOOL, onnx.TensorProto.INT32, onnx.TensorProto.INT64)
    return tensor.elem_type in kinds and all(each.dim_value == 1 for each in tensor.shape.dim)


def _parameters(entry: onnx.ValueInfoProto, axis: int) -> list[str]:
    """The keys of --param that bind this axis, the most specific first."""
    dimensions = entry.type.tensor_type.shape.dim
    if dimensions[axis].dim_value > 0:
        return []
    name = dimensions[axis].dim_param.lower()
    own = name if name not in ("", "?") else f"{entry.name.lower()}_{axis}"
    if axis == 0 or name in ("batch", "batch_size"):
        return [own, "batch"]
    return [own, "resolution"] if len(dimensions) == 4 else [own]


def _is_zero(entry: onnx.ValueInfoProto, axis: int) -> bool:
    dimension = entry.type.tensor_type.shape.dim[axis]
    return bool(dimension.HasField("dim_value") and dimension.dim_value == 0)


def _size(entry: onnx.ValueInfoProto, axis: int, sizes: Mapping[str, int]) -> int | None:
    if (fixed := entry.type.tensor_type.shape.dim[axis].dim_value) > 0:
        return int(fixed)
    for key in _parameters(entry, axis):
        if key in sizes:
            return sizes[key]
        if (names := _names_in(key)) and sizes.keys() >= set(names):
            terms = [[each.strip() for each in term.split("*")] for term in key.split("+")]
            return sum(prod(sizes[each] if each in sizes else int(each) for each in term) for term in terms)
    return 1 if "batch" in _parameters(entry, axis) and not _is_zero(entry, axis) else None


def _names_in(dimension: str) -> list[str]:
    """Exporters write some dimensions as sums and products of others, such as past_length + 1."""
    if not re.fullmatch(r"\w+( *[+*] *\w+)+", dimension):
        return []
    return [word for word in re.findall(r"\w+", dimension) if not word.isdecimal()]
