"""Rewrites of the float graph that come first. They keep its tensors' names, and so their calibrated ranges."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Graph, Node, Operator, Tensor, TensorType
from archsim.workloads.operators.elementwise import Add, Affine, Arithmetic, Clamp, Mul, Sub
from archsim.workloads.operators.functions import Function
from archsim_compiler.passes import drop_unused

ROW_FUNCTIONS = ("softmax", "log_softmax", "rms_norm", "layer_norm")


def fold_constants(graph: Graph) -> Graph:
    """A float tensor that is made from constants alone becomes one. It is still built only on first use."""
    tensors, nodes = dict(graph.tensors), []
    for node in graph.nodes:
        operands, result = [tensors[name] for name in node.inputs], tensors[node.output]
        is_inner_float = result.dtype is DType.FLOAT32 and node.output not in graph.outputs
        if is_inner_float and all(each.is_constant for each in operands):
            tensors[node.output] = replace(result, make_value=partial(_result, node.operator, operands))
        else:
            nodes.append(node)
    return replace(graph, tensors=tensors, nodes=tuple(nodes))


def _result(operator: Operator, operands: Sequence[Tensor]) -> np.ndarray:
    return operator.reference([each.value for each in operands])


@dataclass(frozen=True, eq=False)
class Curve(Operator):
    """Nodes that together are one function of each element of `source`, such as x * sigmoid(x)."""

    kind = "curve"

    source: str
    nodes: tuple[Node, ...]
    tensors: Mapping[str, Tensor]

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        return TensorType(inputs[0].shape, DType.FLOAT32)

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        values = {self.source: inputs[0]}
        for node in self.nodes:
            operands = [values[name] if name in values else self.tensors[name].value.ravel() for name in node.inputs]
            values[node.output] = node.operator.reference(operands)
        return values[self.nodes[-1].output]


def gather_curves(graph: Graph) -> Graph:
    """Each longest run of nodes that is a curve, and more than a straight line with a clamp, becomes one node."""
    curves: dict[str, Curve] = {}
    nodes = []
    for node in graph.nodes:
        variables = [each.name for each in graph.operands(node) if not (each.is_constant and each.size == 1)]
        sources = {curves[name].source if name in curves else name for name in variables}
        starts_with_clamp = isinstance(node.operator, Clamp) and node.inputs[0] not in curves  # the layer before has it
        if len(sources) == 1 and _is_pointwise(graph, node) and not starts_with_clamp:
            earlier = {each.output: each for name in variables if name in curves for each in curves[name].nodes}
            curve = Curve(sources.pop(), (*earlier.values(), node), graph.tensors)
            if graph.tensors[curve.source].shape == graph.tensors[node.output].shape:
                curves[node.output] = curve
                if any(_bends(graph, each) for each in curve.nodes):
                    node = Node(curve, node.name, (curve.source,), node.output)
        nodes.append(node)
    return drop_unused(replace(graph, nodes=tuple(nodes)))


def _is_pointwise(graph: Graph, node: Node) -> bool:
    if isinstance(node.operator, Function):
        return node.operator.name not in ROW_FUNCTIONS
    is_float = graph.tensors[node.output].dtype is DType.FLOAT32
    return is_float and isinstance(node.operator, Arithmetic | Affine | Clamp)


def _bends(graph: Graph, node: Node) -> bool:
    if isinstance(node.operator, Add | Sub | Mul):
        return not any(each.is_constant for each in graph.operands(node))
    return not isinstance(node.operator, Affine | Clamp)
