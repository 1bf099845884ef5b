"""Finds the operators that an exported model spells out, so that it compiles as a built-in does.

Each pass is a rule that looks back from one node, by structure alone. What no rule fits stays as it is.
"""

from archsim.workloads.graph import Graph
from archsim.workloads.operators.conversions import Dequantize, Quantize
from archsim.workloads.recognition import activations, attention, heads, moves, norms, rope
from archsim.workloads.recognition.rewriting import rewritten, without_repeats

_RULES = (
    moves.slice_of_part,
    activations.activation,
    norms.unit_norm,
    norms.norm,
    moves.slice_before_norm,
    rope.rope,
    attention.attention,
    heads.plainest_attention,
    moves.one_transpose,
)


def recognised(graph: Graph) -> Graph:
    """A model that brings its own integers keeps its nodes, since its scales belong to their tensors."""
    rounds = any(isinstance(node.operator, Quantize | Dequantize) for node in graph.nodes)
    if rounds or not graph.is_float or any(each.quantisation for each in graph.tensors.values()):
        return graph
    graph = without_repeats(graph)
    for rule in _RULES:
        graph = rewritten(graph, rule)
    return moves.with_outputs_early(without_repeats(graph))
