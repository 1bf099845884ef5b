"""Attention that is spelt out as a product, a softmax and another product."""

from functools import partial, reduce
from math import inf
from typing import NamedTuple

import numpy as np

from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Node, Shape
from archsim.workloads.operators.attention import Attention
from archsim.workloads.operators.conversions import Cast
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
    masks: tuple[str, ...]
    shape: Shape
    """In which the masks are added."""


def attention(into: Rewrite, node: Node) -> str | None:
    if not isinstance(node.operator, Matmul):
        return None
    weights, values = _private(into, node.inputs[0]), node.inputs[1]
    unguarded = weights and _without_guard(into, weights)
    softmax = weights and into.made_by(unguarded or weights, Function("softmax"))
    if not (softmax and (scores := _scores(into, softmax.inputs[0]))):
        return None
    groups, queries, keys = into.shape(node.inputs[0])
    if into.shape(scores.product.output) != (groups, queries, keys) or into.shape(softmax.output)[-1] != keys:
        return None
    if len(scores.shape) > 4 or (1, *scores.shape)[-2:] != (queries, keys):
        return None
    batch_and_heads = (1, 1, 1, *scores.shape)[-4:-2]
    operands = [
        into.in_shape(each, batch_and_heads + into.shape(each)[1:]) for each in (*scores.product.inputs, values)
    ]
    operator = Attention(scores.scale, soft_cap=scores.soft_cap)
    if not scores.masks:
        return into.derive(operator, node.name, operands)
    mask = reduce(partial(_sum, into), scores.masks)
    if unguarded:
        return _guarded(into, operator, node.name, operands, mask)
    return into.derive(operator, node.name, [*operands, mask])


def _sum(into: Rewrite, first: str, second: str) -> str:
    a, b, name = into.tensors[first], into.tensors[second], f"{first}.masked"
    if not (a.is_constant and b.is_constant):
        return into.derive(Add(), name, [first, second])
    shape = np.broadcast_shapes(a.shape, b.shape)
    return into.shared((first, second), name, shape, lambda: DType.FLOAT32.cast(a.value.astype(float) + b.value))


def _private(into: Rewrite, name: str) -> str | None:
    """The tensor before any reshapes, unless something else needs it too. A guard's test does not count."""
    while name not in into.graph.outputs:
        if sum(not isinstance(each.operator, Equal) for each in into.graph.readers[name]) != 1:
            break
        if (source := into.unshaped(name)) == name:
            return name
        name = source
    return None


def _without_guard(into: Rewrite, name: str) -> str | None:
    """Exporters give zeros to a query that sees no key: where its weights are NaN, or all its scores are -inf."""
    select = into.made_by(name, Select)
    if not (select and (softmax := into.made_by(_private(into, select.inputs[0]) or "", Function))):
        return None
    test, is_negated = _tested(into, select.inputs[1])
    if any_of := into.made_by(test, RowMax):
        test, is_hidden = _tested(into, any_of.inputs[0])
        is_guard = is_hidden and into.with_scalar(test, Equal) == (softmax.inputs[0], -inf)
    else:
        is_guard = (softmax.output, softmax.output) in into.pairs(test, Equal)
    return softmax.output if is_guard and not is_negated and into.shape(name) == into.shape(softmax.output) else None


def _tested(into: Rewrite, name: str) -> tuple[str, bool]:
    """What a condition is made from by casts and negations, and whether it is the opposite."""
    is_negated = False
    while True:
        if cast := into.made_by(name, Cast):
            name = cast.inputs[0]
        elif (comparison := into.with_scalar(name, Equal)) and comparison[1] == 0:
            name, is_negated = comparison[0], not is_negated
        else:
            return name, is_negated


def _scores(into: Rewrite, given: str, most_masks: int = 3) -> _Scores | None:
    if not (name := _private(into, given)):
        return None
    if unmasked := _scaled(into, name):
        return _Scores(*unmasked, (), into.shape(given))
    shape = into.shape(name)
    for scores, mask in into.pairs(name, Add) if most_masks else ():
        found = _scores(into, scores, most_masks - 1) if into.shape(scores) == shape else None
        if found and found.shape == shape:
            return found._replace(masks=(*found.masks, mask))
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
