"""Spreads a batch over cores, which all run the same programs."""

from math import ceil

from archsim.errors import InputError
from archsim.workloads.graph import Graph, Node
from archsim.workloads.operators.layout import Pad, Slice, Transpose


def share_of_each(graph: Graph, cores: int) -> tuple[Graph, int]:
    """The graph for one core's share of the batch, and how many cores get one. A last, smaller share is padded."""
    batch, *others = {graph.tensors[name].shape[0] for name in (*graph.inputs, *graph.outputs)}
    if cores == 1 or batch == 1 or others or any(_mixes_items(graph, node) for node in graph.nodes):
        return graph, 1
    from archsim.workloads.resize import resized

    items = ceil(batch / cores)
    try:
        share = resized(graph, items, None)
    except InputError:  # a constant has the batch built in
        return graph, 1
    is_whole = all(share.tensors[name].shape == (items, *graph.tensors[name].shape[1:]) for name in graph.outputs)
    return (share, ceil(batch / items)) if is_whole else (graph, 1)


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
