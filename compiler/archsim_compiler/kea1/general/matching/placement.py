"""Lets a tensor be written straight where a later concatenation, padding, transpose or output needs it."""

from collections.abc import Sequence

import numpy as np

from archsim.workloads.graph import Graph, Node
from archsim.workloads.operators.layout import Concat, Gather, Pad, Reshape, Slice, Transpose
from archsim_compiler.kea1.general.views import Array, View


def dense(graph: Graph, name: str, is_end: bool = False) -> View:
    tensor = graph.tensors[name]
    return Array(name, tensor.shape, tensor.dtype, tensor if tensor.is_constant else None, is_end).whole()


def viewed(node: Node, source: View) -> View | None:
    """The result of a layout operator, where it is a view of its input."""
    match node.operator:
        case Reshape(new_shape=shape):
            return source.reshaped(shape)
        case Transpose(perms=perms):
            return source.transposed(perms)
        case Slice(ranges=ranges):
            return source.sliced([range(*each) for each in ranges])
    return None


def parts_of(graph: Graph, node: Node, whole: View) -> list[tuple[str, View]]:
    """The tensors that a Concat or a Pad is made from, and where each lies in its result."""
    if isinstance(node.operator, Pad):
        sides = zip(node.operator.padding, graph.operands(node)[0].shape, strict=True)
        return [(node.inputs[0], whole.sliced([range(before, before + size) for (before, _), size in sides]))]
    assert isinstance(node.operator, Concat)
    axis, start, parts = node.operator.axis % len(whole.shape), 0, []
    for name in _rejoined(graph, node.inputs, axis):
        size = graph.tensors[name].shape[axis]
        parts.append((name, whole.along(axis, range(start, start + size))))
        start += size
    return parts


def _rejoined(graph: Graph, names: Sequence[str], axis: int) -> list[str]:
    """Slices that together are a whole tensor, in order, count as that tensor."""
    joined, at = [], 0
    while at < len(names):
        source, count = _whole_from(graph, names[at:], axis)
        joined.append(source)
        at += count
    return joined


def _whole_from(graph: Graph, names: Sequence[str], axis: int) -> tuple[str, int]:
    """The tensor that the first few of `names` make up, and how many they are."""
    source, reached = None, 0
    for count, name in enumerate(names, 1):
        writer = graph.writer.get(name)
        if not (writer and isinstance(writer.operator, Slice)) or source not in (None, writer.inputs[0]):
            break
        source = writer.inputs[0]
        shape, size = graph.tensors[source].shape, graph.tensors[name].shape[axis]
        wanted = [range(reached, reached + size) if each == axis else range(shape[each]) for each in range(len(shape))]
        if [range(*each) for each in writer.operator.ranges] != wanted:
            break
        reached += size
        if reached == shape[axis]:
            return source, count
    return names[0], 1


def place(graph: Graph, outputs: dict[str, View]) -> dict[str, View]:
    """Where some tensors are to be written. The walk goes backwards, from what assembles them."""
    placed: dict[str, View] = {}

    def offer(name: str, view: View | None) -> None:
        writer = graph.writer.get(name)
        if view is None or writer is None or name in placed or isinstance(writer.operator, Gather):
            return
        if view.array.is_end and len(graph.readers[name]) + (name in outputs) > 1:
            return  # its other readers would have to fetch it from DRAM
        if view.has_dense_rows or isinstance(writer.operator, Reshape | Transpose):
            placed[name] = view

    for name, view in outputs.items():
        offer(name, view)
    stuck = _reshapes_that_copy(graph)
    for node in reversed(graph.nodes):
        operator, source = node.operator, graph.operands(node)[0]
        if node.output not in placed and (isinstance(operator, Concat | Pad) or node.output in stuck):
            placed[node.output] = dense(graph, node.output)
        if node.output not in placed:
            continue
        view = placed[node.output]
        if isinstance(operator, Concat | Pad):
            for name, part in parts_of(graph, node, view):
                offer(name, part)
        elif isinstance(operator, Reshape):
            offer(source.name, view.reshaped(source.shape))
        elif isinstance(operator, Transpose):
            offer(source.name, view.transposed(np.argsort(operator.perms).tolist()))
    return placed


def _reshapes_that_copy(graph: Graph) -> set[str]:
    """If every kernel wrote a dense array."""
    views: dict[str, View] = {}
    stuck = set()
    for node in graph.nodes:
        if isinstance(node.operator, Reshape | Transpose | Slice):
            if view := viewed(node, views.get(node.inputs[0]) or dense(graph, node.inputs[0])):
                views[node.output] = view
            else:
                stuck.add(node.output)
    return stuck
