"""Reading and writing elements by index. A negative index counts from the end."""

from collections.abc import Mapping, Sequence
from math import inf, prod

import numpy as np

from archsim.workloads.dtypes import DType
from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.composing import elementwise, reductions
from archsim.workloads.importers.composing.casts import cast, is_real, is_zero, narrowed, widened
from archsim.workloads.importers.composing.composer import Composer
from archsim.workloads.importers.composing.products import product
from archsim.workloads.importers.composing.values import Constant, Value, like
from archsim.workloads.operators.elementwise import Add, Equal, Less, Mul, Select

_NOWHERE = DType.INT32.limits[1]
"""A place that no tensor has."""
_REDUCTIONS = {
    "add": (elementwise.add, reductions.total, 0.0),
    "mul": (elementwise.multiply, reductions.multiplied, 1.0),
    "max": (elementwise.maximum, reductions.largest, -inf),
    "min": (elementwise.minimum, reductions.smallest, inf),
}
"""How a scatter may combine values: in pairs, along an axis, and the value that changes nothing."""


def _whole(values: int | np.ndarray) -> Constant:
    return Constant(np.asarray(values, np.int32))


def _offsets(compose: Composer, indices: Value, size: int, stride: int = 1) -> Value:
    """Where rows of an axis begin. An index outside the axis gives a place outside the tensor, not in another row."""
    if isinstance(indices, Constant):
        if ((indices.array < -size) | (indices.array >= size)).any():
            raise ValueError(f"an index is outside its axis of {size:,}")
        return _whole(indices.array.astype(np.int64) % size * stride)
    indices = widened(compose, indices)
    turn = compose.apply(Select(), _whole(size), compose.apply(Less(), indices, _whole(0)))
    rows = compose.apply(Add(), indices, turn)
    inside = elementwise.clamped(compose, rows, 0, size - 1)
    penalty = compose.apply(Select(), _whole(_NOWHERE), is_zero(compose, compose.apply(Equal(), inside, rows)))
    return compose.apply(Add(), compose.apply(Mul(), inside, _whole(stride)) if stride > 1 else inside, penalty)


def _places(compose: Composer, indices: Sequence[Value], sizes: Sequence[int]) -> Value:
    """The number of each indexed element, if the axes of these sizes were one."""
    terms = [_offsets(compose, each, sizes[at], prod(sizes[at + 1 :])) for at, each in enumerate(indices)]
    places, *others = sorted(terms, key=lambda each: not isinstance(each, Constant))
    for term in others:
        places = compose.apply(Add(), places, term)
    return places


def _by_axis(indices: Sequence[Value | None]) -> dict[int, Value]:
    """A mask stands for the indices of its true elements, along as many axes as it has."""
    flat: list[Value | None] = []
    for each in indices:
        if each is None or each.dtype != "bool":
            flat.append(each)
        elif isinstance(each, Constant):
            flat += map(Constant, np.nonzero(each.array))
        else:
            raise UnsupportedError("picks by a mask, so that its shape depends on the data, which is not supported")
    return {axis: each for axis, each in enumerate(flat) if each is not None}


def _are_adjacent(axes: Sequence[int]) -> bool:
    return axes[-1] - axes[0] < len(axes)


def indexed(compose: Composer, x: Value, indices: Sequence[Value | None]) -> Value:
    """As NumPy's x[i, :, j], where None stands for a whole axis."""
    named = _by_axis(indices)
    axes, first = list(named), min(named)
    if len(axes) == 1:
        return compose.gather(x, first, widened(compose, named[first]))
    places = _places(compose, list(named.values()), [x.shape[axis] for axis in axes])
    if not _are_adjacent(axes):
        x, first = compose.transpose(x, [*axes, *(axis for axis in range(len(x.shape)) if axis not in axes)]), 0
    end = first + len(axes)
    table = compose.reshape(x, [*x.shape[:first], prod(x.shape[first:end]), *x.shape[end:]])
    return compose.gather(table, first, places)


def gather_elements(compose: Composer, x: Value, axis: int, indices: Value) -> Value:
    """The result has the shape of `indices`, which say where along the axis each element comes from."""
    grids: list[Value] = [Constant(each) for each in np.indices(indices.shape, sparse=True)]
    grids[axis] = indices
    return compose.gather(compose.reshape(x, [prod(x.shape)]), 0, _places(compose, grids, x.shape))


def one_hot(compose: Composer, indices: Value, depth: int) -> Value:
    """Bools, along a new last axis. An index outside 0 to `depth` gives none that is true."""
    column = compose.reshape(widened(compose, indices), [*indices.shape, 1])
    return elementwise.compare(compose, "==", column, like(np.arange(depth), column))


def index_put(
    compose: Composer, x: Value, indices: Sequence[Value | None], updates: Value, reduction: str | None = None
) -> Value:
    """As NumPy's x[i, :, j] = updates, on a copy. `reduction` is add, mul, max or min, if old values count too."""
    first, *others = indices
    if first and not others and first.dtype == "bool" and prod(updates.shape) == 1:
        mask = compose.reshape(first, first.shape + (1,) * (len(x.shape) - len(first.shape)))
        value = compose.reshape(updates, [])
        return elementwise.where(compose, mask, _REDUCTIONS[reduction][0](compose, x, value) if reduction else value, x)
    named = _by_axis(indices)
    axes = list(named)
    if any(0 in each.shape for each in named.values()):
        return x
    rest = [axis for axis in range(len(x.shape)) if axis not in axes]
    sizes, rest_shape = [x.shape[axis] for axis in axes], [x.shape[axis] for axis in rest]
    places = _places(compose, list(named.values()), sizes)
    at, count = axes[0] if _are_adjacent(axes) else 0, prod(places.shape)
    updates = compose.expand(updates, [*rest_shape[:at], *places.shape, *rest_shape[at:]])
    updates = compose.reshape(updates, [prod(rest_shape[:at]), count, prod(rest_shape[at:])])
    made = _scattered(
        compose,
        compose.reshape(compose.transpose(x, [*axes, *rest]), [1, prod(sizes), prod(rest_shape)]),
        compose.reshape(places, [1, count]),
        compose.reshape(compose.transpose(updates, [1, 0, 2]), [1, count, prod(rest_shape)]),
        reduction,
    )
    return compose.transpose(compose.reshape(made, [*sizes, *rest_shape]), np.argsort([*axes, *rest]).tolist())


def scatter_elements(
    compose: Composer, x: Value, axis: int, indices: Value, updates: Value, reduction: str | None = None
) -> Value:
    """The reverse of `gather_elements`. `updates` is one value, or at least as large as `indices`."""
    if prod(updates.shape) == 1:
        updates = compose.expand(compose.reshape(updates, []), indices.shape)
    updates = compose.slice(updates, {at: slice(size) for at, size in enumerate(indices.shape)})
    missing = {at: (0, x.shape[at] - size) for at, size in enumerate(indices.shape) if at != axis}
    places = compose.pad(_offsets(compose, indices, x.shape[axis]), missing, _whole(_NOWHERE))
    table, updates = compose.to_end(x, [axis]), compose.to_end(compose.pad(updates, missing, like(0, x)), [axis])
    rows, count = prod(table.shape[:-1]), indices.shape[axis]
    made = _scattered(
        compose,
        compose.reshape(table, [rows, x.shape[axis], 1]),
        compose.reshape(compose.to_end(places, [axis]), [rows, count]),
        compose.reshape(updates, [rows, count, 1]),
        reduction,
    )
    return compose.from_end(compose.reshape(made, table.shape), axis)


def _scattered(compose: Composer, tables: Value, places: Value, updates: Value, reduction: str | None) -> Value:
    """Writes updates [tables, count, width] to the rows of tables [tables, rows, width] at places [tables, count].

    The machines only gather, so each row finds out which updates are meant for it.
    """
    (number, rows, width), count = tables.shape, places.shape[1]
    if isinstance(places, Constant) and not reduction:
        sources = np.tile(np.arange(rows), (number, 1))
        table, update = np.nonzero(places.array < rows)
        sources[table, places.array[table, update]] = rows + update
        return _rows_of(compose, compose.concat([tables, updates], 1), _whole(sources))
    row_numbers = _whole(np.arange(rows).reshape(rows, 1))
    hits = elementwise.compare(compose, "==", compose.reshape(places, [number, 1, count]), row_numbers)
    if not reduction:
        candidates = elementwise.where(compose, hits, _whole(rows + np.arange(count)), row_numbers)
        last = reductions.largest(compose, candidates, [2], keeps_axes=False)
        return _rows_of(compose, compose.concat([tables, updates], 1), last)
    combine, reduce, neutral = _REDUCTIONS[reduction]
    if reduction == "add" and is_real(tables) and width > 1:
        return combine(compose, tables, product(compose, cast(compose, hits, tables.dtype), updates))
    offered = compose.reshape(compose.transpose(widened(compose, updates), [0, 2, 1]), [number, 1, width, count])
    nothing = like(neutral if is_real(offered) else DType.INT32.saturate(np.array(neutral)), offered)
    terms = elementwise.where(compose, compose.reshape(hits, [number, rows, 1, count]), offered, nothing)
    made = combine(compose, widened(compose, tables), reduce(compose, terms, [3], False))
    return narrowed(compose, made, tables.dtype)


def _rows_of(compose: Composer, tables: Value, chosen: Value) -> Value:
    """Of each table, the rows that its line of `chosen` names."""
    number, rows, width = tables.shape
    places = compose.apply(Add(), chosen, _whole(np.arange(number).reshape(number, 1) * rows))
    return compose.gather(compose.reshape(tables, [number * rows, width]), 0, places)


def padded(
    compose: Composer, x: Value, sides: Mapping[int, Sequence[int]], mode: str, fill: Constant | None = None
) -> Value:
    """`mode` is constant, reflect, edge or wrap. A negative count of cells takes them away."""
    added = {axis: (max(before, 0), max(after, 0)) for axis, (before, after) in sides.items()}
    kept = {axis: slice(max(-before, 0), after if after < 0 else None) for axis, (before, after) in sides.items()}
    if mode == "constant":
        return compose.slice(compose.pad(x, added, fill or like(0, x)), kept)
    for axis in sides:
        rows = np.arange(x.shape[axis])[kept[axis]]
        x = compose.take(x, axis, np.pad(rows, added[axis], mode))  # type: ignore[call-overload]
    return x
