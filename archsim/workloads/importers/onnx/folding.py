"""Computes a node whose inputs are all constants, with the meaning that it has at the model's opset."""

import warnings
from collections.abc import Sequence

import numpy as np
from onnx import AttributeProto, defs

from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.composing.composer import Composer
from archsim.workloads.importers.composing.values import FLOATS, Constant, Value, numpy_type
from archsim.workloads.importers.onnx.nodes import FileNode

_RANDOM = ("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
_NEVER_EVALUATED = (*_RANDOM, "LpPool")
"""The evaluator's LpPool differs from onnxruntime's in partial windows."""
_ALWAYS_CONVERTED = (
    *("Constant", "Shape", "Size", "Dropout", "DequantizeLinear", "QLinearConv", "MaxPool", "Resize"),
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"),  # these keep the scales of weights
)
_ALWAYS_EVALUATED = ("Add", "Sub", "Mul", "Div", "Mod", "Pow", "Sqrt", "Cast", "CastLike", "QuantizeLinear")
"""Shapes and stored weights are worked out with these, so their last bit matters."""
_MEANING_SINCE = {"RoiAlign": 16, "GroupNormalization": 21, "PRelu": 7}
"""The opsets at which an operator changed, although its inputs and defaults do not show it."""


def can_fold(node: FileNode) -> bool:
    """Given that its inputs are constants."""
    has_subgraph = any(each.type in (AttributeProto.GRAPH, AttributeProto.GRAPHS) for each in node.proto.attribute)
    is_standard = node.schema is not None and not node.domain
    return bool(node.converter) or (is_standard and not has_subgraph and node.op not in _NEVER_EVALUATED)


def fold(node: FileNode, inputs: Sequence[Value | None], compose: Composer) -> list[Value]:
    """A converter gives constants the same meaning as activations. onnx's evaluator does what converters cannot."""
    if not _suits_converter(node, inputs) and _evaluator_knows_opset(node):
        return _evaluated(node, inputs)
    if not node.converter:
        raise UnsupportedError(f"is not supported in the form that it has at opset {node.opset}")
    return node.convert(inputs, compose)


def _suits_converter(node: FileNode, inputs: Sequence[Value | None]) -> bool:
    """The Graph has no empty tensors, and computes in 32 bits."""
    if not node.converter or node.op in _ALWAYS_EVALUATED:
        return False
    if node.op in _ALWAYS_CONVERTED:
        return True
    operands = [each for each in inputs if each]
    return operands[0].dtype in ("float32", "float16", "bfloat16") and all(0 not in each.shape for each in operands)


def _evaluator_knows_opset(node: FileNode) -> bool:
    """The evaluator has most operators only in their newest form, and would run an old node as if it were new."""
    schema = node.schema
    if not schema or node.domain or schema.deprecated or node.opset < _MEANING_SINCE.get(node.op, 0):
        return False
    newest = defs.get_schema(node.op)
    same_inputs = [each.name for each in schema.inputs] == [each.name for each in newest.inputs[: len(schema.inputs)]]
    same_attributes = all(
        name in newest.attributes and newest.attributes[name].default_value == attribute.default_value
        for name, attribute in schema.attributes.items()
        if name != "consumed_inputs"
    )
    if same_inputs and same_attributes:
        return True
    from onnx.reference.ops import load_op

    return load_op("", node.op, node.opset) is not load_op("", node.op)


def _in_own_type(constant: Constant) -> np.ndarray:
    is_held_wider = constant.dtype in FLOATS and constant.array.dtype.name != constant.dtype
    return constant.array.astype(numpy_type(constant.dtype)) if is_held_wider else constant.array


def _evaluated(node: FileNode, inputs: Sequence[Value | None]) -> list[Value]:
    from onnx.reference import ReferenceEvaluator

    # The evaluator's older QuantizeLinear lacks a scale for each channel. The newer one only adds to it.
    opset = max(node.opset, 19) if node.op == "QuantizeLinear" else node.opset
    arrays = {
        name: _in_own_type(each)
        for name, each in zip(node.proto.input, inputs, strict=True)
        if isinstance(each, Constant)
    }
    try:
        with warnings.catch_warnings(action="ignore"):
            results = ReferenceEvaluator(node.proto, opsets={"": opset}).run(None, arrays)
    except Exception as error:  # it fails in many ways, on valid nodes too
        raise ValueError(f"onnx cannot compute it from its constants: {error!s:.60}") from None
    results = [result if name else np.empty(0) for name, result in zip(node.proto.output, results, strict=False)]
    if not all(isinstance(each, np.ndarray | np.generic) for each in results):
        raise UnsupportedError("gives a sequence or an optional, which is not supported")
    return [Constant(np.asarray(each)) for each in results]
