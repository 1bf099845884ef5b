"""Operators along whole axes."""

from collections.abc import Sequence
from functools import partial

from archsim.workloads.importers.composing import norms, reductions
from archsim.workloads.importers.composing.values import Value
from archsim.workloads.importers.pytorch.site import Converter, Site, axis_of

_Dims = int | Sequence[int] | None


def _reduce(reduction: reductions.Reduction, at: Site, x: Value, dim: _Dims = None, keepdim: bool = False) -> Value:
    """No dims at all stand for every axis."""
    dims = [dim] if isinstance(dim, int) else dim or range(len(x.shape))
    axes = sorted(axis_of(x, each) for each in dims)
    return reduction(at.compose, at.typed(x), axes, keepdim) if x.shape else x


def _place(is_largest: bool, at: Site, x: Value, dim: int | None, keepdim: bool) -> Value:
    if dim is None or not x.shape:
        x, dim = at.compose.reshape(x, [at.call.args[0].numel()]), 0
    return at.compose.reshape(reductions.arg_extreme(at.compose, x, axis_of(x, dim), is_largest), at.shape)


def topk(at: Site, x: Value, k: int, dim: int, largest: bool, sorted: bool) -> Sequence[Value]:
    return reductions.top_k(at.compose, x, k, axis_of(x, dim), largest)


def sort(at: Site, x: Value, dim: int, descending: bool, stable: bool | None = None) -> Sequence[Value]:
    return topk(at, x, x.shape[dim], dim, descending, sorted=True)


def cumsum(at: Site, x: Value, dim: int) -> Value:
    return reductions.cumulative_sum(at.compose, at.typed(x), axis_of(x, dim)) if x.shape else x


def _softmax(is_log: bool, at: Site, x: Value, dim: int, half_to_float: bool = False) -> Value:
    rows = at.compose.reshape(at.typed(x), x.shape or (1,))
    return at.compose.reshape(norms.softmax(at.compose, rows, axis_of(x, dim), is_log), at.shape)


CONVERTERS: dict[str, Converter] = {
    "sum": partial(_reduce, reductions.total),
    "mean": partial(_reduce, reductions.mean),
    "prod": partial(_reduce, reductions.multiplied),
    "amax": partial(_reduce, reductions.largest),
    "amin": partial(_reduce, reductions.smallest),
    "any": partial(_reduce, reductions.any_of),
    "all": partial(_reduce, reductions.all_of),
    "logsumexp": partial(_reduce, reductions.log_sum_exp),
    "argmax": partial(_place, True),
    "argmin": partial(_place, False),
    **dict.fromkeys(("softmax", "_softmax"), partial(_softmax, False)),
    **dict.fromkeys(("log_softmax", "_log_softmax"), partial(_softmax, True)),
    "topk": topk,
    "sort": sort,
    "cumsum": cumsum,
}
