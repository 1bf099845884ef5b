"""Counts a model's learned values."""

from archsim.workloads.graph import Graph, Node
from archsim.workloads.operators.attention import Attention
from archsim.workloads.operators.elementwise import Table
from archsim.workloads.operators.layout import Gather
from archsim.workloads.operators.products import Weighted
from archsim.workloads.operators.rotary import Rope


def parameter_count(graph: Graph) -> int:
    """For a model that does not state it: its constants, each once, without those that no training made."""
    names = {name for node in graph.nodes for name in _perhaps_learned(graph, node)}
    tensors = (graph.tensors[name] for name in names)
    return sum(each.size for each in tensors if each.is_constant and each.is_learned and not each.is_zero)


def _perhaps_learned(graph: Graph, node: Node) -> list[str]:
    """Not indices, look-up tables, angles, masks or lone factors."""
    match node.operator:
        case Weighted():
            return list(node.inputs)
        case Gather() | Table() | Rope():
            return [node.inputs[0]]
        case Attention():
            return []
    return [each.name for each in graph.operands(node) if each.size > 1]
