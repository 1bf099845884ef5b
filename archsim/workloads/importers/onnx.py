"""ONNX models. Float, QDQ and QLinear ones all become a float Graph, which keeps the scales that they chose."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from archsim._files import read_bytes
from archsim.errors import InputError, optional_module, suggestion
from archsim.workloads.builder import GraphBuilder
from archsim.workloads.graph import Graph, Shape
from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.onnx_operators import CONVERTERS, Call
from archsim.workloads.importers.onnx_values import Activation, Constant, Value, Values

_DOMAINS = ("", "ai.onnx", "com.microsoft")
_NEVER_FOLDED = ("DequantizeLinear", "If", "Loop", "Scan")
_DAMAGE = (
    IndexError,
    KeyError,
    ValueError,
    TypeError,
    AttributeError,
    ZeroDivisionError,
    NotImplementedError,
    RuntimeError,
)


def read_onnx(path: Path, sizes: Mapping[str, int]) -> Graph:
    """`sizes` binds symbolic dimensions: by their name, as `batch`, or as `resolution`."""
    onnx = optional_module("onnx", "onnx")
    model, builder = _load(onnx, path), GraphBuilder(path.stem, str(path))
    opsets = {each.domain.replace("ai.onnx", ""): each.version for each in model.opset_import}
    values, place, known, used = Values(builder), "its weights", dict[str, Value](), set[str]()
    try:
        known |= {each.name: Constant(onnx.numpy_helper.to_array(each)) for each in model.graph.initializer}
        for each in (each for each in model.graph.input if each.name not in known):
            place = f"the input {each.name}"
            shape = _input_shape(each, sizes, used, path)
            dtype = onnx.helper.tensor_dtype_to_np_dtype(each.type.tensor_type.elem_type).name.replace("int64", "int32")
            if dtype not in ("float32", "int8", "uint8", "int32"):
                raise UnsupportedError(f"has the unsupported type {dtype}")
            known[each.name] = Activation(builder.input(each.name, shape or (1,), dtype), shape)
        for key in sizes.keys() - used:
            raise InputError(f"--param {key}: {path.name} has no such symbolic dimension. {suggestion(key, used)}")
        for number, node in enumerate(model.graph.node):
            place = f"node {node.name or number} ({node.op_type})"
            inputs = [known[name] if name else None for name in node.input]
            known |= zip(node.output, _convert(onnx, node, inputs, opsets, builder, values), strict=False)
        place = "its outputs"
        outputs = {each.name: values.output(known[each.name]) for each in model.graph.output}
    except InputError:
        raise
    except UnsupportedError as error:
        raise InputError(f"{path}: {place} {error}. docs/workloads.md lists what archsim reads.") from None
    except _DAMAGE as error:
        raise InputError(f"{path}: the model is malformed at {place} ({error!s:.80}). Export it again.") from None
    return builder.finish(builder.publish(outputs))


def _load(onnx: Any, path: Path) -> Any:
    data = read_bytes(path)
    try:
        model = onnx.load_model_from_string(data)
        onnx.external_data_helper.load_external_data_for_model(model, str(path.parent))
    except Exception as error:  # protobuf's and onnx's own kinds
        raise InputError(
            f"{path}: the model is truncated or not ONNX ({error!s:.100}). Copy or export it again."
        ) from None
    if not (model.graph.output and model.opset_import):
        raise InputError(f"{path}: the model is truncated or not ONNX: it has no outputs or opset. Export it again.")
    return model


def _input_shape(entry: Any, sizes: Mapping[str, int], used: set[str], path: Path) -> Shape:
    dimensions, shape = entry.type.tensor_type.shape.dim, []
    if not entry.type.tensor_type.HasField("shape"):
        raise UnsupportedError("has an unknown shape")
    for axis, dimension in enumerate(dimensions):
        keys = [dimension.dim_param.lower(), "batch" if axis == 0 else "resolution" if len(dimensions) == 4 else ""]
        keys = [key for key in keys if key and dimension.dim_value < 1]
        used.update(keys)
        size = next((sizes[key] for key in keys if key in sizes), max(dimension.dim_value, 0) or int(axis == 0))
        if not size:
            remedy = f"Bind it with --param {keys[0]}=SIZE" if keys else "Export it with a size"
            raise InputError(f"{path}: axis {axis} of the input {entry.name} is an unknown dimension. {remedy}.")
        shape.append(size)
    return tuple(shape)


def _convert(
    onnx: Any, node: Any, inputs: list[Value | None], opsets: dict[str, int], builder: GraphBuilder, values: Values
) -> list[Value]:
    if node.domain not in _DOMAINS:
        raise UnsupportedError(f"is a custom operator of {node.domain}, which is not supported")
    if node.op_type == "Shape" and inputs[0]:
        inputs = [Constant(np.broadcast_to(np.int8(0), inputs[0].shape))]
    arrays = {name: each.array for name, each in zip(node.input, inputs, strict=True) if isinstance(each, Constant)}
    if len(arrays) == len(set(filter(None, node.input))) and node.op_type not in _NEVER_FOLDED:
        evaluator = optional_module("onnx.reference", "onnx").ReferenceEvaluator(
            node, opsets=opsets | {"": max(opsets[""], 19)} if "Quantize" in node.op_type else opsets
        )
        return [Constant(np.asarray(result)) for result in evaluator.run(None, arrays)]
    if node.op_type not in CONVERTERS:
        raise UnsupportedError("is not supported")
    attrs = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    attrs = {key: value.decode() if isinstance(value, bytes) else value for key, value in attrs.items()}
    made = CONVERTERS[node.op_type](Call(node.op_type, list(node.output), inputs, attrs, opsets[""], builder, values))
    return made if isinstance(made, list) else [made]
