"""What a node asks of a plain processor, for the machines that leave some nodes to one."""

from dataclasses import replace
from math import prod
from typing import NamedTuple

from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Graph, Node, Tensor, macs
from archsim.workloads.operators.attention import Attention
from archsim.workloads.operators.experts import Experts
from archsim.workloads.operators.functions import Function
from archsim.workloads.operators.integer_norms import LayerNorm, Softmax, TfliteSoftmax
from archsim.workloads.operators.layout import Reshape, Transpose
from archsim.workloads.operators.norm import Norm
from archsim.workloads.operators.rotary import Rope

SOFTMAX_PASSES = 3
"""For the maximum, the exponentials with their sum, and the division."""
_FUNCTION_PASSES = {"softmax": SOFTMAX_PASSES, "log_softmax": SOFTMAX_PASSES, "rms_norm": 2, "layer_norm": 3}


class HostWork(NamedTuple):
    read_bytes: int
    written_bytes: int
    macs: int = 0
    values: int = 0
    """Those that its loops read, apart from the factors of products. Each pass over a value counts."""


def is_view(graph: Graph, node: Node) -> bool:
    """Whether it leaves every value where it lies."""
    if not isinstance(node.operator, Transpose):
        return isinstance(node.operator, Reshape)
    shape = graph.tensors[node.inputs[0]].shape
    moved = [axis for axis in node.operator.perms if shape[axis] > 1]
    return moved == sorted(moved)


def host_work(graph: Graph, node: Node, values: DType, cache: DType) -> HostWork:
    """The host keeps keys and values as `cache`, and all else as `values`."""

    def stored(tensor: Tensor) -> Tensor:
        return replace(tensor, dtype=values, quantisation=None)

    operator, result = node.operator, graph.tensors[node.output]
    operands = [stored(tensor) for tensor in graph.operands(node)]
    if isinstance(operator, Attention):
        sizes = operator.sizes(operands)
        of_a_position = cache.nbytes(sizes.batch * sizes.kv_heads * (sizes.size + sizes.value_size))
        read = operands[0].nbytes + sizes.positions * of_a_position
        written = stored(result).nbytes + (sizes.keys * of_a_position if operator.causal else 0)
        return HostWork(read, written, macs(graph, node), score_passes(node) * prod(sizes.scores))
    read, written = operator.traffic(operands, stored(result))
    if own_macs := macs(graph, node):
        return HostWork(read, written, own_macs)
    return HostWork(read, written, values=_values_read(node, operands, result))


def score_passes(node: Node) -> int:
    """Of an Attention, between its two products."""
    assert isinstance(node.operator, Attention)
    has_mask = len(node.inputs) % 2 == 0
    return SOFTMAX_PASSES + has_mask + (node.operator.soft_cap is not None)


def _values_read(node: Node, operands: list[Tensor], result: Tensor) -> int:
    match node.operator:
        case Norm(centred=centred):
            return (1 + centred + len(operands)) * result.size
        case Rope():
            return len(operands) * result.size
        case Function(name=name):
            return _FUNCTION_PASSES.get(name, 1) * result.size
        case Softmax() | TfliteSoftmax() | LayerNorm():
            return SOFTMAX_PASSES * result.size
    return max(node.operator.operations(operands, result) - result.size, result.size)


def routing_notes(graph: Graph) -> list[str]:
    """Says which routing a mixture of experts is timed with."""
    operators = (node.operator for node in graph.nodes)
    seeds = {each.seed for each in operators if isinstance(each, Experts) and each.routing is None}
    return [f"the experts follow a seeded routing (seed {seed}): even, and alike in all layers" for seed in seeds]
