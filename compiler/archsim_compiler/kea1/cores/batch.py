"""Spreads a batch over cores, which all run the same programs."""

from math import ceil

from archsim.errors import InputError
from archsim.workloads.graph import Graph, Node
from archsim.workloads.operators.elementwise import Arithmetic
from archsim.workloads.operators.layout import Concat, Gather, Pad, Slice, Transpose
from archsim.workloads.operators.products import Matmul


def share_of_each(graph: Graph, cores: int) -> tuple[Graph, int]:
    """The graph for one core's share of the batch, and how many cores get one. A last, smaller share is padded."""
    batch, *others = {graph.tensors[name].shape[0] for name in (*graph.inputs, *graph.outputs)}
    if cores == 1 or batch == 1 or others or any(_mixes_items(graph, node) for node in graph.nodes):
        return graph, 1
    from archsim.workloads.resize import resized

    varying = set(graph.inputs)  # weights that are unpacked or widened by a node do not vary
    for node in graph.nodes:
        if not varying.isdisjoint(node.inputs):
            if _moves_an_operands_batch(graph, node, varying):
                return graph, 1
            varying.add(node.output)
    items = ceil(batch / cores)
    try:
        share = resized(graph, items, None)
    except InputError:  # a constant has the batch built in
        return graph, 1
    is_whole = all(share.tensors[name].shape == (items, *graph.tensors[name].shape[1:]) for name in graph.outputs)
    return (share, ceil(batch / items)) if is_whole else (graph, 1)


def _moves_an_operands_batch(graph: Graph, node: Node, varying: set[str]) -> bool:
    """Whether the first axis of an operand that varies with the inputs is not the first axis of the result."""
    first, *others = operands = graph.operands(node)
    rank = len(graph.tensors[node.output].shape)
    match node.operator:
        case Arithmetic():  # broadcasting aligns the last axes
            return any(len(tensor.shape) < rank for tensor in operands if tensor.name in varying)
        case Gather(axis=axis):
            return others[0].name in varying and axis % len(first.shape) > 0
        case Concat() | Matmul():
            return False
    return any(tensor.name in varying for tensor in others)  # weights, biases and tables serve all items


def _mixes_items(graph: Graph, node: Node) -> bool:
    """Whether it works along the first axis, which is the batch."""
    first = graph.tensors[node.inputs[0]]
    if first.is_constant:
        return False
    if len(first.shape) == 1:
        return True
    match node.operator:
        case Transpose(perms=perms):
            return perms[0] != 0
        case Slice(ranges=ranges):
            return ranges[0] != (0, first.shape[0], 1)
        case Pad():
            return graph.tensors[node.output].shape[0] != first.shape[0]
    return getattr(node.operator, "axis", 1) % len(first.shape) == 0
