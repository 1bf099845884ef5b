"""Matrix products, and Einstein sums."""

from collections.abc import Sequence
from itertools import chain
from math import prod
from typing import NamedTuple

import numpy as np

from archsim.workloads.dtypes import Quant
from archsim.workloads.importers.composing import elementwise, reductions
from archsim.workloads.importers.composing.casts import is_real
from archsim.workloads.importers.composing.composer import Composer
from archsim.workloads.importers.composing.values import Constant, Value
from archsim.workloads.operators.elementwise import Add
from archsim.workloads.operators.products import FullyConnected, Matmul, Weighted


class ZeroPoints(NamedTuple):
    """Of two factors that the Graph holds as int8. With them, a product gives int32 sums."""

    first: int
    second: int


def weighted(compose: Composer, operator: Weighted, x: str, weights: Value, bias: Value | None) -> str:
    """`weights` is a constant in the operator's order. It keeps its scales if there is one for each output."""
    assert isinstance(weights, Constant)
    tensor, summed = compose.literal(weights), operator.summed_axes
    if weights.scale is not None and not np.ptp(weights.scale, summed).any():
        compose.builder.describe(tensor, Quant(weights.scale.max(summed, keepdims=True), weights.zero_point))
    outputs = prod(size for axis, size in enumerate(weights.shape) if axis not in summed)
    if bias is None:
        return compose.node(
            operator, x, tensor, compose.zeros(outputs) if is_real(weights) else compose.plain(_no_sums(outputs))
        )
    offsets = compose.expand(compose.reshape(bias, [prod(bias.shape)]), [outputs])
    return compose.node(operator, x, tensor, compose.plain(offsets))


def _no_sums(outputs: int) -> Constant:
    return Constant(np.zeros(outputs, np.int32))


def product(
    compose: Composer, a: Value, b: Value, bias: Value | None = None, zero_points: ZeroPoints | None = None
) -> Value:
    """As NumPy's matmul. `bias` broadcasts to the result."""
    suits_array, dtype = is_real(a) or zero_points, "int32" if zero_points else a.dtype
    a_zp, b_zp = zero_points or (0, 0)
    if len(b.shape) == 1:
        column = product(compose, a, compose.reshape(b, [*b.shape, 1]), None, zero_points)
        made = compose.reshape(column, column.shape[:-1])
    elif isinstance(b, Constant) and len(b.shape) == 2 and suits_array:
        offsets = None
        if isinstance(bias, Constant) and prod(bias.shape[:-1]) == 1:  # one for each column, or one for all
            offsets, bias = bias, None
        operator = FullyConnected(input_zp=a_zp, weight_zp=b_zp)
        made = compose.result(
            weighted(compose, operator, compose.plain(a), compose.transpose(b, [1, 0]), offsets), dtype
        )
    elif len(a.shape) == 1:
        row = product(compose, compose.reshape(a, [1, *a.shape]), b, None, zero_points)
        made = compose.reshape(row, [*row.shape[:-2], row.shape[-1]])
    elif a.shape[-1] == b.shape[-2] == 1 and not zero_points:  # the array would round a RoPE's positions
        made = elementwise.multiply(compose, a, b)
    elif suits_array:
        made = _batched(compose, Matmul(a_zp=a_zp, b_zp=b_zp), a, b, dtype)
    else:
        made = _of_integers(compose, a, b)
    return compose.apply(Add(), made, bias) if bias else made


def _of_integers(compose: Composer, a: Value, b: Value) -> Value:
    """The arrays multiply nothing as wide as int32, so each term is a value of its own."""
    columns = compose.to_end(b, [len(b.shape) - 2])
    rows = compose.reshape(a, [*a.shape[:-1], 1, a.shape[-1]])
    terms = elementwise.multiply(compose, rows, compose.reshape(columns, [*b.shape[:-2], 1, *columns.shape[-2:]]))
    return reductions.total(compose, terms, [len(terms.shape) - 1], keeps_axes=False)


def _batched(compose: Composer, operator: Matmul, a: Value, b: Value, dtype: str) -> Value:
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    (rows, terms), columns = a.shape[-2:], b.shape[-1]
    if prod(b.shape[:-2]) == 1:  # one matrix meets all the rows
        left = compose.reshape(a, [1, prod(a.shape[:-1]), terms])
        right = compose.reshape(b, [1, *b.shape[-2:]])
    else:
        left, right = _stacked(compose, a, batch), _stacked(compose, b, batch)
    made = compose.result(compose.node(operator, compose.plain(left), compose.plain(right)), dtype)
    return compose.reshape(made, [*batch, rows, columns])


def _stacked(compose: Composer, x: Value, batch: Sequence[int]) -> Value:
    """A matrix for each item of the batch, along one axis."""
    matrix = x.shape[-2:]
    return compose.reshape(compose.expand(x, (*batch, *matrix)), [prod(batch), *matrix])


def einsum(compose: Composer, equation: str, operands: Sequence[Value]) -> Value:
    """From left to right, with one product for each further operand."""
    subscripts, wanted = _subscripts(equation, [len(each.shape) for each in operands])
    sizes: dict[str, int] = {}
    for labels, operand in zip(subscripts, operands, strict=True):
        for label, size in zip(labels, operand.shape, strict=True):
            (sizes[label],) = np.broadcast_shapes((size,), (sizes.get(label, 1),))
    terms = [_without_repeats(compose, x, labels) for x, labels in zip(operands, subscripts, strict=True)]
    while len(terms) > 1:
        first, second, *later = terms
        needed = {*wanted, *chain.from_iterable(labels for _, labels in later)}
        first, second = _summed(compose, first, {*needed, *second[1]}), _summed(compose, second, {*needed, *first[1]})
        terms = [_contracted(compose, first, second, needed), *later]
    made, labels = _summed(compose, terms[0], set(wanted))
    ordered = compose.transpose(made, [labels.index(label) for label in wanted if label in labels])
    return compose.reshape(ordered, [sizes[label] for label in wanted])


_Term = tuple[Value, list[str]]
"""A value, and a label for each of its axes."""


def _subscripts(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand and of the result. The axes that dots stand for get numbers, from the back."""
    left, arrow, right = equation.replace(" ", "").replace("...", ".").partition("->")

    def labelled(text: str, hidden: int) -> list[str]:
        before, dots, after = text.partition(".")
        return [*before, *(map(str, reversed(range(hidden))) if dots else ()), *after]

    texts = left.split(",")
    hidden = [rank - len(text) + 1 if "." in text else 0 for text, rank in zip(texts, ranks, strict=True)]
    if not arrow:
        right = "." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    return list(map(labelled, texts, hidden)), labelled(right, max(hidden))


def _without_repeats(compose: Composer, x: Value, labels: list[str]) -> _Term:
    """A repeated label takes a diagonal. Axes of size 1 are dropped, so that they broadcast."""
    sizes = {label: size for label, size in zip(labels, x.shape, strict=True) if size > 1}
    if len(sizes) == sum(size > 1 for size in x.shape):
        return compose.reshape(x, list(sizes.values())), list(sizes)
    grids = dict(zip(sizes, np.indices(tuple(sizes.values()), sparse=True), strict=True))
    places = np.ravel_multi_index(tuple(grids.get(label, 0) for label in labels), x.shape)
    return compose.gather(compose.reshape(x, [prod(x.shape)]), 0, Constant(np.asarray(places))), list(sizes)


def _summed(compose: Composer, term: _Term, needed: set[str]) -> _Term:
    x, labels = term
    if axes := [axis for axis, label in enumerate(labels) if label not in needed]:
        x = reductions.total(compose, x, axes, keeps_axes=False)
    return x, [label for label in labels if label in needed]


def _contracted(compose: Composer, first: _Term, second: _Term, needed: set[str]) -> _Term:
    if isinstance(first[0], Constant):  # weights are the second factor
        first, second = second, first
    (a, of_a), (b, of_b) = first, second
    sizes = dict(zip([*of_a, *of_b], [*a.shape, *b.shape], strict=True))
    batch = [label for label in of_a if label in of_b and label in needed]
    inner = [label for label in of_a if label in of_b and label not in needed]
    rows, columns = [label for label in of_a if label not in of_b], [label for label in of_b if label not in of_a]

    def as_matrices(x: Value, labels: list[str], *groups: list[str]) -> Value:
        groups = (batch, *groups) if batch else groups
        ordered = compose.transpose(x, [labels.index(label) for group in groups for label in group])
        return compose.reshape(ordered, [prod(sizes[label] for label in group) for group in groups])

    made = product(compose, as_matrices(a, of_a, rows, inner), as_matrices(b, of_b, inner, columns))
    labels = [*batch, *rows, *columns]
    return compose.reshape(made, [sizes[label] for label in labels]), labels
