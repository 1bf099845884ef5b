"""Matrix products."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from archsim.workloads.dtypes import Quant
from archsim.workloads.importers.onnx.call import Call
from archsim.workloads.importers.onnx.composer import Composer
from archsim.workloads.importers.onnx.values import FLOATS, Constant, Value, real
from archsim.workloads.operators.elementwise import Add, Mul
from archsim.workloads.operators.products import FullyConnected, Matmul, Weighted


def weighted(compose: Composer, operator: Weighted, x: str, weights: Value, bias: np.ndarray | float) -> str:
    """`weights` is a constant in the operator's order. It keeps its scales if there is one for each output."""
    assert isinstance(weights, Constant)
    tensor, summed = compose.literal(weights), operator.summed_axes
    if weights.scale is not None and not np.ptp(weights.scale, summed).any():
        compose.builder.describe(tensor, Quant(weights.scale.max(summed, keepdims=True), weights.zero_point))
    outputs = prod(size for axis, size in enumerate(weights.shape) if axis not in summed)
    return compose.node(operator, x, tensor, compose.literal(real(np.broadcast_to(np.ravel(bias), outputs))))


def product(compose: Composer, a: Value, b: Value, bias: Value | None = None) -> Value:
    """As NumPy's matmul. `bias` broadcasts to the result."""
    if len(b.shape) == 1:
        column = product(compose, a, compose.reshape(b, [*b.shape, 1]))
        made = compose.reshape(column, column.shape[:-1])
    elif isinstance(b, Constant) and len(b.shape) == 2:
        offsets: np.ndarray | float = 0.0
        if isinstance(bias, Constant) and prod(bias.shape[:-1]) == 1:  # one for each column, or one for all
            offsets, bias = bias.held(), None
        tensor = weighted(compose, FullyConnected(), compose.plain(a), compose.transpose(b, [1, 0]), offsets)
        made = compose.result(tensor, a.dtype)
    elif len(a.shape) == 1:
        row = _batched(compose, compose.reshape(a, [1, *a.shape]), b)
        made = compose.reshape(row, [*row.shape[:-2], row.shape[-1]])
    else:
        made = _batched(compose, a, b)
    return compose.apply(Add(), made, bias) if bias else made


def _batched(compose: Composer, a: Value, b: Value) -> Value:
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    (rows, terms), columns = a.shape[-2:], b.shape[-1]
    if prod(b.shape[:-2]) == 1:  # one matrix meets all the rows
        left = compose.reshape(a, [1, prod(a.shape[:-1]), terms])
        right = compose.reshape(b, [1, *b.shape[-2:]])
    else:
        left, right = _stacked(compose, a, batch), _stacked(compose, b, batch)
    made = compose.result(compose.node(Matmul(), compose.plain(left), compose.plain(right)), a.dtype)
    return compose.reshape(made, [*batch, rows, columns])


def _stacked(compose: Composer, x: Value, batch: Sequence[int]) -> Value:
    """A matrix for each item of the batch, along one axis."""
    matrix = x.shape[-2:]
    return compose.reshape(compose.expand(x, (*batch, *matrix)), [prod(batch), *matrix])


def matmul(call: Call) -> Value:
    return product(call.compose, call.real(0), call.real(1))


def gemm(call: Call) -> Value:
    a, b, bias, compose = call.real(0), call.real(1), call.optional(2, FLOATS), call.compose
    alpha, beta = call.attribute("alpha", 1.0), call.attribute("beta", 1.0)
    call.ignore("broadcast")  # before opset 7, the bias needed leave to broadcast
    if call.attribute("transA", 0) and (rank := len(a.shape)) > 1:
        a = compose.transpose(a, [*range(rank - 2), rank - 1, rank - 2])
    if call.attribute("transB", 0):
        b = compose.transpose(b, [1, 0])
    bias = _times(compose, bias, beta) if bias and beta else None
    return product(compose, a, _times(compose, b, alpha), bias)


def _times(compose: Composer, x: Value, factor: float) -> Value:
    if factor == 1:
        return x
    if isinstance(x, Constant) and x.scale is not None and factor > 0:
        return replace(x, array=factor * x.held(), scale=factor * x.scale)
    return compose.apply(Mul(), x, real(factor))
