"""Gives an Attention its plainest operands: no copies of key heads or of a cache, no scaling, and no causal mask."""

from dataclasses import replace
from math import inf, prod, sqrt
from typing import NamedTuple

import numpy as np

from archsim.workloads.graph import Node
from archsim.workloads.importers.common import transposed
from archsim.workloads.operators.attention import Attention
from archsim.workloads.operators.layout import Concat, Gather, Reshape, Transpose
from archsim.workloads.recognition.rewriting import Rewrite

_HIDING = -1e8
"""A mask's entries below this leave a score no weight at all."""


class _Matrices(NamedTuple):
    """A tensor as a stack of matrices, one for each head of each request."""

    name: str
    is_turned: bool = False
    """Whether each is the transpose of the one that is meant."""
    factor: float = 1.0


def plainest_attention(into: Rewrite, node: Node) -> str | None:
    operator = node.operator
    if not isinstance(operator, Attention) or len(node.inputs) > 4:
        return None
    sizes, mask = operator.sizes(into.graph.operands(node)), list(node.inputs[3:])
    queries = _traced(into, _Matrices(node.inputs[0]), takes_factors=True)
    keys, values = (
        _traced(into, _Matrices(node.inputs[1]), takes_factors=True),
        _traced(into, _Matrices(node.inputs[2])),
    )
    scale = (operator.scale or 1 / sqrt(sizes.size)) * queries.factor * keys.factor

    fewer_keys, fewer_values = _unrepeated(into, keys), _unrepeated(into, values)
    if fewer_keys and fewer_values:
        count, other = (prod(into.shape(each.name)[:-2]) for each in (fewer_keys, fewer_values))
        if count == other and count % sizes.batch == 0:
            keys, values = fewer_keys, fewer_values
    parts = [keys, values]
    key_parts, value_parts = _joined(into, keys, axis=-1), _joined(into, values, axis=-2)
    if key_parts and value_parts and _tokens(into, key_parts[0], -1) == _tokens(into, value_parts[0], -2):
        parts = [key_parts[1], value_parts[1], key_parts[0], value_parts[0]]

    operator = replace(operator, scale=scale)
    if mask and not operator.causal and into.tensors[mask[0]].is_constant:
        tensor = into.tensors[mask[0]]
        window = into.once((mask[0], sizes.scores), lambda: _window(tensor.value, sizes.queries, sizes.positions))
        if window:
            operator, mask = replace(operator, causal=True, window=window if window < sizes.positions else None), []
    operands = [_in_four_axes(into, each, sizes.batch) for each in (queries, *parts)]
    return into.derive(operator, node.name, [*operands, *mask])


def _traced(into: Rewrite, found: _Matrices, takes_factors: bool = False) -> _Matrices:
    """Back through the moves that keep each matrix whole, and perhaps through products with a number."""
    while node := into.graph.writer.get(found.name):
        before, after = into.shape(node.inputs[0]), into.shape(found.name)
        swap = (*range(len(after) - 2), len(after) - 1, len(after) - 2)
        if takes_factors and (product := into.with_scalar(found.name)) and 0 < product[1] < inf:
            if into.shape(product[0]) != after:
                break
            found = found._replace(name=product[0], factor=found.factor * product[1])
        elif isinstance(node.operator, Reshape) and before[-2:] == after[-2:]:
            found = found._replace(name=node.inputs[0])
        elif node.operator == Transpose(swap) or (
            isinstance(node.operator, Reshape) and before[:-3:-1] == after[-2:] and 1 in after[-2:]
        ):
            found = found._replace(name=node.inputs[0], is_turned=not found.is_turned)
        else:
            break
    return found


def _unrepeated(into: Rewrite, found: _Matrices) -> _Matrices | None:
    """The fewer matrices of which these are copies, each several times in a row."""
    node = into.graph.writer.get(found.name)
    if not (node and isinstance(node.operator, Gather)):
        return None
    source, rows = into.graph.operands(node)
    axis, stack = node.operator.axis % len(source.shape), source.shape[:-2]
    if axis >= len(stack) or not rows.is_constant:
        return None
    count = prod(stack)
    taken = np.arange(count).reshape(stack).take(rows.value, axis).ravel()
    if not np.array_equal(taken, np.arange(count).repeat(len(taken) // count)):
        return None
    return _traced(into, found._replace(name=source.name))


def _joined(into: Rewrite, found: _Matrices, axis: int) -> list[_Matrices] | None:
    """A cache, which is an input of the model, and the new tokens that follow it along this axis."""
    node, rank = into.graph.writer.get(found.name), len(into.shape(found.name))
    if not (node and isinstance(node.operator, Concat) and len(node.inputs) == 2):
        return None
    if node.operator.axis % rank != rank + _own_axis(found, axis):
        return None
    parts = [_traced(into, found._replace(name=name)) for name in node.inputs]
    return parts if parts[0].name in into.graph.inputs else None


def _own_axis(found: _Matrices, axis: int) -> int:
    return {-1: -2, -2: -1}[axis] if found.is_turned else axis


def _tokens(into: Rewrite, found: _Matrices, axis: int) -> int:
    return into.shape(found.name)[_own_axis(found, axis)]


def _in_four_axes(into: Rewrite, found: _Matrices, batch: int) -> str:
    *stack, rows, columns = into.shape(found.name)
    made = into.in_shape(found.name, (batch, prod(stack) // batch, rows, columns))
    return transposed(into, made, [0, 1, 3, 2]) if found.is_turned else made


def _window(mask: np.ndarray, queries: int, positions: int) -> int | None:
    """How many positions each query sees, if all that the mask does is to hide the later ones and the oldest."""
    is_seen = mask == 0
    if queries > positions or not (is_seen | (mask < _HIDING)).all():
        return None
    is_seen = np.broadcast_to(is_seen, (*is_seen.shape[:-2], queries, positions)).reshape(-1, queries, positions)
    window, earlier = int(is_seen[0, -1].sum()), positions - queries
    band = np.tri(queries, positions, earlier, dtype=bool) & ~np.tri(queries, positions, earlier - window, dtype=bool)
    return window if (is_seen == band).all() else None
