"""Reads a .tflite flatbuffer into plain objects."""

import struct
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from archsim._files import read_bytes
from archsim.errors import InputError, optional_module
from archsim.workloads.graph import Shape


class FileTensor(NamedTuple):
    name: str
    shape: Shape
    dtype: str
    scales: np.ndarray
    zero_points: np.ndarray
    data: np.ndarray | None
    unknown_axes: tuple[int, ...]


class FileOperator(NamedTuple):
    kind: str
    inputs: list[int]
    outputs: list[int]
    options: Any


class TfliteFile(NamedTuple):
    tensors: list[FileTensor]
    operators: list[FileOperator]
    inputs: list[int]
    outputs: list[int]


DAMAGE = (struct.error, IndexError, ValueError, TypeError, AttributeError, KeyError, OverflowError)
"""What the flatbuffer library raises on offsets that lead nowhere."""


def read(path: Path) -> TfliteFile:
    tflite, data = optional_module("tflite", "tflite"), read_bytes(path)
    if data[4:8] != b"TFL3":
        raise InputError(f"{path}: this is not a TFLite model. Copy or export it again.")
    try:
        model = tflite.Model.GetRootAs(data, 0)
        graph = model.Subgraphs(0)
        return TfliteFile(
            [_tensor(tflite, model, graph.Tensors(index), index, data) for index in range(graph.TensorsLength())],
            [_operator(tflite, model, graph.Operators(index)) for index in range(graph.OperatorsLength())],
            _listed(graph.InputsAsNumpy()),
            _listed(graph.OutputsAsNumpy()),
        )
    except DAMAGE:
        raise InputError(f"{path}: the model is truncated or corrupted. Copy or export it again.") from None


def _listed(vector: Any) -> list[Any]:
    return vector.tolist() if isinstance(vector, np.ndarray) else []  # an absent vector reads as 0


def _name_of(value: int, enumeration: type) -> str:
    return next((name for name, each in vars(enumeration).items() if each == value and name[0] != "_"), f"#{value}")


def _tensor(tflite: Any, model: Any, tensor: Any, index: int, file: bytes) -> FileTensor:
    shape, dtype = tuple(_listed(tensor.ShapeAsNumpy())), _name_of(tensor.Type(), tflite.TensorType).lower()
    buffer, values = model.Buffers(tensor.Buffer()), None
    outside = file[buffer.Offset() :][: buffer.Size()] if buffer.Offset() > 1 else b""
    if raw := buffer.DataAsNumpy().tobytes() if buffer.DataLength() else outside:
        if dtype == "int4":
            packed, dtype = np.frombuffer(raw, np.int8), "int8"
            values = np.column_stack([packed << 4 >> 4, packed >> 4]).ravel()[: np.prod(shape)].reshape(shape)
        elif dtype in np.sctypeDict and tensor.Sparsity() is None:
            values = np.frombuffer(raw, dtype).reshape(shape)
    quantisation = tensor.Quantization()
    scales = np.array(_listed(quantisation.ScaleAsNumpy()) if quantisation else [], np.float64)
    zero_points = np.array(_listed(quantisation.ZeroPointAsNumpy()) if quantisation else [], np.int64)
    unknown = tuple(axis for axis, size in enumerate(_listed(tensor.ShapeSignatureAsNumpy())) if size < 0)
    name = (tensor.Name() or b"").decode(errors="replace") or f"tensor{index}"
    return FileTensor(name, shape, dtype, scales, zero_points, values, unknown)


def _operator(tflite: Any, model: Any, operator: Any) -> FileOperator:
    code = model.OperatorCodes(operator.OpcodeIndex())
    kind = _name_of(max(code.BuiltinCode(), code.DeprecatedBuiltinCode()), tflite.BuiltinOperator)
    if kind == "CUSTOM":
        kind = f"custom operator {(code.CustomCode() or b'').decode(errors='replace')}"
    options = None
    if (table := operator.BuiltinOptions()) and operator.BuiltinOptionsType():
        options = getattr(tflite, _name_of(operator.BuiltinOptionsType(), tflite.BuiltinOptions), None)
        if options:
            options = options()
            options.Init(table.Bytes, table.Pos)
    return FileOperator(kind, _listed(operator.InputsAsNumpy()), _listed(operator.OutputsAsNumpy()), options)
