"""Operators that move elements or pick them by index."""

from collections.abc import Sequence
from math import prod

import numpy as np
import torch

from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.composing import indexing
from archsim.workloads.importers.composing.values import Constant, Value
from archsim.workloads.importers.pytorch.site import Converter, Operand, Site, axis_of

_PADDINGS = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
_COMBINATIONS = {None: None, "add": "add", "sum": "add", "multiply": "mul", "prod": "mul", "amax": "max", "amin": "min"}


def reshape(at: Site, x: Value, **_: object) -> Value:
    """Also a copy, and a change of type."""
    if at.call.operator._overloadname == "dtype":
        raise UnsupportedError("reads the bits of one type as another")
    return at.compose.reshape(x, at.shape)


def permute(at: Site, x: Value, dims: Sequence[int]) -> Value:
    return at.compose.transpose(x, [axis_of(x, dim) for dim in dims])


def transpose(at: Site, x: Value, dim0: int = 0, dim1: int = -1) -> Value:
    first, second = axis_of(x, dim0), axis_of(x, dim1)
    return at.compose.transpose(x, [{first: second, second: first}.get(axis, axis) for axis in range(len(x.shape))])


def expand(at: Site, x: Value, **_: object) -> Value:
    return at.compose.expand(x, at.shape)


def slice_(at: Site, x: Value, dim: int, start: int | None, end: int | None, step: int) -> Value:
    return at.compose.slice(x, {axis_of(x, dim): slice(start, end, step)})


def select(at: Site, x: Value, dim: int, index: int) -> Value:
    start = index % x.shape[dim]
    return at.compose.reshape(slice_(at, x, dim, start, start + 1, 1), at.shape)


def unfold(at: Site, x: Value, dimension: int, size: int, step: int) -> Value:
    axis = axis_of(x, dimension)
    windows = np.arange(0, x.shape[axis] - size + 1, step)[:, None] + np.arange(size)
    return at.compose.to_end(at.compose.gather(x, axis, Constant(windows)), [axis + 1])


def strided(at: Site, x: Value, **_: object) -> Value:
    """Any other view. PyTorch takes it of a tensor that holds the number of each element."""
    meta, *others = at.call.args
    numbers = torch.empty_strided(meta.shape, meta.stride(), dtype=torch.int64)
    numbers.copy_(torch.arange(numbers.numel()).reshape(meta.shape))
    picked = at.call.operator(numbers, *others, **at.call.kwargs).numpy()
    return at.compose.gather(at.compose.reshape(x, [prod(x.shape)]), 0, Constant(picked))


def copy(at: Site, src: Operand, **_: object) -> Value:
    return at.compose.expand(at.typed(src), at.shape)


def flip(at: Site, x: Value, dims: Sequence[int]) -> Value:
    return at.compose.slice(x, {axis_of(x, dim): slice(None, None, -1) for dim in dims})


def repeat(at: Site, x: Value, repeats: Sequence[int]) -> Value:
    x = at.compose.reshape(x, (1,) * (len(repeats) - len(x.shape)) + x.shape)
    for axis, size in enumerate(at.shape):
        x = at.compose.take(x, axis, np.arange(size) % x.shape[axis])
    return x


def cat(at: Site, tensors: Sequence[Value], dim: int) -> Value:
    parts = [at.typed(each) for each in tensors if 0 not in each.shape]
    return at.compose.concat(parts, axis_of(parts[0], dim))


def slice_scatter(at: Site, x: Value, src: Value, dim: int, start: int | None, end: int | None, step: int) -> Value:
    axis, compose, src = axis_of(x, dim), at.compose, at.typed(src)
    written = range(x.shape[axis])[start:end:step]
    if not written:
        return x
    if step == 1:
        before, after = (compose.slice(x, {axis: cut}) for cut in (slice(written[0]), slice(written[-1] + 1, None)))
        return cat(at, [before, src, after], axis)
    rows = np.arange(x.shape[axis])
    rows[written] = len(rows) + np.arange(len(written))
    return compose.take(compose.concat([x, src], axis), axis, rows)


def pad(at: Site, x: Value, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Value:
    """`pad` begins with the last axis."""
    sides = {len(x.shape) - 1 - place // 2: pad[place : place + 2] for place in range(0, len(pad), 2)}
    fill = Constant(np.asarray(value or 0).astype(x.dtype))
    return indexing.padded(at.compose, x, sides, _PADDINGS[mode], fill)


def edge_pad(at: Site, x: Value, padding: Sequence[int]) -> Value:
    return pad(at, x, padding, "reflect" if at.call.name.startswith("reflection") else "replicate")


def embedding(at: Site, weight: Value, indices: Value, **_: object) -> Value:
    """Its other arguments are for the gradient."""
    return at.compose.gather(weight, 0, indices)


def index_select(at: Site, x: Value, dim: int, index: Value) -> Value:
    return at.compose.reshape(at.compose.gather(x, axis_of(x, dim), index), at.shape)


def index(at: Site, x: Value, indices: Sequence[Value | None]) -> Value:
    return indexing.indexed(at.compose, x, indices)


def gather(at: Site, x: Value, dim: int, index: Value, sparse_grad: bool) -> Value:
    return indexing.gather_elements(at.compose, x, axis_of(x, dim), index)


def _combination(at: Site, reduce: str | None) -> str | None:
    if reduce not in _COMBINATIONS:
        raise UnsupportedError(f"has reduce={reduce}")
    return "max" if at.dtype == "bool" and _COMBINATIONS[reduce] == "add" else _COMBINATIONS[reduce]


def index_put(at: Site, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool) -> Value:
    rank = len(x.shape)
    values = at.compose.reshape(values, values.shape[-rank:]) if len(values.shape) > rank + len(indices) else values
    return indexing.index_put(at.compose, x, indices, at.typed(values), _combination(at, "add" if accumulate else None))


def scatter(
    at: Site, x: Value, dim: int, index: Value, src: Value | None = None, value: float = 0, reduce: str | None = None
) -> Value:
    combination = _combination(at, "add" if at.call.name == "scatter_add" else reduce)
    return indexing.scatter_elements(at.compose, x, axis_of(x, dim), index, at.typed(src or value), combination)


VIEWS: dict[str, Converter] = {
    **dict.fromkeys(("view", "unsqueeze", "squeeze", "alias", "detach", "view_as_real", "view_as_complex"), reshape),
    **dict.fromkeys(("transpose", "t"), transpose),
    **dict.fromkeys(("as_strided", "diagonal"), strided),
    "permute": permute,
    "expand": expand,
    "slice": slice_,
    "select": select,
    "unfold": unfold,
}
"""Their results share the memory of their first operand."""
CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(("clone", "_to_copy", "_unsafe_view", "lift_fresh_copy"), reshape),
    **dict.fromkeys(("pad", "constant_pad_nd"), pad),
    **{f"{kind}_pad{rank}d": edge_pad for kind in ("reflection", "replication") for rank in (1, 2, 3)},
    **dict.fromkeys(("index", "_unsafe_index"), index),
    **dict.fromkeys(("index_put", "_unsafe_index_put"), index_put),
    **dict.fromkeys(("scatter", "scatter_add", "scatter_reduce"), scatter),
    "copy": copy,
    "flip": flip,
    "repeat": repeat,
    "cat": cat,
    "slice_scatter": slice_scatter,
    "embedding": embedding,
    "index_select": index_select,
    "gather": gather,
}
