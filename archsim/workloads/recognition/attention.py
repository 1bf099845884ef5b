"""Attention that is spelt out as a product, a softmax and another product."""

from math import inf
from typing import NamedTuple

from archsim.workloads.graph import Node, Shape
from archsim.workloads.operators.attention import Attention
from archsim.workloads.operators.elementwise import Add, Clamp, Equal, Less, Select
from archsim.workloads.operators.functions import Function
from archsim.workloads.operators.products import Matmul
from archsim.workloads.operators.reductions import RowMax
from archsim.workloads.recognition.rewriting import Rewrite

_HIDDEN = -1e38
"""It is finite, so that no row of weights becomes NaN."""


class _Scores(NamedTuple):
    product: Node
    scale: float
    soft_cap: float | None
    mask: str | None
    shape: Shape
    """In which the mask is added."""


def attention(into: Rewrite, node: Node) -> str | None:
    if not isinstance(node.operator, Matmul):
        return None
    weights, values = _private(into, node.inputs[0]), node.inputs[1]
    unguarded = weights and _without_nan_guard(into, weights)
    softmax = weights and into.made_by(unguarded or weights, Function("softmax"))
    if not (softmax and (scores := _scores(into, softmax.inputs[0]))):
        return None
    groups, queries, keys = into.shape(node.inputs[0])
    if into.shape(scores.product.output) != (groups, queries, keys) or into.shape(softmax.output)[-1] != keys:
        return None
    if len(scores.shape) > 4 or (1, *scores.shape)[-2:] != (queries, keys) or (unguarded and not scores.mask):
        return None
    batch_and_heads = (1, 1, 1, *scores.shape)[-4:-2]
    operands = [
        into.in_shape(each, batch_and_heads + into.shape(each)[1:]) for each in (*scores.product.inputs, values)
    ]
    operator = Attention(scores.scale, soft_cap=scores.soft_cap)
    if not (unguarded and scores.mask):
        return into.derive(operator, node.name, [*operands, *filter(None, [scores.mask])])
    return _guarded(into, operator, node.name, operands, scores.mask)


def _private(into: Rewrite, name: str) -> str | None:
    """The tensor before any reshapes, unless something else needs it too."""
    while into.graph.sole_reader(name):
        if (source := into.unshaped(name)) == name:
            return name
        name = source
    return None


def _without_nan_guard(into: Rewrite, name: str) -> str | None:
    """The x of where(isnan(x), 0, x), with which exporters give zeros to a query that sees no key."""
    if not (select := into.made_by(name, Select)):
        return None
    x, condition = select.inputs
    while (negation := into.with_scalar(condition, Equal)) and (twice := into.with_scalar(negation[0], Equal)):
        if negation[1] or twice[1]:
            return None
        condition = twice[0]
    is_private = all(isinstance(each.operator, Equal | Select) for each in into.graph.readers[x])
    return x if (x, x) in into.pairs(condition, Equal) and is_private and x not in into.graph.outputs else None


def _scores(into: Rewrite, given: str) -> _Scores | None:
    shape = into.shape(given)
    name = _private(into, given)
    if name and (unmasked := _scaled(into, name)):
        return _Scores(*unmasked, None, shape)
    for scores, mask in into.pairs(name or "", Add):
        if into.shape(scores) == into.shape(name or "") and (found := _scaled(into, scores)):
            return _Scores(*found, mask, into.shape(scores))
    return None


def _scaled(into: Rewrite, name: str) -> tuple[Node, float, float | None] | None:
    """The product that the scores come from, their scale, and any soft cap."""
    source, scale = _factored(into, name)
    cap = None
    if bent := into.made_by(source, Function("tanh")):
        cap, (source, inner) = scale, _factored(into, bent.inputs[0])
        scale = cap * inner
    product = into.made_by(source, Matmul)
    return (product, scale, cap) if product else None


def _factored(into: Rewrite, name: str) -> tuple[str, float]:
    """Without its positive factors. The name is empty if something else needs a tensor on the way."""
    source, factor = _private(into, name) or "", 1.0
    while (product := into.with_scalar(source)) and 0 < product[1] < inf:
        source, factor = _private(into, product[0]) or "", factor * product[1]
    return source, factor


def _guarded(into: Rewrite, operator: Attention, name: str, operands: list[str], mask: str) -> str:
    tensor = into.tensors[mask]
    if tensor.is_constant and into.once(mask, lambda: tensor.value.max(-1).min() > -inf):
        return into.derive(operator, name, [*operands, mask])

    def parts() -> tuple[str, str]:
        most = into.derive(RowMax(), f"{mask}.most", [mask])
        sees_any = into.derive(Less(), f"{mask}.sees_any", [into.number(f"{mask}.nothing", -inf), most])
        return into.derive(Clamp(_HIDDEN, inf), f"{mask}.finite", [mask]), sees_any

    finite, sees_any = into.once((mask, "parts"), parts)
    return into.derive(Select(), f"{name}.seen", [into.derive(operator, name, [*operands, finite]), sees_any])
