"""Spreads a batch over cores, which all run the same programs."""

from math import ceil

from archsim.errors import InputError
from archsim.workloads.graph import Graph, Node
from archsim.workloads.resize import resized


def part_for_each(graph: Graph, cores: int) -> tuple[Graph, int]:
    """The graph for one core's part of the batch, and how many cores get one. A last, smaller part is padded."""
    firsts = {graph.tensors[name].shape[0] for name in (*graph.inputs, *graph.outputs)}
    if cores == 1 or len(firsts) > 1 or firsts == {1} or any(_mixes_items(graph, node) for node in graph.nodes):
        return graph, 1
    each = ceil((batch := firsts.pop()) / cores)
    try:
        part = resized(graph, each, None)
    except InputError:  # a constant has the batch built in
        return graph, 1
    is_whole = all(part.tensors[name].shape == (each, *graph.tensors[name].shape[1:]) for name in graph.outputs)
    return (part, ceil(batch / each)) if is_whole else (graph, 1)


def _mixes_items(graph: Graph, node: Node) -> bool:
    first, attrs = graph.tensors[node.inputs[0]], node.attrs
    if first.is_constant:
        return False
    along_first_axis = (
        len(first.shape) == 1,
        attrs.get("perms", [0])[0] != 0,
        attrs.get("axis", 1) % len(first.shape) == 0,
        node.op == "slice" and list(attrs["ranges"][0]) != [0, first.shape[0], 1],
        node.op == "pad" and graph.tensors[node.output].shape[0] != first.shape[0],
    )
    return any(along_first_axis)
