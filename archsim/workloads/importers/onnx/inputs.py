"""The model's inputs: their types, and their shapes once symbolic dimensions are bound."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx

from archsim.errors import InputError, suggestion
from archsim.workloads.graph import Shape
from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.composing.composer import Composer
from archsim.workloads.importers.composing.values import Activation
from archsim.workloads.importers.onnx.file import type_name


def declare(compose: Composer, entry: onnx.ValueInfoProto, sizes: Mapping[str, int], path: Path) -> Activation:
    kind = entry.type.WhichOneof("value")
    if kind not in ("tensor_type", None):
        raise UnsupportedError(f"is of the kind {kind.removesuffix('_type')}, which is not supported")
    return compose.input(entry.name, _shape(entry, sizes, path), type_name(entry.type.tensor_type.elem_type))


def refuse_unknown_sizes(entries: Sequence[onnx.ValueInfoProto], sizes: Mapping[str, int], path: Path) -> None:
    known = {
        key
        for entry in entries
        for axis in range(len(entry.type.tensor_type.shape.dim))
        for key in _parameters(entry, axis)
    }
    for key in sorted(sizes.keys() - known):
        raise InputError(f"--param {key}: {path.name} has no such symbolic dimension. {suggestion(key, known)}")


def _parameters(entry: onnx.ValueInfoProto, axis: int) -> list[str]:
    """The keys of --param that bind this axis, the most specific first."""
    dimensions = entry.type.tensor_type.shape.dim
    if dimensions[axis].dim_value > 0:
        return []
    keys = [dimensions[axis].dim_param.lower()] if dimensions[axis].dim_param else []
    if axis == 0:
        return [*keys, "batch"]
    return [*keys, "resolution"] if len(dimensions) == 4 else keys


def _shape(entry: onnx.ValueInfoProto, sizes: Mapping[str, int], path: Path) -> Shape:
    if not entry.type.tensor_type.HasField("shape"):
        raise UnsupportedError("has an unknown shape")
    shape = []
    for axis, dimension in enumerate(entry.type.tensor_type.shape.dim):
        keys = _parameters(entry, axis)
        bound = [sizes[key] for key in keys if key in sizes]
        if dimension.dim_value > 0 or bound:
            shape.append(bound[0] if bound else dimension.dim_value)
        elif dimension.HasField("dim_value") and dimension.dim_value == 0:
            remedy = f". If that 0 stands for any size, bind it with --param {keys[0]}=SIZE" if keys else ""
            raise UnsupportedError(
                f"is an empty tensor, with a size of 0 on axis {axis}, which is not supported{remedy}"
            )
        elif axis == 0:
            shape.append(1)
        else:
            remedy = f"Bind it with --param {keys[0]}=SIZE" if keys else "Export it with a size"
            raise InputError(f"{path}: axis {axis} of the input {entry.name} is an unknown dimension. {remedy}.")
    return tuple(shape)
