"""Rotary position embedding: x * cos + partners(x) * sin, where each pair (a, b) has the partners (-b, a)."""

from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Node
from archsim.workloads.operators.elementwise import Add, Mul
from archsim.workloads.operators.layout import Concat, Slice
from archsim.workloads.operators.rotary import Rope
from archsim.workloads.recognition.rewriting import Rewrite


def rope(into: Rewrite, node: Node) -> str | None:
    if into.tensors[node.output].dtype is not DType.FLOAT32:
        return None
    shape = into.shape(node.output)
    for own, from_partners in into.pairs(node.output, Add):
        for x, cos in into.pairs(own, Mul):
            for partners, sin in into.pairs(from_partners, Mul):
                fits = into.shape(x) == into.shape(partners) == shape and into.shape(cos) == into.shape(sin)
                if fits and into.shape(cos)[-1] == shape[-1] and (operator := _pairing(into, x, partners)):
                    return into.derive(operator, node.name, [x, cos, sin])
    return None


def _pairing(into: Rewrite, x: str, partners: str) -> Rope | None:
    """The Rope whose partners these are."""
    joined, width = into.graph.writer.get(into.unshaped(partners)), into.shape(x)[-1]
    if not (joined and isinstance(joined.operator, Concat) and len(joined.inputs) == 2) or width % 2:
        return None
    negated, shape = into.with_scalar(into.unshaped(joined.inputs[0])), into.shape(joined.output)
    if not negated or negated[1] != -1 or joined.operator.axis % len(shape) != len(shape) - 1:
        return None
    found = _columns(into, joined.inputs[1], x), _columns(into, negated[0], x)
    if shape[-1] == width and found == (range(width // 2), range(width // 2, width)):
        return Rope()
    if shape[-1] == 2 and found == (range(0, width, 2), range(1, width, 2)):
        return Rope(interleaved=True)
    return None


def _columns(into: Rewrite, name: str, x: str) -> range | None:
    """Those of x that the tensor is."""
    node = into.graph.writer.get(into.unshaped(name))
    if not (node and isinstance(node.operator, Slice) and node.inputs[0] == x):
        return None
    *rows, columns = (range(*each) for each in node.operator.ranges)
    return columns if rows == list(map(range, into.shape(x)[:-1])) else None
