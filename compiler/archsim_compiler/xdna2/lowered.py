"""What both lowerings build, and the questions that both ask of a graph."""

from dataclasses import dataclass, field

from archsim.isa.xdna2 import Dispatch
from archsim.isa.xdna2_ops import Kind, Op
from archsim.plan import Layer
from archsim.workloads.graph import Graph, Node, Operator, macs
from archsim.workloads.operators.conversions import Dequantize, FlipSign, Quantize, Rescale
from archsim.workloads.operators.elementwise import Add, Clamp, Mul, Table
from archsim.workloads.operators.functions import Function
from archsim.workloads.operators.integer_norms import LayerNorm, Softmax, TfliteSoftmax
from archsim.workloads.operators.layout import Concat, Reshape, Slice

VIEWS = (Reshape, Slice, Concat)
CONVERSIONS = (Rescale, Clamp, Quantize, Dequantize, FlipSign)
"""What an integer model has between its layers. The array works in bf16, so they fall away."""
NORMS = ("layer_norm", "rms_norm")

_INTEGER_FUNCTIONS: dict[type[Operator], str] = {
    Softmax: "softmax",
    TfliteSoftmax: "softmax",
    LayerNorm: "layer_norm",
    Table: "table",
}


@dataclass
class Lowered:
    graph: Graph
    dispatches: list[Dispatch] = field(default_factory=list)
    layers: dict[str, Layer] = field(default_factory=dict)
    on_host: list[str] = field(default_factory=list)

    def op(self, node: Node, kind: Kind, **keys: object) -> Op:
        """An op of the node's layer. The layer's family is the kind of its first op."""
        self.layers.setdefault(node.output, Layer(node.output, kind, macs(self.graph, node)))
        return Op.model_validate({"kind": kind, "name": node.output, **keys})


def function_of(node: Node | None) -> str:
    """The name of the softmax, norm or activation that the node computes, or else an empty one."""
    if node is None:
        return ""
    if isinstance(node.operator, Function):
        return node.operator.name
    return _INTEGER_FUNCTIONS.get(type(node.operator), "")


def is_activation(node: Node | None) -> bool:
    return function_of(node) not in ("", "softmax", *NORMS)


def has_bias(graph: Graph, node: Node) -> bool:
    return not graph.tensors[node.inputs[2]].is_zero


def is_gain_or_shift(graph: Graph, node: Node) -> bool:
    return isinstance(node.operator, Mul | Add) and any(tensor.is_constant for tensor in graph.operands(node))


def source(graph: Graph, name: str, *, through_gains: bool = False) -> Node | None:
    """The node that makes a tensor, looking through views and conversions, and if asked through gains and shifts."""
    node = graph.writer.get(name)
    while node:
        if not (isinstance(node.operator, VIEWS + CONVERSIONS) or (through_gains and is_gain_or_shift(graph, node))):
            return node
        node = next((graph.writer[each] for each in node.inputs if each in graph.writer), None)
    return None
