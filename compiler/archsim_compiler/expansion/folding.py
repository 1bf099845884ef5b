"""Turns the nodes that read only constants into constants, whose values are still made on first use."""

from collections.abc import Sequence
from dataclasses import replace

from archsim.workloads.graph import Graph, Node, Tensor
from archsim.workloads.operators.conversions import Cast, Unpack
from archsim.workloads.operators.products import Conv2d, DepthwiseConv2d, FullyConnected, Matmul, Weighted
from archsim_compiler.conversions import Converted


def fold_constants(graph: Graph) -> Graph:
    """Weights that the array widens as it loads them keep their Unpack or Cast, so that only the narrow bytes move."""
    tensors, nodes = dict(graph.tensors), []
    # A node that stays, as weights or as an output, has a folded twin for the readers that cannot use it.
    twins: dict[str, str] = {}
    for node in graph.nodes:
        inputs = tuple(
            twins[name] if name in twins and not _widens_on_load(graph, name, node, position) else name
            for position, name in enumerate(node.inputs)
        )
        known = [tensors[twins.get(name, name)] for name in node.inputs]
        if not all(tensor.is_constant for tensor in known):
            nodes.append(node._replace(inputs=inputs))
            continue
        folded = as_constant(node, known, tensors[node.output])
        is_weights = any(_widens_on_load(graph, node.output, reader, 1) for reader in graph.readers[node.output])
        if is_weights or node.output in graph.outputs:
            nodes.append(node._replace(inputs=inputs))
            folded = replace(folded, name=_unused_name(f"{node.output}.folded", tensors))
            twins[node.output] = folded.name
        tensors[folded.name] = folded
    return replace(graph, tensors=tensors, nodes=tuple(nodes))


def as_constant(node: Node, operands: Sequence[Tensor], result: Tensor) -> Tensor:
    if isinstance(cast := node.operator, Cast):
        return replace(result, make_value=Converted(operands[0], lambda values: cast.reference([values])))
    return replace(result, make_value=lambda: node.operator.reference([tensor.value for tensor in operands]))


def _unused_name(name: str, tensors: dict[str, Tensor]) -> str:
    while name in tensors:
        name += "'"
    return name


def _widens_on_load(graph: Graph, name: str, reader: Node, position: int) -> bool:
    """Whether the reader has this tensor as its second factor, and can take it in the form that it is made from."""
    if not (isinstance(reader.operator, Weighted | Matmul) and position == 1 and reader.inputs[1] == name):
        return False
    writer = graph.writer[name]
    match writer.operator:
        case Unpack():
            return isinstance(reader.operator, Conv2d | FullyConnected)
        case Cast():
            weights = graph.tensors[name]
            is_for_dwu = isinstance(reader.operator, DepthwiseConv2d) and weights.shape[-1] == 1
            return not is_for_dwu and graph.tensors[writer.inputs[0]].dtype.bits < weights.dtype.bits
    return False
