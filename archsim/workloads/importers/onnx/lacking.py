"""Nodes that archsim cannot compute. Where their results' shapes are known, reading goes on past them."""

from collections.abc import Mapping, Sequence

import onnx

from archsim.workloads.graph import Shape
from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.composing.composer import Composer
from archsim.workloads.importers.composing.values import Activation, Value, held_as, real
from archsim.workloads.importers.onnx import control
from archsim.workloads.importers.onnx.file import type_name
from archsim.workloads.importers.onnx.folding import can_fold
from archsim.workloads.importers.onnx.nodes import FileNode
from archsim.workloads.operators.unknown import Unknown

MISSING = "is not supported"
_DATA_INPUTS = {"Shape": 0, "Size": 0, "CastLike": 1}
"""For operators that read only the shape or the type of their last input: how many inputs come before it."""


def stand_ins(
    node: FileNode,
    operands: Sequence[Value | None],
    declared: Mapping[str, onnx.TypeProto],
    compose: Composer,
    error: UnsupportedError,
) -> list[Value]:
    """Its results as Unknown nodes. If their types cannot be inferred, nor are declared, the error stands."""
    inferred, made = node.inferred_types(operands) or {}, list[Value]()
    cause = "" if str(error) == MISSING else str(error)
    try:
        inputs = [compose.plain(each) for each in operands if each] or [compose.plain(real(0))]
        for name in node.proto.output:
            if not name:
                made.append(real(0))  # nothing can read it
                continue
            shape, dtype = _fixed(inferred.get(name), None if node.owner else declared.get(name))
            is_further = any(isinstance(each, Activation) for each in made)
            operator = Unknown(node.title, shape or (1,), held_as(dtype), cause, is_further)
            tensor = compose.builder.node(operator, compose.builder.fresh(name), inputs, node.label)
            made.append(Activation(tensor, shape, dtype))
    except (UnsupportedError, LookupError):
        raise error from None
    return made


def _fixed(*candidates: onnx.TypeProto | None) -> tuple[Shape, str]:
    """The first that is a tensor with a size for every axis."""
    for each in filter(None, candidates):
        shape = tuple(dimension.dim_value for dimension in each.tensor_type.shape.dim)
        if each.tensor_type.HasField("shape") and all(size > 0 for size in shape):
            return shape, type_name(each.tensor_type.elem_type)
    raise LookupError


def missing_nodes(nodes: Sequence[FileNode], stored: set[str]) -> list[FileNode]:
    """Those whose operator is lacking in every form, and which cannot be computed from constants either."""
    constants, missing = set(stored), []
    for node in nodes:
        data = filter(None, node.proto.input[: _DATA_INPUTS.get(node.op)])
        if constants.issuperset(data) and can_fold(node):
            constants.update(node.proto.output)
        elif not (node.converter or node.has_definition or control.handles(node, ())):
            missing.append(node)
    return missing
