"""Moves that undo one another."""

from dataclasses import replace

from archsim.workloads.graph import Graph, Node
from archsim.workloads.importers.common import sliced, transposed
from archsim.workloads.operators.layout import Concat, Reshape, Slice, Transpose
from archsim.workloads.operators.norm import Norm
from archsim.workloads.recognition.rewriting import Rewrite


def one_transpose(into: Rewrite, node: Node) -> str | None:
    """For a run of transposes."""
    if not (isinstance(node.operator, Transpose) and into.made_by(node.inputs[0], Transpose)):
        return None
    source, order = node.inputs[0], list(node.operator.perms)
    while (earlier := into.graph.writer.get(source)) and isinstance(earlier.operator, Transpose):
        source, order = earlier.inputs[0], [earlier.operator.perms[axis] for axis in order]
    return transposed(into, source, order, node.name)


def slice_of_part(into: Rewrite, node: Node) -> str | None:
    """A slice that lies within one part of a concatenation reads that part, as when a cache gives its newest row."""
    if not isinstance(node.operator, Slice):
        return None
    source, kept = node.inputs[0], [range(*each) for each in node.operator.ranges]
    while (earlier := into.graph.writer.get(source)) and isinstance(earlier.operator, Slice):
        outer = [range(*each) for each in earlier.operator.ranges]
        source, kept = earlier.inputs[0], [whole[_as_slice(own)] for whole, own in zip(outer, kept, strict=True)]
    if not (earlier and isinstance(earlier.operator, Concat)):
        return None
    axis, start = earlier.operator.axis, 0
    for part in earlier.inputs:
        own, size = kept[axis], into.shape(part)[axis]
        if start <= min(own[0], own[-1]) and max(own[0], own[-1]) < start + size and not into.tensors[part].is_constant:
            kept[axis] = range(own.start - start, own.stop - start, own.step)
            if kept == list(map(range, into.shape(part))):
                return part
            return sliced(into, part, dict(enumerate(map(_as_slice, kept))), node.name)
        start += size
    return None


def slice_before_norm(into: Rewrite, node: Node) -> str | None:
    """Rows that are dropped need no norm, as when only the last token's logits are wanted."""
    norm = into.made_by(node.inputs[0], Norm)
    if not (isinstance(node.operator, Slice) and norm and into.graph.sole_reader(norm.output)):
        return None
    if range(*node.operator.ranges[-1]) != range(into.shape(norm.output)[-1]):
        return None
    rows = into.derive(node.operator, node.name, norm.inputs[:1])
    made = into.derive(norm.operator, norm.name, [rows, *norm.inputs[1:]])
    return into.derive(Reshape(into.shape(made)), node.name, [made])  # so that the norm keeps its name


def with_outputs_early(graph: Graph) -> Graph:
    """Moves that only shape an output go straight after their source.

    A model hands over each block's cache at its very end, and its blocks would then not be alike.
    """
    shaping: set[str] = set()
    for node in reversed(graph.nodes):
        is_for_outputs = all(reader.output in shaping for reader in graph.readers[node.output])
        if is_for_outputs and isinstance(node.operator, Reshape | Transpose | Slice):
            shaping.add(node.output)
    places: dict[str, int] = {}
    for place, node in enumerate(graph.nodes):
        places[node.output] = places.get(node.inputs[0], place) if node.output in shaping else place
    return replace(graph, nodes=tuple(sorted(graph.nodes, key=lambda node: places[node.output])))


def _as_slice(kept: range) -> slice:
    return slice(kept.start, kept.stop if kept.stop >= 0 else None, kept.step)
