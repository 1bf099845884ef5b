"""Reads a .tflite flatbuffer into plain objects."""

import re
import struct
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from archsim._files import read_bytes
from archsim.errors import InputError, optional_module
from archsim.workloads.dtypes import DType, Quant
from archsim.workloads.graph import Shape

DAMAGE = (struct.error, LookupError, ValueError, TypeError, AttributeError, ArithmeticError)
"""What comes of offsets that lead nowhere, and of sizes that make no sense."""
_Generated = Any
"""The tflite package, or one of its tables. It is generated from the schema, without types."""


class FileTensor(NamedTuple):
    name: str
    shape: Shape
    dtype: str
    """In lower case. It may be one that archsim has no DType for."""
    scales: np.ndarray
    zero_points: np.ndarray
    channel_axis: int
    """The axis that several scales run along."""
    data: np.ndarray | None
    unsized_axes: tuple[int, ...]
    """Those after the batch that the file leaves open."""
    is_variable: bool

    @property
    def is_quantised(self) -> bool:
        return self.dtype in (DType.INT8, DType.UINT8, DType.INT16) and self.quant is not None

    @property
    def is_unsigned(self) -> bool:
        return self.dtype == DType.UINT8

    @property
    def quant(self) -> Quant | None:
        """Of the whole tensor, or of its first channel."""
        if self.dtype == DType.FLOAT32 or not len(self.scales) or not self.scales[0] > 0:
            return None
        return Quant(float(self.scales[0]), int(self.zero_points[0]) if len(self.zero_points) else 0)


class FileOperator(NamedTuple):
    kind: str
    inputs: list[int]
    outputs: list[int]
    options: dict[str, np.ndarray]
    """By their names in the schema. Each is a number, a vector or bytes."""


class TfliteFile(NamedTuple):
    """One subgraph. Operators name tensors by index, and an absent operand is -1."""

    tensors: list[FileTensor]
    operators: list[FileOperator]
    inputs: list[int]
    outputs: list[int]
    start: "TfliteFile | None"
    """The subgraph that gives the variables their first values."""
    idle_subgraphs: int


def read_file(path: Path) -> TfliteFile:
    tflite, data = optional_module("tflite", "tflite"), read_bytes(path)
    if data[4:8] != b"TFL3":
        raise InputError(f"{path}: this is not a TFLite model. Copy or export it again.")
    try:
        model = tflite.Model.GetRootAs(data, 0)
        main = _subgraph(tflite, model, 0, data)
        starts = [each.options.get("init_subgraph_index", 0) for each in main.operators if each.kind == "CALL_ONCE"]
        start = _subgraph(tflite, model, int(starts[0]), data) if starts else None
        return main._replace(start=start, idle_subgraphs=model.SubgraphsLength() - 1 - bool(start))
    except DAMAGE:
        raise InputError(f"{path}: the model is truncated or corrupted. Copy or export it again.") from None


def _without_densifying(tensors: list[FileTensor], operators: list[FileOperator]) -> list[FileTensor]:
    """Sparse constants are read as dense ones, so the result of a DENSIFY is a constant as it stands."""
    for operator in operators:
        if operator.kind == "DENSIFY":
            tensors[operator.outputs[0]] = tensors[operator.outputs[0]]._replace(data=tensors[operator.inputs[0]].data)
    return tensors


def _subgraph(tflite: _Generated, model: _Generated, number: int, file: bytes) -> TfliteFile:
    graph = model.Subgraphs(range(model.SubgraphsLength())[number])
    tensors = [_tensor(tflite, model, graph.Tensors(index), file) for index in range(graph.TensorsLength())]
    operators = [_operator(tflite, model, graph.Operators(index)) for index in range(graph.OperatorsLength())]
    inputs, outputs = _vector(graph.InputsAsNumpy()).tolist(), _vector(graph.OutputsAsNumpy()).tolist()
    return TfliteFile(_named_apart(_without_densifying(tensors, operators)), operators, inputs, outputs, None, 0)


def _named_apart(tensors: list[FileTensor]) -> list[FileTensor]:
    """A file need not name its tensors, nor name them differently."""
    by_name: dict[str, FileTensor] = {}
    for index, tensor in enumerate(tensors):
        name = wanted = tensor.name or f"tensor{index}"
        number = 1
        while name in by_name:
            number += 1
            name = f"{wanted}#{number}"
        by_name[name] = tensor._replace(name=name)
    return list(by_name.values())


def _vector(read: object) -> np.ndarray:
    return read if isinstance(read, np.ndarray) else np.zeros(0, np.int32)  # an absent vector reads as 0


def _name_of(value: int, enumeration: type) -> str:
    return next((name for name, each in vars(enumeration).items() if each == value and name[0] != "_"), f"#{value}")


def _tensor(tflite: _Generated, model: _Generated, tensor: _Generated, file: bytes) -> FileTensor:
    shape, dtype = tuple(_vector(tensor.ShapeAsNumpy()).tolist()), _name_of(tensor.Type(), tflite.TensorType).lower()
    raw, values = _bytes_of(model.Buffers(tensor.Buffer()), file), None
    if raw and tensor.Sparsity():
        values = _densified(tflite, tensor.Sparsity(), np.frombuffer(raw, dtype), shape)
    elif raw and dtype == DType.INT4:
        packed, dtype = np.frombuffer(raw, np.int8), DType.INT8
        low, high = packed << 4 >> 4, packed >> 4
        values = np.column_stack([low, high]).ravel()[: prod(shape)].reshape(shape)
    elif raw and dtype in np.sctypeDict:
        values = np.frombuffer(raw, dtype).reshape(shape)
    quantisation, signature = tensor.Quantization(), _vector(tensor.ShapeSignatureAsNumpy())
    return FileTensor(
        name=(tensor.Name() or b"").decode(errors="replace"),
        shape=shape,
        dtype=dtype,
        scales=_vector(quantisation and quantisation.ScaleAsNumpy()).astype(np.float64),
        zero_points=_vector(quantisation and quantisation.ZeroPointAsNumpy()).astype(np.int64),
        channel_axis=quantisation.QuantizedDimension() if quantisation else 0,
        data=values,
        unsized_axes=tuple(axis for axis in range(1, len(signature)) if signature[axis] < 0 and shape[axis] == 1),
        is_variable=tensor.IsVariable(),
    )


def _densified(tflite: _Generated, sparsity: _Generated, values: np.ndarray, shape: Shape) -> np.ndarray:
    """The values are the leaves of a tree, with a level for each axis and then for each axis of a block.

    A dense level has every index under each parent. A compressed one lists its indices, parent by parent.
    """
    order, blocked = (_vector(each).tolist() for each in (sparsity.TraversalOrderAsNumpy(), sparsity.BlockMapAsNumpy()))
    paths, sizes = np.zeros((1, 0), np.int64), {}
    for depth, axis in enumerate(order):
        level = sparsity.DimMetadata(depth)
        sizes[axis] = level.DenseSize()
        if level.Format() == tflite.DimensionType.DENSE:
            counts, indices = np.full(len(paths), sizes[axis]), np.tile(np.arange(sizes[axis]), len(paths))
        else:
            counts = np.diff(_indices(tflite, level.ArraySegmentsType(), level.ArraySegments()))
            indices = _indices(tflite, level.ArrayIndicesType(), level.ArrayIndices())
        paths = np.column_stack([paths.repeat(counts, axis=0), indices])
    places = paths[:, np.argsort(order)].T
    for inner, axis in enumerate(blocked, start=len(shape)):
        places[axis] = places[axis] * sizes[inner] + places[inner]
    dense = np.zeros(shape, values.dtype)
    dense[tuple(places[: len(shape)])] = values
    return dense


def _indices(tflite: _Generated, kind: int, stored: _Generated) -> np.ndarray:
    vector = getattr(tflite, _name_of(kind, tflite.SparseIndexVector))()
    vector.Init(stored.Bytes, stored.Pos)
    return _vector(vector.ValuesAsNumpy()).astype(np.int64)


def _bytes_of(buffer: _Generated, file: bytes) -> bytes:
    if buffer.DataLength():
        return buffer.DataAsNumpy().tobytes()
    start = buffer.Offset()  # a large model keeps its data after the flatbuffer; 1 is a placeholder
    return file[start : start + buffer.Size()] if start > 1 else b""


def _operator(tflite: _Generated, model: _Generated, operator: _Generated) -> FileOperator:
    code = model.OperatorCodes(operator.OpcodeIndex())
    kind = _name_of(max(code.BuiltinCode(), code.DeprecatedBuiltinCode()), tflite.BuiltinOperator)
    if kind == "CUSTOM":
        kind = f"custom operator {(code.CustomCode() or b'').decode(errors='replace')}"
    inputs, outputs = _vector(operator.InputsAsNumpy()).tolist(), _vector(operator.OutputsAsNumpy()).tolist()
    return FileOperator(kind, inputs, outputs, _options(tflite, operator))


def _options(tflite: _Generated, operator: _Generated) -> dict[str, np.ndarray]:
    stored = operator.BuiltinOptions()
    table_class = getattr(tflite, _name_of(operator.BuiltinOptionsType(), tflite.BuiltinOptions), None)
    if not (stored and table_class):
        return {}
    table, options = table_class(), {}
    table.Init(stored.Bytes, stored.Pos)
    for getter, member in vars(table_class).items():
        takes_only_self = hasattr(member, "__code__") and member.__code__.co_argcount == 1
        if takes_only_self and not getter.endswith(("Length", "IsNone")):
            key = re.sub(r"(?<!^)(?=[A-Z])", "_", getter.removesuffix("AsNumpy")).lower()
            if not getattr(table, getter.removesuffix("AsNumpy") + "IsNone", bool)():
                options[key] = np.asarray(member(table))
    return options
