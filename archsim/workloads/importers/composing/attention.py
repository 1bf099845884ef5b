"""Scaled dot-product attention."""

from math import inf, prod

import numpy as np

from archsim.workloads.importers.composing import elementwise, reductions
from archsim.workloads.importers.composing.composer import Composer
from archsim.workloads.importers.composing.values import Constant, Value, only_value, real
from archsim.workloads.operators.attention import Attention

_HIDDEN = -1e38
"""Added to a score that a query may not see. It is finite, also in BF16, so that no row of weights becomes NaN."""


def attention(
    compose: Composer,
    queries: Value,
    keys: Value,
    values: Value,
    mask: Value | None = None,
    scale: float | None = None,
    is_causal: bool = False,
    soft_cap: float | None = None,
) -> Value:
    """The operands are [..., heads, tokens, size], with as many or fewer heads for the keys and the values.

    A bool mask is true where a query may look, and a float one is added. With `is_causal`, query i sees keys 0 to i.
    A query that sees no key gives zeros.
    """
    operands = [queries, compose.to_end(keys, [len(keys.shape) - 2]), values]
    rank, batch = (
        max(len(each.shape) for each in operands),
        np.broadcast_shapes(*(each.shape[:-3] for each in operands)),
    )
    if is_causal and (mask or queries.shape[-2] != keys.shape[-2]):
        mask, is_causal = both_masks(compose, mask, np.tri(queries.shape[-2], keys.shape[-2], dtype=bool)), False
    if scale is not None and scale <= 0:
        operands[0], scale = elementwise.multiply(compose, queries, real(scale)), 1.0
    operands = [_in_four_axes(compose, each, batch) for each in operands]
    heads = max(each.shape[1] for each in operands)
    operands[0] = compose.expand(operands[0], [prod(batch), heads, *queries.shape[-2:]])
    bias, sees_any = additive(compose, mask) if mask else (None, None)
    if bias and only_value(bias) != 0:
        operands.append(_in_four_axes(compose, bias, batch if prod(bias.shape[:-3]) > 1 else ()))
    operator = Attention(scale=scale, causal=is_causal, soft_cap=soft_cap)
    made = compose.result(compose.node(operator, *map(compose.plain, operands)), queries.dtype)
    made = compose.reshape(made, [*batch, *made.shape[1:]][-rank:])
    return elementwise.where(compose, sees_any, made, real(0)) if sees_any else made


def both_masks(compose: Composer, mask: Value | None, allowed: np.ndarray | Value) -> Value:
    """`allowed` holds bools."""
    other = Constant(allowed) if isinstance(allowed, np.ndarray) else allowed
    if mask is None:
        return other
    if mask.dtype == "bool":
        return elementwise.logical(compose, "and", mask, other)
    return elementwise.where(compose, other, mask, real(-inf))


def additive(compose: Composer, mask: Value) -> tuple[Value, Value]:
    """What the mask adds to the scores, and whether each query sees any key. Layers that share a mask share these."""
    if mask not in compose.masks:
        if mask.dtype == "bool":
            bias, allowed = elementwise.where(compose, mask, real(0), real(_HIDDEN)), mask
        else:
            bias = elementwise.clamped(compose, mask, _HIDDEN, inf)
            allowed = elementwise.compare(compose, ">", mask, real(-inf))
        rows = compose.reshape(allowed, allowed.shape or (1,))
        compose.masks[mask] = bias, reductions.any_of(compose, rows, [len(rows.shape) - 1])
    return compose.masks[mask]


def _in_four_axes(compose: Composer, x: Value, batch: tuple[int, ...]) -> Value:
    inner = (1, 1, 1, *x.shape)[-3:]
    whole = compose.expand(x, (*batch, *inner)) if prod(batch) > prod(x.shape[:-3]) else x
    return compose.reshape(whole, [prod(batch), *inner])
