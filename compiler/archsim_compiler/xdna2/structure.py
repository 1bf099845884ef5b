"""The questions that both lowerings ask of a graph. The answers follow from its operators and wiring alone."""

from archsim.workloads.graph import Graph, Node, Operator
from archsim.workloads.operators.attention import Attention
from archsim.workloads.operators.conversions import Dequantize, FlipSign, Quantize, Rescale
from archsim.workloads.operators.elementwise import Add, Clamp, Mul, Table
from archsim.workloads.operators.functions import Function
from archsim.workloads.operators.integer_norms import LayerNorm, Softmax, TfliteSoftmax
from archsim.workloads.operators.layout import Concat, Reshape, Slice
from archsim.workloads.operators.norm import Norm
from archsim.workloads.operators.products import FullyConnected
from archsim_compiler.hosting import is_view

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


def is_decode_step(graph: Graph) -> bool:
    """Whether it extends a cache, or attends causally and only ever from one token."""
    queries = {graph.tensors[node.output].shape[2] for node in graph.nodes if isinstance(node.operator, Attention)}
    return bool(graph.state or (queries == {1} and _causal_attentions(graph)))


def batch_of(graph: Graph) -> int:
    return graph.tensors[graph.outputs[0]].shape[0]


def head_of(graph: Graph) -> Node | None:
    """A language model's last product, if it has a row for each request. A soft cap may follow it."""
    node = graph.writer.get(graph.outputs[0]) if graph.state or _causal_attentions(graph) else None
    while node and not isinstance(node.operator, FullyConnected):
        first, *others = [each.name for each in graph.operands(node) if not each.is_constant] or [""]
        node = None if others else graph.writer.get(first)
    if not node:
        return None
    result = graph.tensors[node.output]
    return node if graph.state or result.size == result.shape[-1] * batch_of(graph) else None


def _causal_attentions(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if isinstance(node.operator, Attention) and node.operator.causal]


def stored_as(graph: Graph, name: str) -> str:
    """The tensor of which this one is a view."""
    while name in graph.writer and is_view(graph, graph.writer[name]):
        name = graph.writer[name].inputs[0]
    return name


def function_of(node: Node | None) -> str:
    """The name of the softmax, norm or activation that the node computes, or else an empty one."""
    if node is None:
        return ""
    if isinstance(node.operator, Function):
        return node.operator.name
    if isinstance(node.operator, Norm):
        return "layer_norm" if node.operator.centred else "rms_norm"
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
