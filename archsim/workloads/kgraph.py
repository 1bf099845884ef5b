"""The .kgraph.json format: a quantised graph in JSON, with its constants in an .npz beside it."""

import io
import zipfile
import zlib
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from archsim._files import json_bytes, read_bytes, read_json
from archsim.config.validation import validated
from archsim.errors import InputError, suggestion
from archsim.workloads.attributes import attribute_names, from_attributes, to_attributes
from archsim.workloads.builder import GraphBuilder
from archsim.workloads.dtypes import DType, Quant
from archsim.workloads.graph import Graph, Operator, Tensor
from archsim.workloads.operators import operator_classes

SUFFIX = ".kgraph.json"
_VERSION = "1.0"
_NEEDED_FOR_INTEGERS = ("input_zp", "a_zp", "b_zp", "pad_const", "offset")
"""Attributes that a float operator does without, and that a file must give for an integer one."""
_IDLE_KEYS = ("double_round", "per_channel", "channel_axis", "eps", "comment", "description", "doc", "note", "source")
"""Attributes that cannot change the result of an operator which has no use for them."""
_IDLE_VALUES: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(("input_zp", "weight_zp", "output_zp", "a_zp", "b_zp"), (0,)),
    **dict.fromkeys(("input_unsigned", "output_unsigned"), (False,)),
    "scale32": (True,),
    "local_bound": (False, True),
    "acc_type": ("i32",),
    "pad": ([0, 0, 0, 0],),
    "stride": ([1, 1],),
    "dilation": ([1, 1],),
    "groups": (1,),
    "layout": ("NHWC",),
    "activation": ("none", "NONE"),
}
"""Attributes that change nothing at these values. Older files have some on operators that do not take them."""


class _Entry(BaseModel):
    model_config = ConfigDict(extra="ignore", defer_build=True)


class _Quant(_Entry):
    scale: list[Annotated[float, Field(gt=0, lt=1e38)]]
    zero_point: list[Annotated[int, Field(ge=-(2**31), lt=2**31)]]


class _Tensor(_Entry):
    name: str
    dtype: Literal["int8", "int32", "uint8", "float32", "int16", "int64"]
    shape: Annotated[tuple[Annotated[int, Field(ge=1)], ...], Field(min_length=1, max_length=16)]
    kind: Literal["input", "output", "activation", "const"] = "activation"
    const_key: str | None = None
    quant: _Quant | None = None

    @property
    def quantisation(self) -> Quant | None:
        """None for scales by channel, which only weights have: the nodes carry the integers that they need."""
        match self.quant:
            case _Quant(scale=[scale], zero_point=[zero_point]):
                return Quant(scale, zero_point)
        return None


class _Node(_Entry):
    op: str
    name: str
    inputs: list[str]
    outputs: tuple[str]
    attrs: dict[str, object] = {}


class _Requant(_Entry):
    algorithm: Literal["tosa_apply_scale_32"] = "tosa_apply_scale_32"
    double_round: bool = True


class _Metadata(_Entry):
    notes: tuple[str, ...] = ()


class _File(_Entry):
    kgraph_version: Literal["1.0"]
    name: str = ""
    producer: object = None
    metadata: object = {}
    weights_file: str | None = None
    requant: _Requant | None = None
    inputs: list[str]
    outputs: Annotated[list[str], Field(min_length=1)]
    tensors: list[_Tensor]
    nodes: list[_Node]


def read_kgraph(path: Path) -> Graph:
    data = read_json(path)
    if not isinstance(data, dict) or "kgraph_version" not in data:
        raise InputError(f"{path}: this is not a kgraph: it has no kgraph_version. Give a {SUFFIX} model.")
    file = validated(_File, data, str(path))
    declared = {tensor.name: tensor for tensor in file.tensors}
    for name in (*file.inputs, *(node.outputs[0] for node in file.nodes)):
        if name not in declared:
            raise InputError(f"{path}: the tensor {name} is not declared. Add it to tensors.")
    builder = GraphBuilder(file.name or path.name.removesuffix(SUFFIX), str(path))
    for name in file.inputs:
        tensor = declared[name]
        builder.input(name, tensor.shape, DType.of(tensor.dtype), tensor.quantisation)
    _add_constants(builder, file, path)
    double_round = file.requant.double_round if file.requant else True
    for node in file.nodes:
        result = declared[node.outputs[0]]
        builder.node(_operator(node, result, double_round, path), result.name, node.inputs, node.name)
        made = builder.tensors[result.name]
        _check_declared(made.shape, made.dtype, result, f"{path}: node {node.name} gives")
        builder.describe(result.name, result.quantisation)
    has_our_metadata = file.producer == "archsim" and file.metadata  # another tool's may have any form
    notes = validated(_Metadata, file.metadata, f"{path}: metadata").notes if has_our_metadata else ()
    return builder.finish(file.outputs, notes, quantised=True)


def _operator(node: _Node, result: _Tensor, double_round: bool, path: Path) -> Operator:
    place = f"{path}: node {node.name}"
    if node.op not in operator_classes():
        raise InputError(f"{place} has the unknown operator {node.op}. {suggestion(node.op, operator_classes())}")
    needed = () if DType.of(result.dtype).is_float else _NEEDED_FOR_INTEGERS
    try:
        operator = from_attributes(node.op, {"double_round": double_round, **node.attrs}, needed)
    except ValueError as error:
        raise InputError(f"{place} ({node.op}) {error}. Correct the model or its parameters.") from None
    taken = attribute_names(operator)
    for key, value in node.attrs.items():
        if key not in taken and not _is_idle(key, value, result):
            raise InputError(
                f"{place} ({node.op}) has the attribute {key}, which this operator does not take and which could "
                "change its result. Correct the name, or remove it and do its work in another node."
            )
    return operator


def _is_idle(key: str, value: object, result: _Tensor) -> bool:
    """Whether an attribute that the operator does not take is safe to pass over."""
    if key == "out_dtype":
        return value == result.dtype
    return value is None or key.startswith("_") or key in _IDLE_KEYS or value in _IDLE_VALUES.get(key, ())


def _check_declared(shape: tuple[int, ...], dtype: str, declared: _Tensor, source: str) -> None:
    if (shape, dtype) != (declared.shape, declared.dtype):
        raise InputError(
            f"{source} {dtype} {list(shape)}, but {declared.name} is declared as {declared.dtype} "
            f"{list(declared.shape)}. Export the model again."
        )


def _add_constants(builder: GraphBuilder, file: _File, path: Path) -> None:
    constants = [tensor for tensor in file.tensors if tensor.kind == "const"]
    if not constants:
        return
    if not file.weights_file:
        raise InputError(f"{path}: the graph has constants but no weights_file. Name their .npz.")
    weights = path.parent / file.weights_file.replace("\\", "/")
    stored = io.BytesIO(read_bytes(weights))
    try:
        with np.load(stored, allow_pickle=False) as archive:
            arrays = {key: archive[key] for key in archive.files}
    except (ValueError, TypeError, OSError, EOFError, zipfile.BadZipFile, zlib.error, NotImplementedError):
        raise InputError(f"{weights}: this is not a whole .npz file. Copy or export it again.") from None
    for tensor in constants:
        key = tensor.const_key or tensor.name
        if key not in arrays:
            raise InputError(f"{weights}: has no array {key}. Use the weights that belong to {path.name}.")
        _check_declared(arrays[key].shape, arrays[key].dtype.name, tensor, f"{weights}: {key} is")
        builder.constant(tensor.name, tensor.shape, DType.of(tensor.dtype), arrays[key].view)


def kgraph_files(graph: Graph, path: Path) -> dict[Path, bytes]:
    """What to write so that `read_kgraph(path)` gives this integer graph again."""
    weights = path.with_name(path.name.removesuffix(SUFFIX) + ".npz")
    constants = [tensor for tensor in graph.tensors.values() if tensor.is_constant]
    keys = {tensor.name: f"c{index}" for index, tensor in enumerate(constants)}
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as members:  # np.savez would stamp the time of day into the file
        for tensor in constants:
            with members.open(zipfile.ZipInfo(f"{keys[tensor.name]}.npy"), "w") as member:
                np.save(member, tensor.value)

    def entry(tensor: Tensor) -> dict[str, object]:
        kind = "activation"
        if tensor.is_constant:
            kind = "const"
        elif tensor.name in graph.inputs:
            kind = "input"
        quant = None
        if tensor.quantisation:
            scale, zero_point = tensor.quantisation
            quant = {"kind": "per_tensor", "axis": None, "scale": [scale], "zero_point": [zero_point]}
        described = {"name": tensor.name, "dtype": tensor.dtype, "shape": tensor.shape, "layout": "*"}
        return described | {"kind": kind, "const_key": keys.get(tensor.name), "quant": quant}

    content = {
        "kgraph_version": _VERSION,
        "name": graph.name,
        "producer": "archsim",
        "metadata": {"notes": graph.notes},
        "weights_file": weights.name,
        "requant": _Requant().model_dump(),
        "inputs": graph.inputs,
        "outputs": graph.outputs,
        "tensors": [entry(tensor) for tensor in graph.tensors.values()],
        "nodes": [
            {"op": operator.kind, "name": name, "inputs": inputs, "outputs": [output], "attrs": to_attributes(operator)}
            for operator, name, inputs, output in graph.nodes
        ],
    }
    return {path: json_bytes(content), weights: archive.getvalue()}
