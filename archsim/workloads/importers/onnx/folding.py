"""Computes a node whose inputs are all constants, with the meaning that it has at the model's opset."""

import warnings
from collections.abc import Sequence

import numpy as np
from onnx import AttributeProto, defs

from archsim.workloads.builder import GraphBuilder
from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.onnx.composer import Composer
from archsim.workloads.importers.onnx.nodes import FileNode
from archsim.workloads.importers.onnx.values import Constant, Value, offset_of
from archsim.workloads.operators import evaluate

_RANDOM = ("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
_ALWAYS_CONVERTED = (
    *("Constant", "Shape", "Size", "Dropout", "DequantizeLinear"),
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"),
)
"""Their converters take constants of any type, and keep the scales of quantised weights."""
_EVALUATED_FIRST = ("Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Cast", "CastLike", "QuantizeLinear")
"""Shapes and stored weights are worked out with these, so their last bit matters."""
_MEANING_SINCE = {"RoiAlign": 16, "GroupNormalization": 21, "PRelu": 7}
"""The opsets at which an operator changed, although its inputs and defaults do not show it."""


def can_fold(node: FileNode) -> bool:
    """Given that its inputs are constants."""
    has_subgraph = any(each.type in (AttributeProto.GRAPH, AttributeProto.GRAPHS) for each in node.proto.attribute)
    return bool(node.converter or (node.schema and not node.domain and not has_subgraph and node.op not in _RANDOM))


def fold(node: FileNode, inputs: Sequence[Value | None]) -> list[Value]:
    """An operator means the same for constants as for activations, so its converter has the first say.

    onnx's evaluator does the rest: other operators, and the forms and element types that a converter refuses.
    """
    evaluator_fits = node.op not in _ALWAYS_CONVERTED and _evaluator_knows_opset(node)
    if node.converter and not (evaluator_fits and node.op in _EVALUATED_FIRST):
        try:
            return _converted(node, inputs)
        except UnsupportedError:
            if not evaluator_fits:
                raise
    if not evaluator_fits:
        raise UnsupportedError(f"is not supported in the form that it has at opset {node.opset}")
    return _evaluated(node, inputs)


def _converted(node: FileNode, inputs: Sequence[Value | None]) -> list[Value]:
    compose = Composer(GraphBuilder(str(node)))

    def computed(value: Value) -> Constant:
        if isinstance(value, Constant):
            return value
        if value.dtype in ("float64", "int64") and node.op not in _ALWAYS_CONVERTED and _evaluator_knows_opset(node):
            raise UnsupportedError(f"would lose the precision of {value.dtype}")
        tensor = compose.plain(value)
        held = evaluate(compose.builder.finish([tensor]), {})[tensor]
        array = held.astype(np.int16) + offset_of(value.dtype) if offset_of(value.dtype) else held
        return Constant(array.astype(value.dtype).reshape(value.shape))

    return [computed(value) for value in node.convert(inputs, compose)]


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


def _evaluated(node: FileNode, inputs: Sequence[Value | None]) -> list[Value]:
    from onnx.reference import ReferenceEvaluator

    # The evaluator's older QuantizeLinear lacks a scale for each channel. The newer one only adds to it.
    opset = max(node.opset, 19) if node.op == "QuantizeLinear" else node.opset
    arrays = {
        name: each.array for name, each in zip(node.proto.input, inputs, strict=True) if isinstance(each, Constant)
    }
    try:
        with warnings.catch_warnings(action="ignore"):
            results = ReferenceEvaluator(node.proto, opsets={"": opset}).run(None, arrays)
    except Exception as error:  # it fails in many ways, on valid nodes too
        raise ValueError(f"onnx cannot compute it from its constants: {error}") from None
    if not all(isinstance(each, np.ndarray | np.generic) for each in results):
        raise UnsupportedError("gives a sequence or an optional, which is not supported")
    return [Constant(np.asarray(each)) for each in results]
